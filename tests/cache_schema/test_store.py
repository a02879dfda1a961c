import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_samples import add, assert_filled, assert_same, both_formats, fill, item, recipe, segments, source

from reelcache.cache_schema import writer as writer_module
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError, UsageError

FIXTURES = Path(__file__).parents[1] / "fixtures" / "store-v1"


@both_formats
def test_what_is_written_is_read_with_or_without_index_files(tmp_path, format):
    assert_filled(fill(tmp_path, format))
    assert_filled(pickle.loads(pickle.dumps(open_store(tmp_path))))
    for index in tmp_path.rglob("*.index"):
        index.unlink()
    assert_filled(open_store(tmp_path))


@pytest.mark.parametrize("name", ["live-hdf5", "live-zarr", "packed.h5", "packed.zarr"])
def test_format_1_stays_readable(name):
    store = open_store(FIXTURES / name)
    assert_filled(store)
    assert store["r18"].provenance.fingerprint == recipe().fingerprint == "88a4bebe2a6dc855"
    assert store["r18"].records["video0"].checksum == "f8b88d712ba4c3f4"


@settings(max_examples=15)
@given(
    format=st.sampled_from(["hdf5", "zarr"]),
    dtype=st.sampled_from(["f2", "f4", ">f8", "u1", "i4", "?"]),
    shape=st.sampled_from([(), (3,), (5000,), (9, 9), (300, 8, 8)]),
    rows=st.dictionaries(st.text(min_size=1).filter(lambda id: "\0" not in id), st.integers(0, 9), min_size=1),
)
def test_any_arrays_and_ids_round_trip(tmp_path_factory, format, dtype, shape, rows):
    generator = np.random.default_rng(0)
    items = {id: (generator.random((count, *shape)) * 99).astype(dtype, order="F") for id, count in rows.items()}
    store = create_store(tmp_path_factory.mktemp("store"), format=format)
    with store.writer() as writer:
        writer.declare("x", recipe())
        for id, values in items.items():
            writer.add("x", id, {"values": values}, Source())
    packed = open_store(segments(Path(store.location))[0])
    for id, values in items.items():
        assert np.array_equal(store["x"][id]["values"], values) and np.array_equal(packed["x"][id]["values"], values)
    assert store["x"].nbytes == sum(values.nbytes for values in items.values())


def test_fingerprint_covers_all_but_notes():
    base = recipe(fps=5, size=(1, 2))
    assert base.fingerprint == replace(recipe(size=[1, 2], fps=5.0), notes={"device": "cuda"}).fingerprint
    assert Provenance.from_json(base.to_json()).fingerprint == base.fingerprint
    changes = [{"kind": "k"}, {"type": "maps"}, {"settings": {}}, {"identity": {}}, {"labels": {"classes": ["a"]}}]
    assert len({base.fingerprint, *(replace(base, **change).fingerprint for change in changes)}) == 6


def test_racing_jobs_never_share_a_name(tmp_path):
    def job(fps):
        try:
            with create_store(tmp_path).writer() as writer:
                writer.declare("x", recipe(fps=fps))
                writer.add("x", str(fps), item("r18", fps), Source())
        except ReelcacheError as error:
            return str(error)

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(job, range(8)))
    feature = open_store(tmp_path)["x"]
    winner = feature.provenance.settings["fps"]
    assert feature.ids == [str(winner)]
    assert all(f"settings.fps: {winner} -> {fps}" in outcomes[fps] for fps in range(8) if fps != winner)


@both_formats
def test_a_failure_hides_old_values(tmp_path, format):
    store = add(create_store(tmp_path, format=format), "r18", [0, 1])
    before = store["r18"]
    with store.writer() as writer:
        writer.declare("r18", recipe())
        writer.fail("r18", "video0", source(5), "cut short")
    assert (store["r18"].ids, before.ids) == (["video1"], ["video0", "video1"])
    with pytest.raises(KeyError, match="failed: cut short"):
        store["r18"]["video0"]


def test_a_tie_does_not_depend_on_segment_names(tmp_path):
    stores = [add(create_store(tmp_path / str(number)), "r18", [number], ["x"]) for number in (1, 2)]
    for at, store in enumerate(stores):
        for file in (tmp_path / str(2 - at) / "segments").iterdir():
            if not file.stem.endswith(("0" * 32, "f" * 32)):
                shutil.copy(file, Path(store.location, "segments", f"0000000001-{'0' * 32}{file.suffix}"))
        store.refresh()
    assert_same(stores[0]["r18"]["x"], stores[1]["r18"]["x"])


def test_segments_are_published_by_time_size_and_interruption(tmp_path, monkeypatch):
    store = create_store(tmp_path)
    buffer = item("r18", 0)
    with pytest.raises(KeyboardInterrupt), store.writer(segment_seconds=999) as writer:
        writer.declare("r18", recipe())
        writer.add("r18", "a", buffer, Source())
        buffer["values"][:] = 0
        writer.tick()
        assert open_store(tmp_path)["r18"].ids == []
        raise KeyboardInterrupt
    assert_same(store["r18"]["a"], item("r18", 0))
    for id, seconds, limit in [("b", 0, 10**9), ("c", 999, 1)]:
        monkeypatch.setattr(writer_module, "SEGMENT_BYTES", limit)
        writer = store.writer(segment_seconds=seconds)
        writer.declare("r18", recipe())
        writer.add("r18", id, buffer, Source())
        assert id in open_store(tmp_path)["r18"]


@both_formats
def test_threads_share_a_writer_and_a_reader_that_holds_no_handle(tmp_path, format):
    store = create_store(tmp_path, format=format)
    with store.writer(segment_seconds=0.01) as writer, ThreadPoolExecutor(4) as pool:
        writer.declare("maps", recipe())
        list(pool.map(lambda number: writer.add("maps", str(number), item("maps", number), Source()), range(40)))
    handles = len(os.listdir("/dev/fd"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: assert_same(store["maps"][str(number)], item("maps", number)), range(40)))
    assert len(os.listdir("/dev/fd")) <= handles


@pytest.mark.parametrize(
    ("id", "arrays", "message"),
    [
        ("a", item("r18", 0) | {"values": np.zeros((1, 7), "f4")}, "Only the number of rows may differ"),
        ("a", {"values": np.array([["text"]])}, "rows of real numbers"),
        ("a", {"values": np.float32(1)}, "rows of real numbers"),
        ("a", {"ids": np.zeros(1)}, "cannot name a field"),
        ("", item("r18", 0), "cannot be an item's id"),
    ],
)
def test_bad_items_are_refused(tmp_path, id, arrays, message):
    with add(create_store(tmp_path), "r18", [0]).writer() as writer, pytest.raises(ReelcacheError, match=message):
        writer.declare("r18", recipe())
        writer.add("r18", id, arrays, Source())


@pytest.mark.parametrize("name", ["../x", "a/b", "", ".x", "annotations", "a b"])
def test_unsafe_names_are_refused(tmp_path, name):
    with pytest.raises(UsageError, match="cannot name a feature"):
        create_store(tmp_path).require_compatible(name, recipe())


def test_opening_says_what_is_wrong(tmp_path):
    with pytest.raises(ReelcacheError, match="There is no store"):
        open_store(tmp_path / "nothing")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["7010"] = [1.0]
    with pytest.raises(ReelcacheError, match="reelcache import"):
        open_store(tmp_path / "other.h5")
    store = add(create_store(tmp_path / "s"), "r18", [0])
    with pytest.raises(KeyError, match="Did you mean 'r18'"):
        store["r19"]
    with pytest.raises(ReelcacheError, match="as hdf5, not zarr"):
        create_store(tmp_path / "s", format="zarr")
    with pytest.raises(ReelcacheError, match="packed store"):
        open_store(FIXTURES / "packed.h5").writer()
    (tmp_path / "s/reelcache.json").write_text(json.dumps({"reelcache_format": 4}))
    with pytest.raises(ReelcacheError, match="Upgrade"):
        open_store(tmp_path / "s")


@pytest.mark.parametrize(
    ("reason", "stored"),
    [
        ("Invalid data: '/home/ann/my videos/a.mp4'", "Invalid data: 'a.mp4'"),
        ("/home/ann/my videos/a.mp4: no stream", "a.mp4: no stream"),
        ("read 3/10 frames of clips/a.mp4, 1 / 2", "read 3/10 frames of clips/a.mp4, 1 / 2"),
    ],
)
def test_absolute_paths_are_not_stored(tmp_path, reason, stored):
    store = create_store(tmp_path)
    with store.writer() as writer:
        writer.declare("x", recipe())
        writer.fail("x", "a", Source(path="/home/ann/a.mp4"), reason)
    assert (store["x"].records["a"].reason, store["x"].records["a"].source.path) == (stored, "a.mp4")


FULL_DISK = """
import resource, sys
import numpy as np
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError

store = open_store(sys.argv[1])
writer = store.writer(segment_seconds=0)
writer.declare("r18", store["r18"].provenance)
for limit in (0, 3000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        writer.add("r18", "big", {"values": np.ones((9999, 6), "f4"), "times": np.ones(1)}, Source())
    except ReelcacheError as error:
        print(error, open_store(sys.argv[1])["r18"].ids)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
writer.close()
assert not {"torch", "zarr", "fsspec"} & set(sys.modules)
"""


@both_formats
def test_a_full_disk_leaves_a_valid_store_and_the_writer_can_carry_on(tmp_path, format):
    add(create_store(tmp_path, format=format), "r18", [0])
    done = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("The disk is full") == done.stdout.count("['video0']") == 3
    assert open_store(tmp_path)["r18"]["big"]["values"].sum() == 9999 * 6
    assert len(segments(tmp_path)) == 2
