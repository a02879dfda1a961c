import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from timed_store import SPANS, make_timed_store
from toy_store import SMALL

import reelcache
from reelcache import ReelcacheError
from reelcache.cache_schema.examples import Example
from reelcache.train.data.corpus import training_corpora
from reelcache.train.data.maps import MapTable


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_timed_store(tmp_path_factory.mktemp("timed") / "store")


def reannotate(store, item, **changes):
    opened = reelcache.open_store(store)
    note = replace(opened.annotations()[item], **changes)
    with opened.writer() as writer:
        writer.annotate(item, note)


@pytest.mark.parametrize(
    ("model", "features", "more"),
    [("lstm", ["look"], {}), ("lstm", ["maps"], {"attention": True}), ("cmg", ["look"], {"concepts": "off"})],
)
def test_each_span_of_a_held_out_video_gets_its_own_caption(store, tmp_path, seed, caplog, model, features, more):
    settings = SMALL | more | {"epochs": 6, "seed": seed, "batch_videos": 4}
    reelcache.train_captioner(store, tmp_path, model=model, features=features, settings=settings)
    result, notes = reelcache.evaluate_run(tmp_path, meteor=False), reelcache.open_store(store).annotations()
    assert result.captions == {
        f"{video}@{start:g}-{end:g}": caption
        for video in ("v1", "v9")
        for (start, end), caption in zip(SPANS, notes[video].captions, strict=True)
    }
    assert (result.scores.items, result.split_items, result.scores.warnings) == (8, 8, [])
    assert result.scores.corpus["Bleu_4"] == pytest.approx(1) and "coarse" not in caplog.text


def test_splits_go_by_video(store):
    train, val = training_corpora(reelcache.open_store(store), ["look"])
    assert val.items == ["v0"] * 4 + ["v8"] * 4 and len(train.ids) == 48 and not {*train.items} & {"v0", "v1"}


@pytest.mark.parametrize("resident", [True, False])
def test_maps_are_those_within_each_span(store, device, resident):
    feature = reelcache.open_store(store)["maps"]
    ids = [Example("v2", (5, 8)), Example("gone", (0, 1)), Example("v1", (1, 2)), Example("v2", (0, 2))]
    table = MapTable(feature, ids, torch.device(device), resident=resident)
    maps, counts = (tensor.cpu().numpy() for tensor in next(table.batches([np.arange(4)])))
    first, second = feature["v1"]["values"], feature["v2"]["values"]
    assert counts.tolist() == [3, 0, 1, 2]
    assert np.array_equal(maps, [second[5:], 0 * first[:3], first[[1, 1, 1]], second[[0, 1, 0]]])


def test_features_that_cannot_tell_spans_apart_are_named_in_training_and_with_the_scores(store, tmp_path, caplog):
    reelcache.train_captioner(store, tmp_path, settings=SMALL | {"epochs": 1})
    for said in (caplog.text, " ".join(reelcache.evaluate_run(tmp_path, meteor=False).scores.warnings)):
        assert "'mean' is too coarse" in said and "'bare' has no times" in said and "'look'" not in said


def test_other_spans_of_a_learnt_video_are_not_held_out_and_moved_spans_outdate_scores_and_runs(tmp_path):
    store, run = make_timed_store(tmp_path / "store"), tmp_path / "run"
    asked = {"features": ["look"], "settings": SMALL | {"epochs": 1}}
    reelcache.train_captioner(store, run, **asked)
    reelcache.evaluate_run(run, meteor=False)
    assert len(json.loads((run / "items.json").read_text())["train"]) == 12
    later = tuple((start + 0.5, end) for start, end in SPANS)
    reannotate(store, "v1", spans=later)
    with pytest.raises(ReelcacheError, match="out of date"):
        reelcache.compare_captions(run, run, meteor=False)
    reannotate(store, "v2", spans=later)
    with pytest.raises(ReelcacheError, match="captions, splits or starting run changed"):
        reelcache.train_captioner(store, run, **asked)
    reannotate(store, "v2", split="test")
    (warning,) = reelcache.evaluate_run(run, meteor=False).scores.warnings
    assert "trained on 1 of these 3 items ('v2')" in warning


def test_concepts_are_not_learnt_from_spans(store, tmp_path):
    with pytest.raises(ReelcacheError, match="has timed ones"):
        reelcache.train_concepts(store, tmp_path / "concepts")
    assert not (tmp_path / "concepts").exists()
