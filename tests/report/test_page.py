import dataclasses
import re
import subprocess
import sys

import pytest
from clips import write_clip
from report_inputs import GRAPH, Page, fill, graph, provenance, source, vectors, write_run

from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.report.page import write_report
from reelcache.report.wording import short_names, without_paths

PLACES = (
    "id",
    "file",
    "object",
    "predicate",
    "reason",
    "caption",
    "split",
    "run",
    "prediction",
    "reference",
    "setting",
)


def markup(place):
    return f"\"'><blink onclick=x>{place} &amp; {{{{7}}}} 犬"


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    (folder / "videos").mkdir()
    good, changed = (write_clip(folder / "videos" / f"{name}.mp4") for name in (markup("id"), markup("file")))
    labels = {"objects": [markup("object"), "b"], "predicates": [markup("predicate")]}
    sources = {markup("id"): source(good), "other": dataclasses.replace(source(changed), size=1)}
    store = fill(folder / "store", "f", provenance("scene_graph", labels), dict.fromkeys(sources, graph()), sources)
    with create_store(store).writer() as writer:
        writer.declare("f", provenance("scene_graph", labels))
        writer.fail("f", "bad", Source(), f"{markup('reason')} in {folder}/videos/bad.mp4")
        writer.annotate(markup("id"), Annotation((markup("caption"), "https://example.org/a.png"), markup("split")))
    items = {markup("id"): (markup("prediction"), 1.0, [markup("reference"), "</style><script>x</script>"])}
    settings = {"note": markup("setting"), "file": str(folder / "words.txt")}
    runs = write_run(folder / markup("run"), items, settings=settings, stores=[store]), write_run(folder / "plain")
    return folder, Page(folder, store, *runs, videos=[folder / "videos"])


def test_markup_shows_as_text(marked_up):
    _, page = marked_up
    assert [place for place in PLACES if markup(place) not in page.text] == []
    assert not page.all("blink") and not page.all("script")
    assert not any("onclick" in attributes for _, attributes in page.elements)


def test_the_page_refers_to_nothing_outside_it(marked_up):
    _, page = marked_up
    targets = [found[key] for _, found in page.elements for key in found if re.search("src|href|data|action", key)]
    assert {target[:5] if target.startswith("data:") else target[0] for target in targets} == {"data:", "#"}
    assert not re.search(r"url\(|@import|<(link|script|iframe|object|embed|base)", page.html)


def test_the_page_names_no_absolute_path(marked_up):
    folder, page = marked_up
    assert str(folder.parent) not in page.html
    assert "in bad.mp4" in page.text and "file words.txt" in page.text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot open '/home/a b/My Films/x.mp4': 3/5 frames", "cannot open 'x.mp4': 3/5 frames"),
        (r"C:\Users\someone\x.mp4 is empty", "x.mp4 is empty"),
        ("from https://name:key@example.org/d/f.h5?token=a/b", "from f.h5"),
        (
            "hf:facebook/dinov2-small in clips/a/b.mp4, 1 / 2 / 3",
            "hf:facebook/dinov2-small in clips/a/b.mp4, 1 / 2 / 3",
        ),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, shown):
    assert without_paths(text) == shown


def test_inputs_with_one_name_are_told_apart():
    places = ["/a/x/run", "/b/x/run", "/b/y/run", "https://example.org/f.h5?token=1"]
    assert short_names(places) == ["x/run (1)", "x/run (2)", "y/run", "f.h5"]


def test_only_a_page_is_overwritten(tmp_path):
    run = write_run(tmp_path / "run")
    first = write_report([run], tmp_path / "new" / "page.html").read_bytes()
    assert write_report([run], tmp_path / "new" / "page.html").read_bytes() == first
    for name, error in [("notes.csv", UsageError), ("notes.html", ReelcacheError)]:
        (tmp_path / name).write_text("id,caption")
        with pytest.raises(error, match=name):
            write_report([run], tmp_path / name)
        assert (tmp_path / name).read_text() == "id,caption"


def test_wrong_inputs_are_named_and_nothing_is_written(tmp_path):
    out = tmp_path / "page.html"
    with pytest.raises(ReelcacheError, match="nowhere does not exist"):
        write_report([tmp_path / "nowhere"], out)
    with pytest.raises(ReelcacheError, match="no store at"):
        write_report([tmp_path], out)
    with pytest.raises(ReelcacheError, match="films' does not exist"):
        write_report([write_run(tmp_path / "run")], out, videos=[tmp_path / "films"])
    assert not out.exists()


def test_random_weights_are_announced_first(tmp_path):
    random = provenance(weights="random")
    store, run = fill(tmp_path / "store", "f", random, {"a": vectors()}), write_run(tmp_path / "run", made_by=random)
    for given in (store, run):
        page = Page(tmp_path, given)
        assert page.all("p")[0]["class"] == "alarm" and "RANDOM WEIGHTS in f" in page.text
    assert not Page(tmp_path, write_run(tmp_path / "trained")).all("alarm")


def test_the_page_stays_small_however_much_there_is(tmp_path):
    store = fill(tmp_path / "store", "f", GRAPH, {f"v{number}": graph() for number in range(300)})
    with create_store(store).writer() as writer:
        writer.declare("f", GRAPH)
        for number in range(300):
            writer.fail("f", f"bad{number}", Source(), "long " * 1000)
            writer.absent("f", f"none{number}", Source(), f"reason {number}")
            writer.annotate(f"v{number}", Annotation(("word " * 100,) * 20, f"split{number}"))
    items = {f"v{number}": ("a dog", number, ["a cat"] * 5) for number in range(20_000)}
    history = [{"epoch": epoch, "loss": 1 / epoch} for epoch in range(1, 20_000)]
    page = Page(tmp_path, store, write_run(tmp_path / "run", items, history=history))
    assert len(page.html) < 70_000 and "and 280 more" in page.text


def test_torch_is_not_imported(marked_up):
    code = (
        "import sys; from reelcache.report.page import write_report;"
        "write_report(['store', 'plain'], 'other.html', videos=['videos']); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=marked_up[0], check=True)
