import re

import pytest
from clips import frame_numbers, write_clip
from hypothesis import given
from hypothesis import strategies as st
from report_inputs import Page, fill, provenance, source, vectors, write_run

from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import create_store
from reelcache.errors import ReelcacheError
from reelcache.report import plots


def captioned(word, numbers=range(20)):
    return {f"v{n:02}": (f"{word} {n}", n / 10, [f"truth {n}"]) for n in numbers}


def test_scores_come_with_intervals_and_coverage(tmp_path):
    text = Page(tmp_path, write_run(tmp_path / "run", captioned("says"), total=1000)).text
    assert "20 of 1,000 a subset 51.2 40.1 to 62.3" in text and "epoch 2 of 3 kept" in text


def test_best_worst_and_random_captions_stand_beside_their_references(tmp_path):
    text = Page(tmp_path, write_run(tmp_path / "run", captioned("says"))).text
    best, worst, random = (re.findall(r"v\d\d", part) for part in re.split("Best|Worst|At random", text)[1:])
    assert (best, worst) == (["v19", "v18", "v17"], ["v00", "v01", "v02"])
    assert len({*best, *worst, *random}) == 9 and "v19 says 19 CIDEr 190.0 truth 19" in text


def test_a_run_that_is_not_evaluated_shows_its_curves_and_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "runs" / "my run", history=[{"epoch": 1, "reward": 0.3}, {"epoch": 2, "reward": float("nan")}])
    page = Page(tmp_path, "runs/my run")
    assert "reelcache evaluate 'runs/my run'" in page.text
    assert [chart["aria-label"] for chart in page.all("svg")] == ["Training reward × 100"]
    assert "no epoch has finished" in Page(tmp_path, write_run(tmp_path / "new", history=[])).text


def test_runs_compare_side_by_side(tmp_path):
    other = captioned("tells") | {"v09": ("tells 9", 1.6, ["truth 9"])}
    runs = write_run(tmp_path / "a", captioned("says")), write_run(tmp_path / "b", other, settings={"hidden": 128})
    page = Page(tmp_path, *runs)
    assert "Settings that differ a b hidden 64 128 Settings in common" in page.text
    assert "v09 says 9 a · CIDEr 90.0 tells 9 b · CIDEr 160.0 truth 9" in page.text.partition("differ most")[2]
    assert len(page.all("polyline")) == 2 * len(page.all("svg")) == 6 and "cannot be compared" not in page.text


def test_scores_on_different_items_are_not_passed_off_as_comparable(tmp_path):
    first = write_run(tmp_path / "a", captioned("says"))
    text = Page(tmp_path, first, write_run(tmp_path / "b", captioned("tells", range(5)))).text
    assert "cannot be compared" in text and "Best of 5 test items" in text
    text = Page(tmp_path, first, write_run(tmp_path / "c", {"v19": ("tells", 1, ["another data set"])})).text
    assert "v19 says 19 a · CIDEr 190.0 truth 19" in text and "v19 tells c · CIDEr 100.0 another data set" in text


def test_the_runs_store_gives_coco_numbers_and_clip_times(tmp_path):
    film = write_clip(tmp_path / "film.mp4")
    store = fill(tmp_path / "store", "f", provenance(), {"x": vectors()}, {"x": source(film, start_seconds=1.0)})
    with create_store(store).writer() as writer:
        writer.annotate("x", Annotation(("the truth",), "test", source_id=42))
    run = write_run(tmp_path / "run", {"x": ("says", 1, ["the truth"])}, numbers={"x": 42}, stores=["../store"])
    page = Page(tmp_path, run, videos=[film])
    assert "says CIDEr 100.0 the truth" in page.text and frame_numbers(page.pictures("frame")) == [29, 37, 45]
    moved = store.rename(tmp_path / "moved")
    assert "references were not found" in Page(tmp_path, run).text
    assert "says CIDEr 100.0 the truth" in Page(tmp_path, run, moved).text


@pytest.mark.parametrize("content", ["{", "[1]"])
@pytest.mark.parametrize("name", ["run.json", "metrics.jsonl", "scores-test.json"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    run = write_run(tmp_path / "run", captioned("says"))
    (run / name).write_text(content)
    with pytest.raises(ReelcacheError, match=f"{name}.* is damaged"):
        Page(tmp_path, run)


@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=30))
def test_a_curve_reads_true_against_its_ticks(values):
    chart = plots.chart("loss", {0: list(enumerate(values, start=1))}, {})
    (low, bottom), *_, (high, top) = ((float(label), y) for label, y in chart.y_ticks.items())
    heights = [float(point.split(",")[1]) for point in chart.lines[0].points.split()][: len(values)]
    read = [low + (high - low) * (bottom - y) / (bottom - top) for y in heights]
    assert read == pytest.approx(values, abs=(high - low) / 500)
