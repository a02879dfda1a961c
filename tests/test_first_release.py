"""What the first release wrote reads the same, scores the same, resumes, and needs no new extraction.

That release's own code made the archive, and noted its results in ``expected.json``. Never make it again.
"""

import json
import zipfile
from pathlib import Path

import pytest

import reelcache

ARCHIVE = Path(__file__).parent / "fixtures" / "release-0.1.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_bytes())


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("location", ["hdf5", "zarr", "packed.h5", "packed.zarr"])
def test_its_stores_read_the_same(location):
    store = reelcache.open_store(location)
    found = {name: {key: store[name][key]["values"].tolist() for key in store[name]} for name in store}
    assert found == EXPECTED["values"]
    assert store["bars"].provenance.notes["precision"] == "float32" and len(store.annotations()) == 12
    assert reelcache.verify_store(location).ok


@pytest.mark.parametrize("location", ["hdf5", "zarr"])
def test_its_features_need_no_new_extraction(location):
    assert reelcache.extract_features("videos", location, EXPECTED["features"]).due == {"bars": 0, "mfcc": 0}


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_its_runs_score_the_same_and_resume(name):
    expected = EXPECTED["runs"][name]
    found, call = reelcache.evaluate_run(name, split="all", meteor=False, device="cpu"), expected["call"]
    assert found.captions == expected["captions"]
    assert found.scores.corpus == pytest.approx(expected["scores"])
    # The changelog's upgrade steps: no key of CMG for another model, and CMG's graphs as they were.
    settings = {key: value for key, value in call["settings"].items() if key != "neighbours"}
    if name == "cmg":
        settings |= {"standardise_graphs": False, "concept_scores": False, "lone_objects": False}
    tasks, longer = set(), call | {"settings": settings | {"epochs": 22}}
    reelcache.train_captioner(out=name, **longer, device="cpu", progress=lambda task, *_: tasks.add(task))
    assert len(tasks) == 2
    last = json.loads(Path(name, "metrics.jsonl").read_text().splitlines()[-1])
    assert last["loss"] == pytest.approx(expected["loss_of_epoch_22"], rel=1e-3)


@pytest.mark.parametrize("name", ["lstm", "own"])
def test_its_runs_caption_files_the_same(name):
    found = reelcache.caption_files(name, "videos/v1.mp4", device="cpu")
    assert found.captions == {"videos/v1.mp4": EXPECTED["runs"][name]["captions"]["v1"]}


def test_an_extractor_that_lacks_the_upgrade_step_stops_only_extraction(monkeypatch):
    monkeypatch.setattr("released_plugins.Bars", type("Bars", (), {"input": lambda self: reelcache.Frames(fps=5)}))
    assert reelcache.evaluate_run("lstm", split="all", meteor=False, device="cpu").captions
    with pytest.raises(reelcache.ReelcacheError, match=r"class Bars\(reelcache.Extractor\)"):
        reelcache.caption_files("lstm", "videos/v1.mp4", device="cpu")
