"""By default a run learns all words of all items, or is refused."""

from dataclasses import replace

import numpy as np
import pytest
from timed_store import make_timed_store
from toy_store import make_toy_store, provenance

from reelcache import ReelcacheError, ensemble_runs, evaluate_run, open_store, train_captioner
from reelcache.cache_schema.records import Source
from reelcache.runs.folder import Run

LONG = " ".join(f"w{number}" for number in range(41))
QUICK = {"hidden": 8, "epochs": 1, "beam": 1}
ROTE = {"hidden": 64, "dropout": 0, "learning_rate": 0.02, "epochs": 25, "beam": 1, "average_epochs": 0}


def say(store, caption):
    opened = open_store(store)
    notes = opened.annotations()
    opened.replace_annotations(notes, {id: replace(note, captions=(caption,)) for id, note in notes.items()})
    return store


def train(store, out, settings=QUICK, features=("look",), **options):
    return train_captioner(store, out, features=features, settings=settings, device="cpu", **options).run


def captions(run):
    return set(evaluate_run(run, meteor=False, device="cpu").captions.values())


@pytest.fixture
def store(tmp_path):
    return make_toy_store(tmp_path / "store", items=10)


def test_a_long_caption_is_learnt_to_its_end_and_an_ensemble_goes_as_far(store, tmp_path):
    whole = train(say(store, LONG), tmp_path / "whole", ROTE)
    assert captions(whole) == {LONG}
    short = train(store, tmp_path / "short", QUICK | {"max_words": 4}, model="transformer")
    assert captions(ensemble_runs([short, whole], tmp_path / "both")) == {LONG}


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_the_limit_grows_for_new_captions_after_init(store, tmp_path, model):
    start = train(store, tmp_path / "start", model=model)
    later = train(say(store, LONG), tmp_path / "later", model=model, init=start)
    train(store, later, QUICK | {"epochs": 2}, model=model, init=start)
    assert [Run.read(run).saved_settings["max_words"] for run in (start, later)] == [28, 41]


def test_a_run_that_has_cut_these_captions_keeps_its_limit(store, tmp_path, caplog):
    cut = train(say(store, LONG), tmp_path / "cut", QUICK | {"max_words": 28})
    with caplog.at_level("INFO"):
        runs = [train(store, cut, QUICK | {"epochs": 2}), train(store, tmp_path / "tuned", init=cut)]
    assert [Run.read(run).saved_settings["max_words"] for run in runs] == [28, 28]
    assert "max_words=28 cuts 6 of the 6 training captions" in caplog.text


def test_a_caption_that_no_model_takes_is_named(store, tmp_path):
    with pytest.raises(ReelcacheError, match=r"'v0' has 2,050 words.*--set max_words"):
        train(say(store, " ".join([LONG] * 50)), tmp_path / "run")


def test_a_trial_feature_shrinks_the_training_only_when_it_is_named(store, tmp_path):
    with open_store(store).writer() as writer:
        writer.declare("trial", provenance("trial", "vectors"))
        for number in range(2):
            writer.add("trial", f"v{number}", {"values": np.ones((1, 2), "f4")}, Source(hash=str(number)))
    with pytest.raises(ReelcacheError, match=r"Only 2 of 10 .* trial has 2.*--feature"):
        train(store, tmp_path / "run", features=())
    assert not (tmp_path / "run").exists()
    assert len(Run.read(train(store, tmp_path / "run", features=["look", "trial"])).learnt["train"]) == 2


@pytest.mark.parametrize("features", [["mean"], ["bare"], ["mean", "bare"]], ids=str)
def test_spans_that_no_input_tells_apart_are_refused(tmp_path, features):
    with pytest.raises(ReelcacheError, match="cannot tell the spans apart: 36 of 48"):
        train(make_timed_store(tmp_path / "store"), tmp_path / "run", features=features)
