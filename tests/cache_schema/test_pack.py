import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import zarr
from store_samples import (
    ANNOTATIONS,
    SUFFIX,
    add,
    assert_filled,
    assert_same,
    both_formats,
    fill,
    flip,
    item,
    recipe,
    segments,
    source,
)

from reelcache.cache_schema.container import items, zarr_v3
from reelcache.cache_schema.maintenance.pack import pack_stores
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError, UsageError


@both_formats
@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_packing_keeps_everything_in_any_pair_of_formats(tmp_path, format, suffix):
    fill(tmp_path / "s", format)
    out = tmp_path / f"new/p{suffix}"
    assert pack_stores([tmp_path / "s"], out).items == {"maps": 4, "r18": 4}
    pack_stores([out, tmp_path / "s"], tmp_path / "both.h5")
    pack_stores([tmp_path / "both.h5"], out)
    assert_filled(open_store(out))
    assert list(out.parent.iterdir()) == [out]
    assert not any(os.fsencode(tmp_path) in file.read_bytes() for file in [out, *out.rglob("*")] if file.is_file())


def test_features_and_splits_are_filtered(tmp_path):
    fill(tmp_path / "s", "hdf5")
    pack_stores([tmp_path / "s"], tmp_path / "p.h5", features=["r18"], splits=["test"])
    packed = open_store(tmp_path / "p.h5")
    assert (packed.features, list(packed["r18"].records)) == (["r18"], ["video2"])
    assert packed.annotations() == {"video2": ANNOTATIONS["video2"]}
    for options, message in [({"splits": ["tset"]}, "Did you mean 'test'"), ({"features": ["map"]}, "mean 'maps'")]:
        with pytest.raises(ReelcacheError, match=message):
            pack_stores([tmp_path / "s"], tmp_path / "p.h5", **options)


@both_formats
def test_features_without_values_are_packed(tmp_path, format):
    with create_store(tmp_path / "s").writer() as writer:
        writer.declare("empty", recipe())
        writer.declare("failed", recipe())
        writer.fail("failed", "a", source(0), "bad")
    out = tmp_path / f"p{SUFFIX[format]}"
    assert pack_stores([tmp_path / "s"], out).items == {"empty": 0, "failed": 0}
    assert open_store(out)["failed"].records["a"].reason == "bad"


def test_the_later_store_wins_unless_it_failed_on_the_same_file(tmp_path):
    add(create_store(tmp_path / "a"), "r18", [0, 1, 2])
    with create_store(tmp_path / "b").writer() as writer:
        writer.declare("r18", recipe())
        writer.fail("r18", "video0", source(0), "timed out")
        writer.fail("r18", "video1", source(7), "the new file is broken")
    add(open_store(tmp_path / "b"), "r18", [8], ["video2"])
    pack_stores([tmp_path / "a", tmp_path / "b"], tmp_path / "p.h5", last_wins=True)
    packed = open_store(tmp_path / "p.h5")["r18"]
    assert packed.ids == ["video0", "video2"]
    assert_same(packed["video2"], item("r18", 8))


def test_refusals_leave_no_output_and_replace_nothing(tmp_path):
    fill(tmp_path / "a", "hdf5")
    with create_store(tmp_path / "b.zarr").writer() as writer:
        writer.declare("r18", recipe(fps=2))
    (tmp_path / "mine.h5").write_text("mine")
    with pytest.raises(ReelcacheError, match=r"settings.fps: \(not set\) -> 2"):
        pack_stores([tmp_path / "a", tmp_path / "b.zarr"], tmp_path / "p.h5")
    for name in ("mine.h5", "b.zarr"):
        with pytest.raises(ReelcacheError, match="is not a packed store"):
            pack_stores([tmp_path / "a"], tmp_path / name)
    with pytest.raises(UsageError, match=r"\.h5 or \.zarr"):
        pack_stores([tmp_path / "a"], tmp_path / "p.zip")
    flip(segments(tmp_path / "a")[1], item("r18", 1)["values"])
    with pytest.raises(DamageError, match="Nothing was packed"):
        pack_stores([tmp_path / "a"], tmp_path / "p.h5")
    assert sorted(os.listdir(tmp_path)) == ["a", "b.zarr", "mine.h5"]


def test_many_shards_are_written_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "_BATCH_BYTES", 500_000)
    monkeypatch.setattr(zarr_v3, "_SHARD_BYTES", 3_000_000)
    values = np.random.default_rng(0).random((100, 25, 2000), np.float32)
    with create_store(tmp_path / "s").writer() as writer:
        writer.declare("x", recipe())
        for number, rows in enumerate(values):
            writer.add("x", str(number), {"values": rows}, source(number))
    tracemalloc.start()
    pack_stores([tmp_path / "s"], tmp_path / "p.zarr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4 and len(list(tmp_path.glob("p.zarr/x/values/c.*"))) == 7
    assert np.array_equal(zarr.open_array(tmp_path / "p.zarr/x/values", mode="r")[:], values.reshape(-1, 2000))
    read = open_store(tmp_path / "p.zarr")["x"].read_many(map(str, range(0, 100, 2)))
    assert np.array_equal([arrays["values"] for _, arrays in read], values[::2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["h5py", "zarr", "xarray"])
def test_the_manuals_snippets_read_a_packed_store(tmp_path, monkeypatch, library):
    monkeypatch.chdir(tmp_path)
    add(fill("s", "hdf5"), "r18", [5], ["video7010"])
    for out in ("features.h5", "features.zarr"):
        pack_stores(["s"], out)
    manual = (Path(__file__).parents[2] / "docs" / "reading-stores.md").read_text()
    (snippet,) = re.findall(rf"```python\n(import {library}\b.*?)```", manual, re.DOTALL)
    for name in ("r18", "maps"):
        id, number = ("video7010", 5) if name == "r18" else ("video2", 2)
        found = {}
        exec(snippet.replace("r18", name).replace("video7010", id), found)
        np.testing.assert_array_equal(np.asarray(found["values"]), item(name, number)["values"], strict=True)
        if library == "h5py":
            assert found["captions"] == {id: list(note.captions) for id, note in ANNOTATIONS.items()}
        if library == "xarray":
            assert found["from_hdf5"]["values"].shape == found["feature"]["values"].shape
