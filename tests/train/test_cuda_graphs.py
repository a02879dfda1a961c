"""Replayed graphs against eager steps, and the mistakes that the pretend GPU must notice."""

import logging

import pytest
import torch
from pretend_gpu import pretend_gpu
from toy_store import ANIMALS, SMALL, make_toy_store

from reelcache import evaluate_run, extract_features, open_store, train_captioner, train_concepts
from reelcache.cache_schema.examples import whole_items
from reelcache.train import captioning_task
from reelcache.train.data import maps
from reelcache.train.loop.checkpoint import load_tensors
from reelcache.train.loop.stepper import Stepper

SETTINGS = SMALL | {"epochs": 2, "batch_videos": 6, "schedule": "cosine"}
pretend_only = pytest.mark.skipif(torch.cuda.is_available(), reason="only the pretend GPU is exact to the last bit")


def weights_gap(first, second):
    first, second = (load_tensors(run / "checkpoint.safetensors")[0]["model"] for run in (first, second))
    return max(float((first[key].double() - second[key].double()).abs().max()) for key in first if first[key].numel())


@pytest.fixture
def replayed_and_eager(tmp_path, monkeypatch, caplog):
    """Runs ``train(out)`` twice on the same padded batches, with dropout on, and gives the two folders."""

    def run(train):
        with pretend_gpu() as counts:
            train(tmp_path / "replayed")
            assert counts["replays"] > counts["captures"] > 0, caplog.text
            assert "cannot be captured" not in caplog.text
            monkeypatch.setattr(Stepper, "__call__", Stepper._step)
            train(tmp_path / "eager")
        return tmp_path / "replayed", tmp_path / "eager"

    return run


def trainer(store, model="lstm", features=(), init=None, **settings):
    options = {"model": model, "features": features, "init": init, "settings": SETTINGS | settings}
    return lambda out, device="cuda", **more: train_captioner(store, out, device=device, **options, **more)


@pretend_only
@pytest.mark.parametrize(
    ("model", "features", "settings"),
    [
        ("lstm", [], {}),
        ("lstm", ["maps"], {"attention": True, "label_smoothing": 0.1}),
        ("rescap", ["look"], {}),
        ("cmg", [], {"objective": "weighted-xe"}),
        ("cmg", [], {"objective": "self-critical", "baseline": "mean", "bleu_weight": 1}),
        ("rescap", ["look"], {"objective": "self-critical"}),
        ("transformer", ["joint", "maps"], {"word_prior": True, "retrieve": 3, "layers": 1}),
        ("transformer", ["joint"], {"word_prior": True, "retrieve": 3, "objective": "self-critical"}),
    ],
)
def test_replayed_steps_give_the_very_weights_of_eager_ones(
    request, tmp_path, replayed_and_eager, model, features, settings
):
    toy_store, init = request.getfixturevalue("toy_joint_store" if "joint" in features else "toy_store"), None
    if settings.get("objective") == "self-critical":
        init = trainer(toy_store, model, features, **settings | {"objective": "xe"})(tmp_path / "start", "cpu").run
    assert weights_gap(*replayed_and_eager(trainer(toy_store, model, features, init, **settings))) == 0


@pretend_only
def test_so_do_the_concept_stages_and_their_localizer_runs_on_the_gpu(tmp_path, replayed_and_eager):
    store, classes = make_toy_store(tmp_path / "store", items=30), tmp_path / "classes.txt"
    classes.write_text("\n".join(ANIMALS))
    settings = {"hidden": 16, "attention_epochs": 2, "localizer_epochs": 2, "localizer_width": 8, "coverage": 0.1}
    settings["mask_source"] = "attention"
    runs = replayed_and_eager(lambda out: train_concepts(store, out, classes=classes, settings=settings, device="cuda"))
    assert [weights_gap(*(run / stage for run in runs)) for stage in ("attention", "localizer")] == [0, 0]
    with pretend_gpu():
        extract_features([], store, f"on_gpu=concepts,weights={runs[0]}", device="cuda")
    extract_features([], store, f"on_cpu=concepts,weights={runs[0]}", device="cpu")
    masks = [open_store(store)[name]["v1"]["masks"] for name in ("on_gpu", "on_cpu")]
    torch.testing.assert_close(*masks, atol=1, rtol=0)


@pytest.mark.gpu
def test_a_gpu_gives_the_captions_of_a_cpu(toy_store, tmp_path):
    trainer(toy_store, "cmg", epochs=4)(tmp_path, "cpu")
    on_gpu, on_cpu = (evaluate_run(tmp_path, meteor=False, device=device).captions for device in ("cuda", "cpu"))
    assert on_gpu == on_cpu


def plant(monkeypatch, mistake):
    real = captioning_task.cross_entropy

    def objective(model, batch, **options):
        loss, figure = real(model, batch, **options)
        return mistake(loss, batch), figure

    monkeypatch.setattr(captioning_task, "cross_entropy", objective)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "mistake",
    [
        lambda loss, batch: loss + 0 * loss.item(),
        lambda loss, batch: loss + 0 * batch["weights"][batch["weights"] > 0].sum(),
        lambda loss, batch: loss * torch.tensor([1.0], device=loss.device)[0],
    ],
    ids=["item", "boolean mask", "copy from the host"],
)
def test_a_step_that_cannot_be_captured_is_named_and_goes_on_eagerly(toy_store, tmp_path, monkeypatch, caplog, mistake):
    with caplog.at_level(logging.WARNING), monkeypatch.context() as patched:
        plant(patched, mistake)
        trainer(toy_store)(tmp_path / "planted")
    assert caplog.text.count("cannot be captured") == 1
    monkeypatch.setattr(Stepper, "__call__", Stepper._step)
    trainer(toy_store)(tmp_path / "eager")
    assert weights_gap(tmp_path / "planted", tmp_path / "eager") < 1e-3


@pytest.mark.gpu
def test_a_tensor_that_is_left_on_the_host_is_noticed(toy_store, tmp_path, monkeypatch):
    plant(monkeypatch, lambda loss, batch: loss + 0 * (batch["owners"] + torch.arange(len(batch["owners"]))).sum())
    with pytest.raises(RuntimeError, match="same device"):
        trainer(toy_store)(tmp_path)


@pretend_only
def test_a_number_that_is_baked_into_a_graph_is_noticed(toy_store, monkeypatch, replayed_and_eager):
    steps = []
    plant(monkeypatch, lambda loss, batch: loss * (-1) ** len(steps))

    def train(out):
        steps.clear()
        trainer(toy_store)(out, progress=lambda *_: steps.append(1))

    assert weights_gap(*replayed_and_eager(train)) > 0.01


def test_training_works_whichever_precision_the_caller_chose(toy_store, tmp_path, callers_precision, device):
    assert trainer(toy_store, epochs=1)(tmp_path, device).epochs == 1


@pytest.mark.gpu
def test_maps_that_do_not_fit_the_gpu_are_read_from_the_store_once(toy_store, monkeypatch):
    feature, read = open_store(toy_store)["maps"], []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 0))
    table = maps.MapTable(feature, whole_items(feature.ids), torch.device("cuda"))
    monkeypatch.setattr(feature, "read", lambda *arguments, real=feature.read: read.append(1) or real(*arguments))
    first, second = (list(table.batches(torch.arange(40).view(5, 8).numpy())) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(read) == 40
