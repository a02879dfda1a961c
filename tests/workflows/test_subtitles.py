import csv
import json
import re
import shutil
import subprocess
from collections import defaultdict

import av
import numpy as np
import pytest
from clips import write_clip
from commands import reelcache_in_process
from scenes import COLOURS, sentence, write_film, write_films
from test_manual import follow
from toy_store import SMALL

import reelcache
from reelcache import ReelcacheError
from reelcache.captions.files import read_captions
from reelcache.extract.media.events import Clip
from reelcache.outputs import OutputFile
from reelcache.workflows import pieces
from reelcache.workflows.caption_output import Captioned, Cue, write_captions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subtitles")
    write_films(folder / "videos", 10, seed=0)
    features = ["rate=scenes:Tint,fps=1", "spread=scenes:Tint,frames=16"]
    reelcache.extract_features(folder / "videos", folder / "store", features, workers=1)
    reelcache.annotate(folder / "store", [folder / "videos"])
    return folder


def trained(folder, feature, seed=0):
    run, settings = folder / f"{feature}{seed}", SMALL | {"epochs": 10, "patience": 10, "seed": seed}
    reelcache.train_captioner(folder / "store", run, features=[feature], settings=settings)
    return run


def read_back(path):
    """The start, end and text of each cue, as ffmpeg hands them to the renderer."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    done = subprocess.run(["ffmpeg", "-v", "error", "-i", path, "-f", "ass", "-"], capture_output=True, check=True)
    found = re.findall(r"^Dialogue: 0,(.*?),(.*?),Default,,0,0,0,,(.*?)\r?$", done.stdout.decode(), re.MULTILINE)
    return [(*(np.array(at.split(":"), float) @ (3600, 60, 1) for at in times), text) for *times, text in found]


@pytest.mark.parametrize("feature", ["rate", "spread"])
def test_each_scene_of_a_new_video_is_named_at_its_time(folder, tmp_path, seed, feature, caplog):
    """Sixteen frames of the whole video would miss some of these scenes, so they are taken from each piece."""
    colours = np.random.default_rng(seed).choice([*COLOURS], 40)
    scenes = write_film(tmp_path / "new.mp4", colours, [2] * 39 + [1])
    run = trained(folder, feature, seed)
    result = reelcache.caption_files(run, tmp_path / "new.mp4", every=2, out=tmp_path / "new.vtt")
    assert read_back(tmp_path / "new.vtt") == scenes and "coarse" not in caplog.text
    assert result.captions[f"{tmp_path}/new.mp4@78-79"] == sentence(colours[-1])


@pytest.mark.parametrize("feature", ["rate", "spread"])
def test_each_shot_gets_a_cue_and_equal_neighbours_are_joined(folder, tmp_path, feature):
    def draw(number, width, height):
        frame, colour = np.full((height, width, 3), 40, np.uint8), ["red", "blue", "blue", "green"][number // 30]
        top, left = [(8, 0), (0, 40), (16, 0), (8, 40)][number // 30]
        frame[top : top + 32, left : left + 40] = COLOURS[colour]
        return frame

    film = write_clip(tmp_path / "new.mp4", range(120), fps=10, draw=draw)
    reelcache_in_process("caption", trained(folder, feature), film, "--shots", "--out", tmp_path / "new.srt")
    assert read_back(tmp_path / "new.srt") == [
        (0, 3, sentence("red")),
        (3, 9, sentence("blue")),
        (9, 12, sentence("green")),
    ]


@pytest.mark.full_size
def test_the_manuals_walk_ends_in_subtitles_a_report_and_a_card(tmp_path):
    write_films(tmp_path / "videos", 20, seed=0)
    scenes = write_film(tmp_path / "new.mp4", ["blue", "red", "yellow", "green"], [2] * 4)
    follow("docs/long-videos.md", tmp_path)
    assert read_back(tmp_path / "new.vtt") == scenes
    assert "Timelines" in (tmp_path / "report.html").read_text()
    assert "80 have a start and an end" in (tmp_path / "upload" / "README.md").read_text()


def test_folders_and_lists_are_captioned_and_a_broken_file_fails_alone(folder, tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "broken.mp4").write_bytes(b"not a video")
    write_film(tmp_path / "new" / "a.mp4", ["red", "blue"], [3, 3])
    (tmp_path / "cuts.csv").write_text("id,path,start,end\nlate,new/a.mp4,3,5\n")
    run = trained(folder, "rate")
    arguments = ["caption", run, "new", "cuts.csv", "--every", 3, "--out", "all.json", "--json"]
    monkeypatch.chdir(tmp_path)
    done = reelcache_in_process(*arguments, status=1)
    assert json.loads(done.stdout) == json.loads((tmp_path / "all.json").read_text())
    assert json.loads(done.stdout) == {
        "new/a.mp4": [
            {"start": 0, "end": 3, "caption": sentence("red")},
            {"start": 3, "end": 6, "caption": sentence("blue")},
        ],
        "late": [{"start": 0, "end": 2, "caption": sentence("blue")}],
    }
    assert "failed: new/broken.mp4" in done.stderr
    result = reelcache.caption_files(run, tmp_path / "cuts.csv", out=tmp_path / "late.srt")
    assert result.captions == {"late": sentence("blue")}
    assert read_back(tmp_path / "late.srt") == [(3, 5, sentence("blue"))]


@pytest.mark.parametrize("suffix", [".vtt", ".srt"])
def test_markup_stays_text_in_subtitles(tmp_path, suffix):
    texts = ["<b>a</b> &amp; <unk>", "00:00:01,000 --> 00:00:02,000", "one\n\ntwo", r"{\an8}a\Nb", "NOTE 猫", "7"]
    cues = [Cue("a", 3599.5 + at, 3600.5 + at, text) for at, text in enumerate([*texts, " "])]
    write_captions(
        OutputFile(path := tmp_path / f"a{suffix}", command="caption"), Captioned({}, {}, cues), {"a": Clip("a.mp4")}
    )
    found = read_back(path)
    assert [cue[:2] for cue in found] == [(cue.start, cue.end) for cue in cues[:-1]]
    assert not any(re.search(r"(?<!\\)\{\\|\\N", text) for *_, text in found)  # The renderer's own commands.
    shown = [re.sub(r"\\(?=[{}])|\{\}", "", text).replace("\u2060", "") for *_, text in found]
    assert shown == [" ".join(text.split()) for text in texts]


def test_formulas_stay_text_in_a_table(tmp_path):
    def rows(captions, cues):
        output = OutputFile(tmp_path / "a.csv", command="caption", overwrite=True)
        write_captions(output, Captioned(captions, {}, cues), defaultdict(lambda: Clip("a.mp4")))
        return list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))

    assert rows({"=a": "+1, b"}, []) == [["id", "caption"], ["'=a", "'+1, b"]]
    assert rows({}, [Cue("a", 0, 1.5, "@b")]) == [["id", "start", "end", "caption"], ["a", "0", "1.5", "'@b"]]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".srt", ".vtt"])
@pytest.mark.parametrize("item", ["1066674784", "-QxYz3abcde", "'71", "results"])
def test_what_is_written_reads_back(tmp_path, suffix, item):
    texts = ["=1 + 1", "'tis <b>a</b> &amp; {\\an8}", "[music] 00:01 --> 00:02", "7"]
    cues = [Cue(item, at, at + 1.5, text) for at, text in enumerate(texts)]
    write_captions(
        OutputFile(path := tmp_path / f"{item}{suffix}", command="caption"),
        Captioned({}, {}, cues),
        {item: Clip("a.mp4")},
    )
    assert read_captions(path).entries[item].timed() == [(cue.caption, (cue.start, cue.end)) for cue in cues]
    if suffix in (".csv", ".json"):
        output = OutputFile(path := tmp_path / f"whole{suffix}", command="caption")
        write_captions(output, Captioned({item: texts[0]}, {}), {item: Clip("a.mp4")})
        assert read_captions(path).entries[item].timed() == [(texts[0], None)]


def test_printed_pieces_read_back(tmp_path):
    (tmp_path / "a.txt").write_text("v/a.mp4@0-2.5\ta dog\n")
    assert read_captions(tmp_path / "a.txt").entries["v/a.mp4"].timed() == [("a dog", (0, 2.5))]


def test_a_row_on_the_very_end_adds_no_piece(tmp_path):
    write_film(path := tmp_path / "a.mp4", ["red"], [2])
    assert pieces.pieces_of(Clip(str(path)), 2.0, 1) == [(0, 1), (1, 2)]


def test_a_sliver_joins_the_last_piece_and_too_many_pieces_are_refused(tmp_path, monkeypatch):
    write_film(path := tmp_path / "a.mp4", ["red"], [6])
    assert pieces.pieces_of(Clip(str(path), None, 4.1), 4, 2) == [(0, 2), (2, 4.1)]
    monkeypatch.setattr(pieces, "_MAX_PIECES", 5)
    with pytest.raises(ReelcacheError, match="more than 5 pieces"):
        pieces.pieces_of(Clip(str(path)), 5, 1)


@pytest.mark.parametrize(
    ("source", "asked", "message"),
    [
        ("videos", {"out": "a.vtt"}, "one video, not of 10"),
        ("videos", {"out": "a.txt"}, "must end in"),
        ("videos", {"out": "videos/film0.mp4/a.csv"}, "cannot be written"),
        ("list.csv", {"out": "./list.csv"}, "is an input"),
        *(("videos", {"every": every}, "from 0.1 to") for every in (0, -1, float("nan"), float("inf"))),
    ],
)
def test_a_mistake_is_named_before_any_work(folder, monkeypatch, source, asked, message):
    monkeypatch.chdir(folder)
    (folder / "list.csv").write_text("videos/film0.mp4")
    with pytest.raises(ReelcacheError, match=message):
        reelcache.caption_files("no run", source, **asked)


def test_pieces_that_would_all_look_the_same_are_refused(folder, tmp_path):
    write_film(path := tmp_path / "a.mp4", ["red"], [1])
    result = reelcache.caption_files(trained(folder, "rate"), path, every=0.3)
    assert not result.captions and "the same caption" in result.failures[str(path)]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts"])
def test_pieces_end_with_a_file_whose_timestamps_start_late(tmp_path, suffix):
    write_clip(path := tmp_path / f"a{suffix}", range(8), fps=4, stamps=range(80, 88))
    with av.open(path) as file:
        assert file.start_time >= 20 * av.time_base
    assert pieces.pieces_of(Clip(str(path)), 1.0, 1) == [(0, 1), (1, 2)]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
def test_subtitles_are_on_the_players_clock_where_the_picture_starts_after_the_sound(folder, tmp_path):
    scenes = write_film(tmp_path / "a.mp4", ["red", "blue", "green", "yellow"], [2] * 4)
    command = "ffmpeg -v error -i a.mp4 -f lavfi -i sine=d=8 -vf trim=start=2 -vsync 0 -c:v libx264 -c:a flac late.mkv"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    reelcache.caption_files(trained(folder, "rate"), tmp_path / "late.mkv", every=2, out=tmp_path / "late.vtt")
    assert read_back(tmp_path / "late.vtt")[1:] == scenes[1:]
