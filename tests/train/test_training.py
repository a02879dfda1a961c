import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_store import SMALL, animal_of, hidden_animal, make_map_store, make_toy_store, provenance

from reelcache.cache_schema.examples import whole_items
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.train.data.maps import MapTable
from reelcache.train.evaluate import evaluate_run
from reelcache.train.loop.checkpoint import load_tensors
from reelcache.workflows.training import train_captioner


def train(store, out, device="cpu", model="lstm", features=(), init=None, progress=lambda *_: None, **settings):
    return train_captioner(
        store,
        out,
        model=model,
        features=features,
        init=init,
        settings=SMALL | settings,
        device=device,
        progress=progress,
    )


def history(run, key="loss"):
    return [json.loads(line)[key] for line in (run / "metrics.jsonl").read_text().splitlines()]


def accuracy(run, device="cpu", **options):
    captions = evaluate_run(run, meteor=False, device=device, **options).captions
    return np.mean([animal_of(item_id) in caption.split() for item_id, caption in captions.items()])


@pytest.fixture(scope="module")
def trained(toy_store, tmp_path_factory):
    return train(toy_store, tmp_path_factory.mktemp("run"), epochs=6).run


@pytest.mark.parametrize(
    ("model", "features", "settings"),
    [
        ("lstm", [], {}),
        ("rescap", ["look"], {}),
        ("cmg", ["look"], {"objective": "weighted-xe", "batch_videos": 4, "learning_rate": 0.005}),
    ],
)
def test_a_model_learns_to_name_held_out_items(toy_store, tmp_path, real_device, seed, model, features, settings):
    # On the shared store's few items, cmg may learn the noise in the graphs by heart.
    store = make_toy_store(tmp_path / "store", 120) if model == "cmg" else toy_store
    train(store, tmp_path / "run", real_device, model, features, **{"epochs": 14, "seed": seed} | settings)
    assert accuracy(tmp_path / "run", real_device) == 1


def test_attention_finds_what_the_mean_of_a_map_hides(tmp_path, real_device, seed):
    store = make_map_store(tmp_path / "store", hidden_animal, 600)
    options = {"schedule": "cosine", "label_smoothing": 0.1, "epochs": 12, "patience": 12, "batch_videos": 25}
    train(store, tmp_path / "run", real_device, attention=True, seed=seed, **options)
    assert evaluate_run(tmp_path / "run", meteor=False, device=real_device).scores.corpus["Bleu_1"] > 0.999


@pytest.mark.parametrize(
    "row",
    [
        {"frame_graph": False, "video_graph": False, "neighbours": 20},
        {"frame_graph": False, "video_graph": False, "concepts": "attention-lstm"},
        {"frame_graph": False, "video_graph": False, "concept_parts": "semantic"},
        {"frame_graph": False, "video_graph": False, "concept_parts": "visual"},
        {"concepts": "off", "video_graph": False},
        {"concepts": "off", "frame_graph": False, "predicates": False},
    ],
    ids=str,
)
def test_rows_of_table_iii_train_with_only_their_own_inputs(toy_store, tmp_path, device, row):
    train(toy_store, tmp_path, device, "cmg", epochs=2, **row)
    names = [entry["name"] for entry in json.loads((tmp_path / "run.json").read_text())["inputs"]]
    assert names == ["look", "sound", "graphs" if row.get("concepts") == "off" else "found"]
    assert history(tmp_path)[1] < history(tmp_path)[0]


@pytest.mark.parametrize(("model", "baseline"), [("lstm", "greedy"), ("cmg", "mean")])
def test_self_critical_training_raises_the_reward(toy_store, tmp_path, real_device, model, baseline):
    train(toy_store, tmp_path / "xe", real_device, model, epochs=2)
    # With one video and five samples a step, the gradient's noise outweighs it at a rate that a short test needs.
    options = {"objective": "self-critical", "baseline": baseline, "batch_videos": 8, "samples": 16}
    options |= {"learning_rate": 0.002, "epochs": 12}
    train(toy_store, tmp_path / "rl", real_device, model, init=tmp_path / "xe", **options)
    rewards = history(tmp_path / "rl", "reward")
    assert rewards[-1] > 1.15 * rewards[0]


@pytest.mark.gpu(real=True)
def test_cuda_graphs_give_the_losses_of_eager_steps(toy_store, tmp_path):
    options = {"dropout": 0, "graph_dropout": 0, "frame_graph": False, "learning_rate": 0.002, "schedule": "cosine"}
    for name, device, graphs in (("graphs", "cuda", True), ("eager", "cuda", False), ("cpu", "cpu", False)):
        train(toy_store, tmp_path / name, device, "cmg", cuda_graphs=graphs, **options)
    assert history(tmp_path / "graphs") == pytest.approx(history(tmp_path / "eager"), rel=5e-3)
    assert history(tmp_path / "graphs") == pytest.approx(history(tmp_path / "cpu"), rel=5e-3)


def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(toy_store, tmp_path, device):
    def interrupt(task, done, total):
        if task.endswith("epoch 3") and done == 2:
            raise KeyboardInterrupt

    options = {"epochs": 4, "average_epochs": 1}
    with pytest.raises(KeyboardInterrupt):
        train(toy_store, tmp_path / "broken", device, progress=interrupt, **options)
    tasks = set()
    train(toy_store, tmp_path / "broken", device, progress=lambda task, *_: tasks.add(task), **options)
    train(toy_store, tmp_path / "whole", device, **options)
    assert "lstm epoch 1" not in tasks
    weights = [load_tensors(tmp_path / name / "model.safetensors")[0] for name in ("broken", "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=0 if device == "cpu" else 0.02)


def test_another_seed_gives_another_run_and_the_callers_seed_survives(toy_store, trained, tmp_path):
    before = torch.get_rng_state()
    train(toy_store, tmp_path, seed=1, epochs=1)
    assert history(tmp_path)[0] != history(trained)[0]
    assert torch.equal(torch.get_rng_state(), before)


def test_the_kept_epoch_has_the_best_validation_cider_and_training_stops_early(toy_store, tmp_path):
    summary = train(toy_store, tmp_path, epochs=200, patience=2, batch_videos=1)
    assert summary.epochs < 30
    assert summary.best["val_CIDEr"] == max(history(tmp_path, "val_CIDEr"))
    assert (
        evaluate_run(tmp_path, split="val", meteor=False, device="cpu").scores.corpus["CIDEr"]
        == summary.best["val_CIDEr"]
    )


def test_with_one_validation_item_the_loss_chooses_the_epoch(tmp_path):
    store = make_toy_store(tmp_path / "store", items=20, splits=["train"] * 18 + ["val", "test"])
    summary = train(store, tmp_path / "run")
    assert summary.best["val_loss"] == min(history(tmp_path / "run", "val_loss"))
    assert summary.best["epoch"] > 1


def test_vocabulary_is_the_training_splits_in_any_script_and_scores_state_their_coverage(tmp_path):
    store = make_toy_store(tmp_path / "store")
    with open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(("बिल्ली चलती है", "кошка идёт"), "train"))
        writer.annotate("v3", Annotation(("a zebra",), "val"))
        writer.annotate("never extracted", Annotation(("a cat",), "test"))
        writer.annotate("nor this", Annotation(("a unicorn",), "train"))
    train(store, tmp_path / "run", epochs=1)
    words = set(json.loads((tmp_path / "run" / "vocabulary.json").read_bytes()))
    assert words & {"बिल्ली", "идёт", "zebra", "unicorn"} == {"बिल्ली", "идёт"}
    scores = evaluate_run(tmp_path / "run", meteor=False, device="cpu").scores.to_json()
    assert (scores["items"], scores["split_items"]) == (8, 9)


def test_a_split_without_references_gets_coco_results(toy_store, trained, tmp_path):
    store = shutil.copytree(toy_store, tmp_path / "store")
    with open_store(store).writer() as writer:
        writer.annotate("v4", Annotation(split="challenge", source_id=44))
    result = evaluate_run(trained, store=store, split="challenge", out=tmp_path / "out", device="cpu")
    assert result.scores is None
    assert json.loads(result.predictions.read_text()) == [{"image_id": 44, "caption": result.captions["v4"]}]


def test_a_store_with_another_fingerprint_is_refused(toy_store, trained, tmp_path):
    store = open_store(shutil.copytree(toy_store, tmp_path / "store"))
    with store.writer() as writer:
        writer.remove_feature("look")
        writer.declare("look", replace(provenance("look", "vectors"), settings={"fps": 9}))
    with pytest.raises(ReelcacheError, match=r"another fingerprint.*fps"):
        evaluate_run(trained, store=store.location)


def test_features_of_two_versions_of_a_file_are_refused(toy_store, tmp_path):
    store = open_store(shutil.copytree(toy_store, tmp_path / "store"))
    with store.writer() as writer:
        writer.declare("look", store["look"].provenance)
        writer.add("look", "v1", store["look"]["v1"], Source(hash="edited"))
    with pytest.raises(ReelcacheError, match="'v1' changed between the extraction of look and sound"):
        train(store.location, tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hiden": 8}, "Did you mean 'hidden'"),
        ({"epochs": "many"}, "epochs=many is not valid"),
        ({"dropout": 2}, "dropout=2.0 must be from 0"),
        ({"model": "lsmt"}, "Did you mean 'lstm'"),
        ({"objective": "self-critical"}, "--init RUN"),
    ],
)
def test_bad_settings_are_usage_errors(toy_store, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        train(toy_store, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_ambiguous_features_are_asked_about_and_a_run_is_never_overwritten(toy_store, trained, tmp_path):
    with pytest.raises(ReelcacheError, match="look, sound could each be"):
        train(toy_store, tmp_path, model="rescap")
    with pytest.raises(ReelcacheError, match="holds another run: seed was 0, now 5"):
        train(toy_store, trained, seed=5)


OWN_MODELS = """
from dataclasses import dataclass
from torch import nn
import reelcache

class Encoder(nn.Module):
    @dataclass(frozen=True, kw_only=True)
    class Settings(reelcache.TrainSettings):
        size: int = 4
        sides: tuple[int, int] = (1, 2)

    def __init__(self, inputs, settings):
        super().__init__()
        self.width, self.layer = settings.size, nn.Linear(inputs[0].width, settings.size)

    def forward(self, videos):
        return self.layer(videos["look"]["vector"])

class Gru(reelcache.Captioner):
    def __init__(self, inputs, settings, words):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(words, 12), nn.GRUCell(12, 32), nn.Linear(32, words)

    def encode(self, videos):
        return {"video": videos["look"]["vector"]}

    def step(self, context, state, words):
        hidden = self.cell(self.embed(words) + context["video"], state and state[0])
        return self.out(hidden), (hidden,)
"""


@pytest.mark.parametrize(("name", "settings"), [("Encoder", {"size": "9"}), ("Gru", {})])
def test_a_researchers_own_class_gets_training_search_and_scores(toy_store, tmp_path, monkeypatch, name, settings):
    (tmp_path / "own_models.py").write_text(OWN_MODELS)
    monkeypatch.syspath_prepend(tmp_path)
    options = {"model": f"own_models:{name}", "features": ["look"], **settings}
    train(toy_store, tmp_path / "xe", epochs=11, **options)
    train(toy_store, tmp_path / "xe", epochs=12, **options)
    train(
        toy_store,
        tmp_path / "rl",
        init=tmp_path / "xe",
        objective="self-critical",
        epochs=1,
        learning_rate=1e-4,
        **options,
    )
    assert accuracy(tmp_path / "rl") == 1


def test_streamed_maps_equal_resident_ones_and_the_store(toy_store, device):
    feature, rows = open_store(toy_store)["maps"], [np.array([5, 1, 9]), *np.arange(12).reshape(6, 2)]
    tables = [
        MapTable(feature, whole_items(feature.ids), torch.device(device), resident=choice) for choice in (True, False)
    ]
    for batch, resident, streamed in zip(rows, *(table.batches(rows) for table in tables), strict=True):
        torch.testing.assert_close(resident, streamed, rtol=0, atol=0)
        for row, maps, count in zip(batch, *streamed, strict=True):
            np.testing.assert_array_equal(maps[:count].cpu(), feature[feature.ids[row]]["values"])
