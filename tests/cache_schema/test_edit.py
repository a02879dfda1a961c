"""Withdrawing items, renaming features, and unpacking."""

import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest
from commands import reelcache_command
from store_samples import (
    IDS,
    SUFFIX,
    add,
    add_items,
    assert_filled,
    assert_same,
    both_formats,
    fill,
    item,
    recipe,
)

import reelcache
from reelcache import ReelcacheError, compact_store, open_store, pack_stores, remove_items, rename_feature
from reelcache.cache_schema.attachments import attach_weights, attached_weights
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store


def all_bytes(folder):
    """Every file, and whatever can be inflated from any place in it."""
    found = b""
    for data in (file.read_bytes() for file in folder.rglob("*") if file.is_file()):
        found += data
        for at in range(len(data) - 1):
            if data[at : at + 2] in (b"\x78\x01", b"\x1f\x8b"):
                try:
                    found += zlib.decompressobj(47).decompress(data[at:])
                except zlib.error:
                    continue
    return found


@both_formats
def test_a_withdrawn_item_leaves_everything_and_compaction_erases_it(tmp_path, format):
    fill(store := tmp_path / "s", format)
    old = shutil.copytree(store, tmp_path / "old")
    traces = [b"video1", b"hash1", b"a cat", *(item("r18", number)["values"].tobytes() for number in (1, 9))]
    assert all(trace in all_bytes(store) for trace in traces)
    (tmp_path / "gone.txt").write_bytes(b"\xef\xbb\xbfvideo1.MP4\r\n\r\nother/video0\r\n")
    done = reelcache_command("remove", store, "--items", tmp_path / "gone.txt")
    assert "Withdrew 1 items" in done.stdout and "1 ids are not in the store: other/video0" in done.stderr
    pack_stores([old, store], tmp_path / "p.h5")
    assert reelcache.export_features(store, "r18", tmp_path / "npy").exported == 3
    compact_store(store)
    assert not any(trace in all_bytes(store) for trace in traces)
    shutil.copytree(old / "segments", store / "segments", dirs_exist_ok=True)
    for found in map(open_store, (store, tmp_path / "p.h5")):
        assert [found[name].ids for name in found] == [sorted({*IDS} - {"video1"})] * 2
        assert found.annotations().keys() == {"video0", "video2"}
    reelcache.restore_items(store, ["video1"])
    assert "video1" in add(open_store(store), "r18", [1])["r18"]


def test_captions_that_came_first_leave_with_their_item_and_no_others_do(tmp_path):
    with create_store(tmp_path).writer() as writer:
        for name in ("first clip", "second"):
            writer.annotate(name, Annotation(("the same",), "train"))
    add_items(open_store(tmp_path), dict.fromkeys(["café/first clip", "café/second"], Source()))
    assert remove_items(tmp_path, ["café/first clip"]).removed == ["café/first clip"]
    assert open_store(tmp_path).annotations() == {"café/second": Annotation(("the same",), "train", source_id="second")}
    compact_store(tmp_path)
    assert b"first clip" not in all_bytes(tmp_path)


@both_formats
def test_a_renamed_feature_keeps_its_values_weights_and_the_command_that_extends_it(tmp_path, format):
    store = fill(tmp_path / "s", format)
    (tmp_path / "w.bin").write_bytes(b"weights")
    attach_weights(store, "r18", store["r18"].provenance, [tmp_path / "w.bin"])
    assert "Renamed r18 to look (4 items)" in reelcache_command("rename", store.location, "r18", "look").stdout
    compact_store(store.location)
    store.refresh()
    assert store.features == ["look", "maps"] and attached_weights(store, "look") == {"w.bin": b"weights"}
    rename_feature(store.location, "look", "r18")
    assert_filled(open_store(store.location))
    with store.writer() as writer:
        writer.declare("m", replace(recipe(), notes={"spec": "m=mfcc,output=frames"}))
    rename_feature(store.location, "m", "sound")
    assert "sound=mfcc,output=frames" in reelcache.describe_store(store.location)["features"]["sound"]["extend"]


def test_what_is_added_during_a_renaming_goes_along(tmp_path):
    store, added = fill(tmp_path, "hdf5"), []
    rename_feature(tmp_path, "r18", "look", progress=lambda *_: added or added.append(add(store, "r18", [7])))
    assert_same(open_store(tmp_path)["look"]["video7"], item("r18", 7))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("r18", "maps", "already holds 'maps'"),
        ("r18", "MAPS", "differ only in case"),
        ("r19", "x", "Did you mean 'r18'"),
        ("r18", "../x", "cannot name a feature"),
        ("maps", "x", "masks is computed from 'maps'"),
    ],
)
def test_a_renaming_that_would_lose_something_is_refused(tmp_path, old, new, message):
    with fill(tmp_path, "hdf5").writer() as writer:
        writer.declare("masks", replace(recipe(), identity={"inputs": {"maps": "0"}}))
    with pytest.raises(ReelcacheError, match=message):
        rename_feature(tmp_path, old, new)
    assert open_store(tmp_path).features == ["maps", "masks", "r18"]


@both_formats
def test_an_unpacked_store_is_the_same_and_can_be_extended(tmp_path, format):
    pack_stores([fill(tmp_path / "s", "hdf5").location], packed := tmp_path / f"p{SUFFIX[format]}")
    reelcache_command("unpack", packed, "--out", tmp_path / "live")
    assert_filled(store := open_store(tmp_path / "live"))
    assert store.format == format
    np.testing.assert_array_equal(add(store, "r18", [7], ["video1"])["r18"]["video1"]["times"], [0, 0.2])
    assert_same(store["r18"]["video1"], item("r18", 7))
    with pytest.raises(ReelcacheError, match="new or empty"):
        reelcache.unpack_store(packed, tmp_path / "live")
