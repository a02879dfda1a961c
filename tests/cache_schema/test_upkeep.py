import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from store_samples import (
    ANNOTATIONS,
    IDS,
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

from reelcache.atomic import delete, temporary_name
from reelcache.cache_schema.container.files import LocalFiles
from reelcache.cache_schema.maintenance import compact
from reelcache.cache_schema.maintenance.compact import compact_store
from reelcache.cache_schema.maintenance.edit import remove_feature
from reelcache.cache_schema.maintenance.pack import pack_stores
from reelcache.cache_schema.maintenance.verify import verify_store
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError


def named(result):
    return sorted((damage.feature, damage.id) for damage in result.damaged)


@both_formats
def test_a_flipped_bit_is_named_recorded_and_repaired(tmp_path, format):
    fill(tmp_path, format)
    flip(segments(tmp_path)[1], item("r18", 1)["values"])
    store = open_store(tmp_path)
    for read in (lambda: store["r18"]["video1"], lambda: list(store["r18"].read_many(IDS))):
        with pytest.raises(DamageError, match=r"'video1' of 'r18' is damaged.*reelcache verify"):
            read()
    assert_same(store["r18"]["video2"], item("r18", 2))
    assert named(verify_store(tmp_path, record=False)) == [("r18", "video1")]
    assert "video1" in open_store(tmp_path)["r18"]
    assert named(verify_store(tmp_path)) == named(verify_store(tmp_path)) == [("r18", "video1")]
    record = open_store(tmp_path)["r18"].records["video1"]
    assert (record.status, record.source) == ("failed", source(1)) and record.reason.startswith("damaged in store")
    assert_filled(add(store, "r18", [1]))
    assert verify_store(tmp_path).ok


@both_formats
@pytest.mark.parametrize("harm", ["delete", "truncate"])
def test_a_lost_segment_names_its_items_and_never_uncovers_older_values(tmp_path, format, harm):
    fill(tmp_path, format)
    newest = segments(tmp_path)[1]
    if harm == "delete":
        delete(newest)
    else:
        os.truncate(newest / "zarr.json" if format == "zarr" else newest, 700)
    store = open_store(tmp_path)
    assert_same(store["r18"]["video0"], item("r18", 0))
    with pytest.raises(DamageError):
        store["r18"]["video1"]
    lost = sorted([*(("maps", id) for id in IDS), *(("r18", id) for id in IDS[1:])])
    assert named(verify_store(tmp_path)) == lost
    add(add(store, "r18", [1, 2, 3], IDS[1:]), "maps", range(4), IDS)
    assert verify_store(tmp_path).ok
    compact_store(tmp_path)
    assert open_store(tmp_path).annotations() == ANNOTATIONS and len(list(tmp_path.glob("segments/*"))) == 2


def test_a_segment_lost_with_its_index_is_never_passed_over_until_the_loss_is_accepted(tmp_path):
    fill(store := tmp_path / "s", "hdf5")
    newest = segments(store)[1]
    newest.write_bytes(b"junk")
    newest.with_suffix(".index").write_bytes(b"junk")
    for call in (open_store, create_store, compact_store, lambda store: pack_stores([store], tmp_path / "p.h5")):
        with pytest.raises(DamageError, match=f"{newest.name}.*--accept-loss"):
            call(store)
    assert newest.name in verify_store(store).problems[0]
    assert verify_store(store, accept_loss=True).ok
    assert open_store(store)["r18"].ids == ["video0", "video1"] and not newest.exists()


@both_formats
def test_compaction_mends_an_index_file(tmp_path, format):
    fill(tmp_path, format)
    os.truncate(segments(tmp_path)[1].with_suffix(".index"), 900)
    assert "index file" in verify_store(tmp_path).problems[0]
    compact_store(tmp_path)
    assert verify_store(tmp_path).ok
    assert_filled(open_store(tmp_path))


def test_a_missing_zarr_shard_is_not_read_as_zeros(tmp_path):
    pack_stores([fill(tmp_path / "s", "zarr").location], tmp_path / "p.zarr")
    (tmp_path / "p.zarr/maps/values/c.0.0.0.0").unlink()
    result = verify_store(tmp_path / "p.zarr")
    assert named(result) == [("maps", id) for id in sorted(IDS)] and not result.damaged[0].recorded


@both_formats
def test_random_damage_gives_the_right_values_or_an_error(tmp_path, format):
    packed = tmp_path / f"p{SUFFIX[format]}"
    pack_stores([fill(tmp_path / "s", format).location], packed)
    files = [file for file in sorted([packed, *packed.rglob("*")]) if file.is_file()]
    generator, refused = np.random.default_rng(0), 0
    for _ in range(int(os.environ.get("N", 60))):
        file = files[generator.integers(len(files))]
        whole = file.read_bytes()
        data = bytearray(whole)
        data[generator.integers(len(data))] ^= 1 << generator.integers(8)
        file.write_bytes(data)
        refused += 1
        with suppress(ReelcacheError):
            assert_filled(open_store(packed))
            refused -= 1
        file.write_bytes(whole)
    assert refused


@both_formats
def test_compaction_keeps_everything_and_open_readers_follow_it(tmp_path, format):
    reader = fill(tmp_path, format)
    reader["r18"]["video0"]
    compact_store(tmp_path)
    (merged,) = segments(tmp_path)
    assert_filled(reader)
    assert_filled(open_store(tmp_path))
    compact_store(tmp_path)
    assert segments(tmp_path) == [merged]


def test_a_reader_that_a_compaction_overtakes_still_reads_in_blocks(tmp_path, monkeypatch):
    for first in range(0, 300, 100):
        reader = add(create_store(tmp_path), "r18", range(first, first + 100))["r18"]
    items = reader.read_many(reader.ids)
    found = [next(items)]
    for number in (300, 301):
        compact_store(add(open_store(tmp_path), "r18", [number]).location)
        reader["video150"]
    reads, read = [], LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    found += items
    assert [id for id, _ in found] == [f"video{number}" for number in range(300)] and len(reads) < 20
    for number, (_, values) in enumerate(found):
        assert_same(values, item("r18", number))


def test_compaction_in_batches_drops_only_beaten_records(tmp_path, monkeypatch):
    monkeypatch.setattr(compact, "_FULL_BYTES", 0)
    monkeypatch.setattr(compact, "_FULL_ITEMS", 1)
    fill(tmp_path, "hdf5")
    compact_store(tmp_path)
    assert open_store(segments(tmp_path)[0])["r18"].ids == ["video0"]
    assert_filled(open_store(tmp_path))


def test_compaction_records_damage_instead_of_copying_it(tmp_path):
    fill(tmp_path, "hdf5")
    flip(segments(tmp_path)[1], item("r18", 1)["values"])
    assert named(compact_store(tmp_path)) == [("r18", "video1")]
    assert_filled(add(open_store(tmp_path), "r18", [1]))


def test_only_dead_writers_leftovers_are_cleared(tmp_path):
    fill(tmp_path, "hdf5")
    gone = subprocess.Popen(["true"])
    gone.wait()
    alive = temporary_name(tmp_path / "segments")
    dead = alive.with_name(alive.name.replace(f"-{os.getpid()}-", f"-{gone.pid}-"))
    elsewhere, old = (alive.with_name(f".tmp-00000000-{gone.pid}-{digit * 32}") for digit in "01")
    users = tmp_path / ".tmp-my-own-file"
    for path in (alive, dead, elsewhere, old, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    assert compact_store(tmp_path).leftovers == 2
    assert set(tmp_path.rglob(".tmp-*")) == {alive, elsewhere, users}


@both_formats
def test_a_removed_name_takes_new_settings_and_stops_its_old_writer(tmp_path, format):
    store = fill(tmp_path, format)
    late = store.writer()
    late.declare("r18", recipe())
    late.add("r18", "late", item("r18", 5), source(5))
    assert remove_feature(tmp_path, "r18") == 4 and open_store(tmp_path).features == ["maps"]
    with store.writer() as writer:
        writer.declare("r18", recipe(fps=1))
        writer.add("r18", "new", {"values": np.ones((1, 2))}, source(0))
    with pytest.raises(ReelcacheError, match="was removed"):
        late.close()
    compact_store(tmp_path)
    assert open_store(tmp_path)["r18"].ids == open_store(segments(tmp_path)[0])["r18"].ids == ["new"]


def test_a_segment_from_another_store_is_neither_mixed_in_nor_deleted(tmp_path):
    fill(tmp_path / "a", "hdf5")
    with create_store(tmp_path / "b").writer() as writer:
        writer.declare("r18", recipe(fps=1))
        writer.add("r18", "other", item("r18", 0), source(0))
    shutil.copytree(tmp_path / "b/segments", tmp_path / "a/segments", dirs_exist_ok=True)
    compact_store(tmp_path / "a")
    assert_filled(open_store(tmp_path / "a"))
    assert "other settings" in verify_store(tmp_path / "a").problems[0]


def stores_that_outlive_kills(*options):
    script = Path(__file__).parents[2] / "benchmarks/robustness/store_kills.py"
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.count("equal to a clean run")


def test_kills_lose_nothing():
    assert stores_that_outlive_kills("--kills", "6") == 2


@pytest.mark.slow
def test_kills_lose_nothing_in_a_bucket(bucket):
    assert stores_that_outlive_kills("--kills", "2", "--bucket", bucket) == 1
