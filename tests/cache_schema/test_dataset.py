import pickle
from dataclasses import replace

import numpy as np
import pytest
from store_samples import add, add_items, fill, item, recipe, source
from torch.utils.data import DataLoader

from reelcache.cache_schema.annotate import annotate
from reelcache.cache_schema.dataset import StoreDataset, collate
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.cache_schema.store import create_store
from reelcache.errors import ReelcacheError


@pytest.mark.parametrize(("format", "start"), [("hdf5", "fork"), ("zarr", "fork"), ("hdf5", "spawn")])
def test_workers_give_padded_batches_after_the_parent_has_read(tmp_path, format, start):
    dataset = StoreDataset(fill(tmp_path, format), split="train")
    assert dataset[0]["category"] == "pets"
    (batch,) = DataLoader(dataset, batch_size=2, collate_fn=collate, num_workers=1, multiprocessing_context=start)
    assert (batch["id"], batch["captions"][1]) == (["video0", "video1"], ["a cat"])
    for name in ("r18", "maps"):
        values = batch["features"][name]["values"].numpy()
        assert batch["lengths"][name]["values"].tolist() == [1, 2] and not values[0, 1].any()
        assert np.array_equal(values[0, :1], item(name, 0)["values"])
        assert np.array_equal(values[1], item(name, 1)["values"])


def test_absent_features_have_no_rows_and_failed_items_are_counted_out(tmp_path, caplog):
    add(fill(tmp_path, "hdf5"), "maps", [4, 5], ["silent", "broken"])
    dataset = StoreDataset(tmp_path)
    assert "broken" not in dataset.ids and "1 of 6 items" in caplog.text
    assert collate([dataset[dataset.ids.index("silent")]])["features"]["r18"]["values"].shape == (1, 0, 6)
    with pytest.raises(ReelcacheError, match="Did you mean 'train'"):
        StoreDataset(tmp_path, split="trian")


def test_features_of_different_rates_share_one_grid(tmp_path):
    times = {"fast": np.arange(13) / 5, "slow": np.array([0.7, 2.0]), "once": np.zeros(1)}
    with create_store(tmp_path).writer() as writer:
        for name, at in times.items():
            writer.declare(name, recipe())
            writer.add(
                name, "a", {"values": np.arange(1, len(at) + 1, dtype=np.float32)[:, None], "times": at}, source(0)
            )
    features = StoreDataset(tmp_path, fps=2)[0]["features"]
    assert {name: item["values"][:, 0].tolist() for name, item in features.items()} == {
        "fast": [2, 4.5, 7, 9.5, 12],
        "slow": [1, 1, 1, 1, 2],
        "once": [1] * 5,
    }
    assert all(item["times"].tolist() == [0, 0.5, 1, 1.5, 2] for item in features.values())


def timed(path, arrays, spans, type="vectors"):
    with create_store(path).writer() as writer:
        writer.declare("one", replace(recipe(), type=type))
        writer.add("one", "a", arrays, source(0))
        writer.annotate("a", Annotation(tuple(map(str, range(len(spans)))), category="pets", spans=spans))
    return path


def test_a_span_sees_the_rows_within_it_or_else_the_nearest(tmp_path, caplog):
    spans = ((1, 3), (3.7, 3.8), None, (3.2, 3.3), (1, 3), (50, 60), (0, 1))
    timed(tmp_path, {"values": np.arange(6, dtype="f4")[:, None], "times": np.arange(6) - 1e-12}, spans)
    samples = list(pickle.loads(pickle.dumps(StoreDataset(tmp_path))))
    assert [(one["id"], one["captions"], one["features"]["one"]["values"][:, 0].tolist()) for one in samples] == [
        ("a", ["2"], [0, 1, 2, 3, 4, 5]),
        ("a@0-1", ["6"], [0]),
        ("a@1-3", ["0", "4"], [1, 2]),
        ("a@3.2-3.3", ["3"], [3]),
        ("a@3.7-3.8", ["1"], [4]),
        ("a@50-60", ["5"], [5]),
    ]
    batch = collate(samples[:2])
    assert (batch["item"], batch["span"], batch["category"]) == (["a", "a"], [None, (0, 1)], ["pets", "pets"])
    assert "'one' is too coarse for the spans: 3 of 5" in caplog.text


def test_the_grid_of_a_span_begins_at_its_start(tmp_path):
    timed(tmp_path, {"values": np.arange(9, dtype="f4")[:, None], "times": np.arange(9.0)}, ((3, 7), (20, 24)))
    found = [sample["features"]["one"] for sample in StoreDataset(tmp_path, fps=0.5)]
    assert [(one["times"].tolist(), one["values"][:, 0].tolist()) for one in found] == [
        ([3, 5], [3.5, 5.5]),
        ([20], [8]),
    ]


def test_a_span_has_the_graphs_of_its_own_frames(tmp_path):
    graphs = [
        FrameGraph(
            boxes=np.full((size, 4), 1 / size),
            labels=np.arange(size) + size,
            scores=np.ones(size),
            triplets=np.array([[size - 1, size, 0]]),
            triplet_scores=np.array([1 / size]),
        )
        for size in (2, 3, 4, 5)
    ]
    timed(tmp_path, join_frames(np.arange(4), graphs), ((1, 3),), "scene_graph")
    found, expected = StoreDataset(tmp_path)[0]["features"]["one"], join_frames(np.array([1, 2]), graphs[1:3])
    assert {key: rows.tolist() for key, rows in found.items()} == {key: rows.tolist() for key, rows in expected.items()}


def test_a_span_has_the_concepts_of_its_own_frames(tmp_path):
    arrays = {"times": [0.0, 1, 2], "masks": [10, 11, 12], "frames": [0, 2, 2], "classes": [7, 8, 9]}
    timed(tmp_path, {key: np.array(rows) for key, rows in arrays.items()}, ((1, 3),), "concepts")
    found = {key: rows.tolist() for key, rows in StoreDataset(tmp_path)[0]["features"]["one"].items()}
    assert found == {"times": [1, 2], "masks": [11, 12], "frames": [1, 1], "classes": [8, 9]}


def test_values_without_a_time_each_are_refused_for_spans(tmp_path):
    timed(tmp_path, {"values": np.ones((2, 1), "f4"), "times": np.arange(6.0)}, ((1, 3),))
    with pytest.raises(ReelcacheError, match="lacks a time for each row"):
        StoreDataset(tmp_path)[0]


def test_labels_without_captions_reach_the_samples_though_they_came_first_and_lack_the_subfolder(tmp_path):
    (tmp_path / "labels.csv").write_text("id,category,split\na,cats,train\nb,dogs,test\n")
    annotate(tmp_path / "store", [tmp_path / "labels.csv"])
    add_items(create_store(tmp_path / "store"), dict.fromkeys(["cats/a", "dogs/b"], source(0)))
    (sample,) = StoreDataset(tmp_path / "store", split="test")
    assert (sample["id"], sample["category"], sample["captions"]) == ("dogs/b", "dogs", [])


def test_a_trial_feature_does_not_shrink_the_data_set_unasked(tmp_path):
    store = add(add(create_store(tmp_path), "r18", range(10)), "trial", [0, 1])
    with pytest.raises(ReelcacheError, match="r18 has 10, trial has 2"):
        StoreDataset(store)
    assert len(StoreDataset(store, ["r18", "trial"])) == 2
