"""Where each setting's value comes from, and that the search is no part of a run's identity."""

import json
import shutil
from dataclasses import dataclass

import pytest
from commands import reelcache_in_process
from toy_store import SMALL, make_toy_store

from reelcache import Captioner, TrainSettings, evaluate_run, score_captions, train_captioner, write_report
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import open_store
from reelcache.errors import UsageError
from reelcache.models.registry import captioner_class
from reelcache.runs.folder import Run
from reelcache.runs.settings import RunSettings, SearchSettings, resolve


def test_later_sources_win_in_the_written_order():
    rescap = captioner_class("rescap")
    start = resolve(rescap, {"hidden": "64", "beam": 2, "seed": 7})
    assert (start.fit.patience, start.fit.epochs, start.model.dropout, start.model.hidden) == (5, 12, 0.35, 64)
    tuned = resolve(rescap, {"objective": "self-critical"}, start)
    assert (tuned.fit.epochs, tuned.fit.schedule, tuned.fit.seed) == (30, "cosine", 0)
    assert (tuned.model, tuned.search) == (start.model, SearchSettings(beam=2, length_penalty=0))
    given = resolve(rescap, {"objective": "self-critical", "epochs": 3, "beam": 4, "dropout": 0}, start)
    assert (given.fit.epochs, given.search.beam, given.model.dropout) == (3, 4, 0)
    with pytest.raises(UsageError, match="hidden shape the model"):
        resolve(rescap, {"hidden": 32}, start)


def test_a_class_that_extends_train_settings_sets_defaults_of_any_part_and_sees_every_key():
    class Own(Captioner):
        @dataclass(frozen=True, kw_only=True)
        class Settings(TrainSettings):
            epochs: int = 7
            sides: tuple[int, int] = (1, 2)

    start = resolve(Own, {"beam": "3", "learning_rate": 0.5})
    assert (start.fit.epochs, start.fit.cuda_graphs, start.search.beam, start.model.beam) == (7, False, 3, 3)
    saved = RunSettings.from_json(Own.Settings, start.to_json())
    later = resolve(Own, {"epochs": 2}, saved)
    assert (later.fit.epochs, later.fit.learning_rate, later.model.sides) == (2, 1e-3, (1, 2))


def train(store, out, **settings):
    chosen = SMALL | {"epochs": 2} | settings
    return train_captioner(store, out, features=["look"], settings=chosen, device="cpu").run


def evaluate(run, **options):
    return evaluate_run(run, meteor=False, device="cpu", **options)


@pytest.fixture(scope="module")
def trained(toy_store, tmp_path_factory):
    return train(toy_store, tmp_path_factory.mktemp("run"), epochs=1)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_any_run_gives_the_consensus_of_one_that_was_trained_for_it(toy_store, run, tmp_path):
    expected = evaluate(train(toy_store, tmp_path / "meant", epochs=1, candidates=8)).captions
    assert evaluate(run, settings={"candidates": "8"}).captions == expected != evaluate(run).captions


def test_each_search_keeps_its_own_results_and_names_itself(run, tmp_path):
    first = evaluate(run).predictions
    before = {path: path.read_bytes() for path in run.glob("*-test.json")}
    done = reelcache_in_process("evaluate", run, "--set", "candidates=8", "--no-meteor", "--device=cpu", "--json")
    search = {"beam": 2, "length_penalty": 1, "candidates": 8}
    assert json.loads(done.stdout)["search"] == search
    assert json.loads((run / "scores-test@beam2-candidates8.json").read_text())["search"] == search
    assert evaluate(run, beam=3, settings={"length_penalty": 0.5}).predictions.stem.endswith("@beam3-penalty0.5")
    assert {path: path.read_bytes() for path in before} == before and evaluate(run).predictions == first
    page = write_report([run], tmp_path / "page.html").read_text()
    assert all(f">{label}<" in page for label in ("beam 2", "consensus of 8", "beam 3, length penalty 0.5"))


def test_a_runs_folder_stands_for_its_own_search_once_that_is_evaluated(toy_store, run):
    other = evaluate(run, settings={"candidates": 8})
    assert other.predictions.name == "predictions-test.json"
    found = score_captions(run, toy_store, meteor=False)
    assert found.corpus == other.scores.corpus and "but of consensus of 8" in found.warnings[0]
    own = evaluate(run)
    found = score_captions(run, toy_store, meteor=False)
    assert found.corpus == own.scores.corpus != other.scores.corpus and not found.warnings


def test_a_run_resumes_under_another_search_and_validates_as_it_began(toy_store, run, tmp_path):
    train(toy_store, run, epochs=3, candidates=8, beam=1)
    resumed, unbroken = Run.read(run), Run.read(train(toy_store, tmp_path / "unbroken", epochs=3))
    assert resumed.search == SearchSettings(beam=1, candidates=8) and resumed.key == unbroken.key
    assert resumed.weights.digest == unbroken.weights.digest
    assert [line["val_CIDEr"] for line in resumed.history] == [line["val_CIDEr"] for line in unbroken.history]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"hidden": 8}}, "Valid: beam, candidates, length_penalty"),
        ({"settings": {"candidates": -1}}, "must be from 0"),
        ({"settings": {"beam": 2}, "beam": 3}, "both 3 and 2"),
    ],
)
def test_evaluate_changes_only_the_search(run, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(run, **options)


def test_a_run_does_not_spell_out_the_phrases_that_it_counts(tmp_path):
    with open_store(store := make_toy_store(tmp_path / "store")).writer() as writer:
        for number in range(10):
            writer.annotate(f"v{number}", Annotation((f"cat {number} moves around here and there all day",), "train"))
    settings = SMALL | {"epochs": 1, "candidates": 2}
    run = train_captioner(store, tmp_path / "run", features=["look"], settings=settings, device="cpu").run
    assert len(Run.read(run).read_frequencies().keys) > 20
    assert not [path.name for path in run.iterdir() if b"moves around" in path.read_bytes()]
