"""Subtitles, transcripts and sidecars, which are named after their item, and the encoding of caption files."""

import json

import pytest
from commands import reelcache_in_process
from store_samples import add_items

from reelcache import ReelcacheError, annotate, open_store
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.files import read_captions

SAID = [("We lift the kite.", (0, 4)), ("It flies.", (4, 9))]
SEGMENTS = [{"id": n, "start": start, "end": end, "text": f" {text}"} for n, (text, (start, end)) in enumerate(SAID)]


def cues(*listed):
    clock = "00:{:06.3f}".format
    return "WEBVTT\n\n" + "".join(f"{clock(start)} --> {clock(end)}\n{text}\n\n" for start, end, text in listed)


WHISPER = {
    "kite.json": {"text": " We lift the kite. It flies.", "segments": SEGMENTS, "language": "en"},
    "kite.tsv": "start\tend\ttext\n0\t4000\tWe lift the kite.\n4000\t9000\tIt flies.\n",
    "kite.vtt": cues(*((*span, text) for text, span in SAID)),
    "kite.txt": "We lift the kite.\nIt flies.\n",
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(files, encoding="utf-8"):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding)
        return list(files)

    return write


def extract(*items):
    add_items(create_store("s"), {item: Source(path=f"{item}.mp4") for item in items})


def stored():
    return {item: note.captions for item, note in open_store("s").annotations().items()}


def timed(path):
    (entry,) = read_captions(path).entries.values()
    return entry.timed()


@pytest.mark.parametrize("markup", ["", "<00:00:01.000><c></c>"])
def test_youtubes_rolling_lines_are_read_once_and_a_line_said_twice_twice(write, markup):
    rolling = cues(
        (0.5, 2.99, f" \nwe carry{markup} the kite"),
        (2.99, 3, "we carry the kite\n "),
        (3, 5.99, "we carry the kite\ngo"),
        (5.99, 6, "go\n "),
        (6, 8.99, "go\ngo"),
        (8.99, 9, " \n "),
        (20, 22, " \ngo"),
    )
    expected = [("we carry the kite", (0.5, 3)), ("go", (3, 6)), ("go", (6, 8.99)), ("go", (20, 22))]
    assert timed(*write({"a.vtt": rolling})) == expected


def test_three_lines_roll_too_but_a_refrain_stays(write):
    live = cues((0, 1, "a"), (1, 2, "a\nb"), (2, 3, "a\nb\nc"), (3, 4, "b\nc\nd"))
    assert [text for text, _ in timed(*write({"a.vtt": live}))] == list("abcd")
    song = cues((0, 1, "la"), (1, 2, "la"), (2, 3, "la"), (3, 4, "la\nhey"))
    assert [text for text, _ in timed(*write({"a.vtt": song}))] == ["la", "la", "la", "la hey"]


@pytest.mark.parametrize("language", ["de", "deu", "de-orig", "zh-Hans-en", "de-aB3x9Qw-r_y", "de.forced"])
@pytest.mark.parametrize("extracted_first", [True, False])
def test_several_languages_are_refused_until_one_is_named(write, language, extracted_first):
    _, german = write({"v/kite.en.vtt": cues((0, 1, "up")), f"v/kite.{language}.vtt": cues((0, 1, "hoch"))})
    extract(*["kite"] * extracted_first)
    with pytest.raises(ReelcacheError, match=r"both subtitles of 'kite'.*one language"):
        annotate("s", ["v"])
    annotate("s", [german])
    assert stored() == {"kite": ("hoch",)}


@pytest.mark.parametrize(
    "files",
    [
        *({name: WHISPER[name]} for name in ("kite.json", "kite.tsv")),
        {"kite.tsv": "start\tend\ttext\n0\t4\tWe lift the kite.\n4\t9\tIt flies."},
        {"kite.json": {"text": "", "chunks": [{"timestamp": span, "text": text} for text, span in SAID]}},
        {"kite.json": [{"start": a, "duration": b - a, "text": text} for text, (a, b) in SAID], "kite.mp4": ""},
        WHISPER | {"kite.mp4": ""},
    ],
)
def test_a_transcript_gives_its_timed_lines_once(write, files):
    names = write(files)
    annotate("s", ["."] if len(names) > 1 else names)
    ((item, note),) = open_store("s").annotations().items()
    assert item == "kite" and list(zip(note.captions, note.spans, strict=True)) == SAID


@pytest.mark.parametrize("as_folder", [True, False])
@pytest.mark.parametrize("extracted_first", [True, False])
def test_a_sidecar_is_one_caption_of_its_item(write, as_folder, extracted_first):
    captions = {
        "a/kite": "A red kite climbs, then dips.",
        "b/kite": "kite, red, sky",
        "test": "Slowly, a boat\nleaves a pier.",
        "my.go": "A hen.",
        "dog": "A dog.",
    }
    files = {f"v/{item}.txt": text for item, text in captions.items() if item != "dog"}
    files["v/dog.json"] = {"caption": "A dog.", "key": "0001", "width": 320, "height": 640}
    files["v/test.json"] = {"url": "somewhere", "status": "success"}
    files["v/my.go.json"] = {"caption": "A hen."}
    names = write(files)
    write({"v/README.txt": "Notes, of no video."})
    if extracted_first:
        extract(*captions)
    else:
        write({f"v/{item}.mp4": "" for item in captions})
    annotate("s", ["v"] if as_folder else names)
    extract(*captions)
    assert stored() == {item: (" ".join(text.split()),) for item, text in captions.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "a,x y\nb,z w"},
        {"a.txt": "a\tx y\nb\tz w"},
        {"a.txt": "id,caption\na,x y\nb,z w"},
        {"a.json": {"a": "x y", "b": ["z w"]}},
        {"c.txt": "a.mp4,x y\nb.mp4,z w", "c.mp4": ""},
        {"c.json": {"data": [{"id": "a", "text": "x y"}, {"id": "b", "text": "z w"}]}, "c.mp4": ""},
    ],
)
def test_a_table_with_the_name_of_an_item_stays_a_table(write, files):
    extract(*([] if "c.mp4" in files else ["a", "b"]))
    annotate("s", write(files)[:1])
    assert stored() == {"a": ("x y",), "b": ("z w",)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"boat.txt": "Slowly, a boat leaves a pier."}, "a sentence without an id.*beside it or in the store"),
        ({"kite.json": {"url": "u", "blurb": "A kite."}}, "'url', 'blurb'.*--columns"),
        ({"kite.tsv": "start\tend\ttext\n0\t300\tx"}, "seconds or milliseconds"),
        ({"kite.tsv": "start\tend\ttext\n0.0\t4000.0\tx"}, "seconds or milliseconds"),
        ({"kite.xlsx": "PK"}, "Save it as CSV"),
    ],
)
def test_a_refusal_names_the_cause(write, files, message):
    extract("kite")
    with pytest.raises(ReelcacheError, match=message):
        annotate("s", write(files))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_the_encoding_is_that_of_captions_lists_and_maps(write, encoding):
    write({"c.txt": "id\tcaption\r\n1\ta café\r\n", "val.txt": "thé\r\n", "map.csv": "item,alias\nthé,1"}, encoding)
    arguments = ["annotate", "s", "c.txt", "--split", "val=val.txt", "--id-map", "map.csv"]
    with pytest.raises(ReelcacheError, match=r"not UTF-8 text.*--encoding"):
        reelcache_in_process(*arguments)
    with pytest.raises(ReelcacheError, match="--encoding base64 is unknown"):
        reelcache_in_process(*arguments, "--encoding", "base64")
    reelcache_in_process(*arguments, "--encoding", encoding)
    assert stored() == {"thé": ("a café",)}


def test_a_recipe_names_the_encoding(write):
    write({"c.csv": "id,caption\nkite,a café"}, "utf-16")
    write({"r.toml": 'store = "s"\nout = "runs"\n[annotate]\nfiles = ["c.csv"]\nencoding = "utf-16"'})
    reelcache_in_process("run", "r.toml")
    assert stored() == {"kite": ("a café",)}
