"""A run knows what it learnt from, and a score what it was made from."""

import json
import logging
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import start_command, wait_until
from toy_store import SMALL, make_toy_store, provenance

from reelcache import ReelcacheError, compare_captions, evaluate_run, open_store, train_captioner, write_report
from reelcache.cache_schema.records import Annotation, Source
from reelcache.captions.splits import seeded_split
from reelcache.runs.learnt import ItemPrint, overlap
from reelcache.train.loop.checkpoint import load_tensors

FIXTURES = Path(__file__).parents[1] / "fixtures"


def train(store, out, init=None, features=("look",), **settings):
    chosen = SMALL | {"epochs": 1} | settings
    return train_captioner(store, out, features=features, init=init, settings=chosen, device="cpu").run


def evaluate(run, **options):
    return evaluate_run(run, meteor=False, device="cpu", **options)


def annotate(store, **notes):
    with open_store(store).writer() as writer:
        for id, note in notes.items():
            writer.annotate(id, note)


def put(store, id, like, source=None):
    with (opened := open_store(store)).writer() as writer:
        writer.declare("look", opened["look"].provenance)
        writer.add("look", id, opened["look"][like], source or opened["look"].records[like].source)


@pytest.fixture
def store(tmp_path):
    return make_toy_store(tmp_path / "store", items=20)


@pytest.fixture
def run(store, tmp_path):
    return train(store, tmp_path / "run")


def test_items_that_a_run_has_seen_by_id_by_content_or_through_init_are_not_scored(store, run, tmp_path):
    assert evaluate(run).scores.warnings == []
    held_out = evaluate(run).scores.corpus
    put(store, "twin", like="v1")
    annotate(store, **dict.fromkeys(["v0", "v3", "twin"], Annotation(("a cat",), "test")))
    later = train(store, tmp_path / "later", init=run)
    for one in (later, run):
        found = evaluate(one)
        saved = {entry["image_id"] for entry in json.loads(found.predictions.read_text())}
        assert saved == set(found.scores.ids) == {"v4", "v9", "v14", "v19"} and found.split_items == 7
        (text,) = found.scores.warnings
        assert "trained on 1 of these 7 items ('v0')" in text and "under other ids ('twin = v1')" in text
        assert "epoch was chosen by 1 of these 7 items ('v3')" in text and "left out" in text
    assert found.scores.corpus == held_out
    assert compare_captions(run, later, meteor=False).items == 4
    assert evaluate(later, include_seen=True).scores.items == 7
    assert "B: The run was trained on" in " ".join(compare_captions(run, later, meteor=False).warnings)
    assert "not a held-out score" in write_report([later], tmp_path / "page.html").read_text()


def test_a_split_of_seen_items_alone_is_refused(store, run):
    annotate(store, v0=Annotation(("a cat",), "extra"))
    with pytest.raises(ReelcacheError, match=r"No item is known to be held out.*--include-seen"):
        evaluate(run, split="extra")
    assert not list(run.glob("*-extra.json"))


def test_another_data_set_may_use_the_same_ids(store, run):
    put(store, "v0", like="v4", source=Source(hash="another video"))
    annotate(store, v0=Annotation(("a cat",), "test"))
    assert evaluate(run).scores.items == 5


@pytest.mark.parametrize(("cut", "seen"), [((5, 9), False), ((4.5, 9), True), ((None, None), True), ((0, 2), False)])
def test_cuts_of_one_file_overlap_only_where_their_times_do(cut, seen):
    learnt = {"train": [ItemPrint("a", "", "", "film", 2, 5)]}
    assert bool(overlap(learnt, [ItemPrint("b", "", "", "film", *cut)], split="test").seen) == seen


def test_cuts_that_a_seeded_split_has_parted_are_not_held_out(store, tmp_path):
    for number, (item, split) in enumerate(seeded_split([f"v{number}" for number in range(20)]).items()):
        put(store, item, like=item, source=Source(hash="film", start_seconds=number, end_seconds=number + 1))
        annotate(store, **{item: Annotation(("a cat",), split)})
    with pytest.raises(ReelcacheError, match="under other ids"):
        evaluate(train(store, tmp_path / "run"))


@pytest.mark.parametrize("change", ["weights", "values", "captions", "split"])
def test_stale_scores_are_neither_shown_nor_compared(store, run, tmp_path, change):
    evaluate(run)
    assert "Scores on test" in write_report([run], tmp_path / "page.html").read_text()
    if change == "weights":
        train(store, run, epochs=6)
    elif change == "values":
        put(store, "v4", like="v9", source=Source(hash="4"))
    else:
        note = open_store(store).annotations()["v4"]
        annotate(store, v4=replace(note, captions=("other",)) if change == "captions" else replace(note, split="x"))
    page = write_report([run], tmp_path / "page.html").read_text()
    assert "Scores on test" not in page and "out of date" in page
    with pytest.raises(ReelcacheError, match="out of date"):
        compare_captions(run, run)
    evaluate(run)
    assert "Scores on test" in write_report([run], tmp_path / "page.html").read_text()


def test_a_second_store_gets_its_own_results_and_a_moved_one_does_not(store, run, tmp_path):
    first = evaluate(run).predictions
    before = (run / "scores-test.json").read_bytes()
    second = evaluate(run, store=make_toy_store(tmp_path / "other", items=30)).predictions
    assert second != first and "@other" in second.name and (run / "scores-test.json").read_bytes() == before
    assert evaluate(run, store=tmp_path / "other").predictions == second
    label = second.stem.removeprefix("predictions-")
    assert compare_captions(run, run, split=label, meteor=False).items == 6
    page = write_report([run], tmp_path / "page.html").read_text()
    assert "<td>store</td>" in page and "<td>other</td>" in page
    assert evaluate(run, store=store.rename(tmp_path / "moved")).predictions == first


def test_a_run_is_not_continued_on_other_values_or_from_other_weights(store, run, tmp_path):
    later = train(store, tmp_path / "later", init=run)
    train(store, run, epochs=6)
    with pytest.raises(ReelcacheError, match="the weights of the starting run changed"):
        train(store, later, init=run, epochs=2)
    put(store, "v0", like="v1")
    with pytest.raises(ReelcacheError, match=r"the values of 1 items changed \('v0'\)"):
        train(store, run, epochs=7)


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
def test_another_runs_tensors_are_refused(store, run, tmp_path, name):
    shutil.copy(train(store, tmp_path / "other", seed=1) / name, run)
    with pytest.raises(ReelcacheError, match=f"{name} belongs to another run"):
        evaluate(run)
        train(store, run, epochs=2)


def test_a_second_training_is_refused_and_a_killed_one_blocks_nothing(store, tmp_path):
    options = [f"--set={key}={value}" for key, value in (SMALL | {"epochs": 9999, "patience": 9999}).items()]
    with start_command(
        "train", store, "--out", run := tmp_path / "run", "--feature=look", "--device=cpu", *options
    ) as job:
        try:
            wait_until((run / "model.safetensors").exists)
            job.send_signal(signal.SIGSTOP)
            with pytest.raises(ReelcacheError, match="Another training is using"):
                train(store, run)
        finally:
            job.kill()
    assert evaluate(train(store, run)).scores.items == 4
    assert sorted(path.name for path in run.glob(".*")) == [".lock", ".reelcache-run", ".results.lock"]


def test_a_feature_made_from_the_captions_is_read_only_when_named(store, tmp_path):
    with open_store(store).writer() as writer:
        writer.declare(
            "words", made := replace(provenance("words", "vectors"), identity={}, notes={"spec": "words=x:Y"})
        )
        writer.declare("more", replace(made, identity={"inputs": {"words": made.fingerprint}}))
        for number in range(20):
            writer.add("words", f"v{number}", {"values": np.ones((1, 2), "f4")}, Source())
    inputs = json.loads((train(store, tmp_path / "a", features=()) / "run.json").read_text())["inputs"]
    assert [entry["name"] for entry in inputs] == ["look", "sound"]
    assert "made from the annotations" in evaluate(train(store, tmp_path / "b", features=["words"])).scores.warnings[0]


def test_init_on_new_data_adds_the_new_words_and_learns_them(store, run, tmp_path, caplog):
    notes = open_store(store).annotations()
    annotate(store, **{id: replace(note, captions=("a zebra grazes",)) for id, note in notes.items()})
    with caplog.at_level(logging.INFO):
        still = train(store, tmp_path / "still", init=run, learning_rate=1e-9)
    assert "Added 2 new words" in caplog.text
    words = [json.loads((one / "vocabulary.json").read_text()) for one in (run, still)]
    assert words[1] == [*words[0], "grazes", "zebra"]
    old, new = (load_tensors(one / "model.safetensors")[0]["model"]["output.weight"] for one in (run, still))
    torch.testing.assert_close(new[:-2], old)
    assert set(evaluate(train(store, tmp_path / "tuned", init=run, epochs=12)).captions.values()) == {"a zebra grazes"}


def test_a_run_of_format_1_is_checked_while_its_store_has_its_splits(tmp_path):
    run = FIXTURES / "run-v1"
    assert "was trained on" in evaluate(run, split="all", out=tmp_path).scores.warnings[0]
    assert "did not note on which items" not in str(evaluate(run, out=tmp_path).scores.warnings)
    other = make_toy_store(tmp_path / "other", items=30)
    assert evaluate(run, store=other, out=tmp_path / "found").scores.warnings == []
    (alone := shutil.copytree(run, tmp_path / "alone")).joinpath("store.h5").unlink()
    with pytest.raises(ReelcacheError, match=r"did not note on which items.*--include-seen"):
        evaluate(alone, store=other)


def test_the_fixture_of_format_2_scores_the_same_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run-v2", tmp_path / "run")
    expected = json.loads((run / "predictions-test.json").read_text())
    assert "Scores on test" in write_report([run], tmp_path / "page.html").read_text()
    assert evaluate(run).captions == {entry["image_id"]: entry["caption"] for entry in expected}
    assert (
        len(train(run / "store.h5", run, hidden=8, epochs=21).joinpath("metrics.jsonl").read_text().splitlines()) == 21
    )


def test_the_fixture_of_format_3_finds_its_store_scores_the_same_and_resumes(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "run-v2", tmp_path / "run-v2")
    run = shutil.copytree(FIXTURES / "run-v3", tmp_path / "run")
    expected = json.loads((run / "predictions-test.json").read_text())
    assert "a bird is moving" in write_report([run], tmp_path / "page.html").read_text()
    assert evaluate(run, trust_code=True).captions == {entry["image_id"]: entry["caption"] for entry in expected}
    shutil.copy(run / "model.py.txt", tmp_path / "tiny_model.py")
    monkeypatch.syspath_prepend(tmp_path)
    settings = json.loads((run / "run.json").read_text())["settings"] | {"epochs": 13}
    asked = {"model": "tiny_model:Encoder", "features": ["look"], "settings": settings, "device": "cpu"}
    assert train_captioner(tmp_path / "run-v2" / "store.h5", run, **asked).epochs == 13
