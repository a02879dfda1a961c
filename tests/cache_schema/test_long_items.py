"""A span of a long video costs its own rows, and those are checked."""

from dataclasses import replace

import numpy as np
import pytest
from store_samples import SUFFIX, both_formats, flip, recipe, segments, source

from reelcache import StoreDataset, compact_store, pack_stores
from reelcache.cache_schema.container.files import LocalFiles
from reelcache.cache_schema.examples import Example, read_example, read_examples
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.cache_schema.store import create_store

SECONDS = 36_000
SPANS = ((0.0, 3.0), (20_000.0, 20_010.0), (35_990.0, 36_001.0))
VALUES = np.random.default_rng(0).random((SECONDS, 32), np.float32)


def ten_hours(path, format="hdf5", arrays=None, type="vectors"):
    arrays = arrays or {"values": VALUES, "times": np.arange(float(SECONDS))}
    with (store := create_store(path, format=format)).writer() as writer:
        writer.declare("one", replace(recipe(), type=type))
        writer.add("one", "brief", {name: rows[:1] for name, rows in arrays.items()}, source(0))
        writer.add("one", "long", arrays, source(1))
        writer.annotate("long", Annotation(("a", "b", "c"), "train", spans=SPANS))
    return store


def assert_spans(dataset):
    for (start, end), sample in zip(SPANS, dataset, strict=True):
        assert np.array_equal(sample["features"]["one"]["values"], VALUES[int(start) : int(end)])
        assert sample["features"]["one"]["times"].tolist() == list(range(int(start), min(int(end), SECONDS)))


@both_formats
@pytest.mark.parametrize("packed", [False, True])
def test_a_span_reads_a_few_chunks(tmp_path, monkeypatch, format, packed):
    ten_hours(path := tmp_path / "store", format)
    if packed:
        pack_stores([path], path := tmp_path / f"packed{SUFFIX[format]}")
    dataset, plain, sizes = StoreDataset(path, split="train"), LocalFiles.read, []
    monkeypatch.setattr(LocalFiles, "read", lambda *given: (sizes.append(len(data := plain(*given))), data)[1])
    assert_spans(dataset)
    assert sum(sizes) < len(SPANS) * 3 * 64 * 1024 < VALUES.nbytes / 7


@both_formats
def test_damage_is_noticed_by_the_span_that_reads_it(tmp_path, format):
    ten_hours(tmp_path, format)
    flip(segments(tmp_path)[0], VALUES[20_005])
    dataset = StoreDataset(tmp_path, split="train")
    assert np.array_equal(dataset[0]["features"]["one"]["values"], VALUES[:3])
    with pytest.raises(DamageError, match="Item 'long' of 'one' is damaged"):
        dataset[1]


def test_spans_outlast_a_compaction(tmp_path):
    ten_hours(tmp_path)
    dataset = StoreDataset(ten_hours(tmp_path), split="train")
    compact_store(tmp_path)
    assert_spans(dataset)


def graphs():
    def frame(size):
        return FrameGraph(
            boxes=np.full((size, 4), 1 / size),
            labels=np.arange(size),
            scores=np.ones(size),
            triplets=np.array([[size - 1, size, 0]]),
            triplet_scores=np.array([1 / size]),
        )

    return join_frames(np.arange(600) * 60.0, [frame(40 + number % 7) for number in range(600)])


@pytest.mark.parametrize("type", ["vectors", "maps", "scene_graph"])
def test_a_span_read_in_part_equals_one_cut_from_the_whole(tmp_path, type):
    shuffled = {"values": VALUES, "times": np.random.default_rng(0).permutation(SECONDS).astype(float)}
    maps = {"values": VALUES.reshape(-1, 72, 8, 8), "times": np.arange(250) * 144.0}
    arrays = graphs() if type == "scene_graph" else maps if type == "maps" else shuffled
    feature, examples = ten_hours(tmp_path, arrays=arrays, type=type)["one"], [Example("long", one) for one in SPANS]
    assert feature.long_fields("long")
    for example, expected in read_examples(feature, examples):
        found = read_example(feature, example)
        assert {key: rows.tolist() for key, rows in found.items()} == {
            key: rows.tolist() for key, rows in expected.items()
        }
