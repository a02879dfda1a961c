"""Validation and captioning must fit wherever training does."""

import pytest
import torch
from toy_store import SMALL, make_toy_store

from reelcache import evaluate_run, train_captioner
from reelcache.models.decoders.lstm import LstmCaptioner


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_toy_store(tmp_path_factory.mktemp("large") / "store", items=64, splits=["train"] + ["val"] * 15)


@pytest.fixture
def logits(monkeypatch):
    """The shape of every batch of logits, by what it was computed for."""
    shapes = {"training": [], "validation": [], "search": []}
    teacher_forced, step = LstmCaptioner.teacher_forced, LstmCaptioner.step

    def noting_teacher_forced(model, *arguments):
        result = teacher_forced(model, *arguments)
        shapes["training" if torch.is_grad_enabled() else "validation"].append(result.shape)
        return result

    def noting_step(model, *arguments):
        result, state = step(model, *arguments)
        shapes["search"].append(result.shape)
        return result, state

    monkeypatch.setattr(LstmCaptioner, "teacher_forced", noting_teacher_forced)
    monkeypatch.setattr(LstmCaptioner, "step", noting_step)
    return shapes


def test_the_batch_size_bounds_validation_and_search(store, tmp_path, device, logits):
    settings = SMALL | {"epochs": 1, "batch_videos": 2, "beam": 5, "cuda_graphs": False}
    train_captioner(store, tmp_path, features=["look"], settings=settings, device=device)
    rows = {use: max(shape[0] for shape in shapes) for use, shapes in logits.items()}
    assert rows["validation"] <= rows["training"]
    assert rows["search"] <= 4 * rows["training"]


def test_the_vocabulary_bounds_search_and_the_captions_stay_the_same(store, tmp_path, logits, monkeypatch):
    train_captioner(store, tmp_path, features=["look"], settings=SMALL | {"epochs": 1}, device="cpu")
    expected = evaluate_run(tmp_path, split="val", meteor=False, device="cpu").captions
    assert max(shape.numel() for shape in logits["search"]) > 200
    logits["search"].clear()
    monkeypatch.setattr("reelcache.train.predict._LOGITS_AT_ONCE", 200)
    assert evaluate_run(tmp_path, split="val", meteor=False, device="cpu").captions == expected
    assert max(shape.numel() for shape in logits["search"]) <= 200
