"""Fields of text, timed captions, long captions, and names that a stranger chose."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from store_samples import SAID, SUFFIX, TIMED, assert_same, both_formats, fill, fill_second_format, item, recipe

from reelcache import ReelcacheError, compact_store, export_features, open_store, pack_stores, verify_store
from reelcache.cache_schema.container.publish import publish_segment
from reelcache.cache_schema.maintenance.merge import merged_feature
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.cache_schema.store import create_store
from reelcache.captions.ids import match_ids

FIXTURES = Path(__file__).parents[1] / "fixtures" / "store-v2"


def assert_second_format(store):
    assert store.features == ["maps", "r18", "said"] and "video1" not in store["r18"].records
    assert_same(store["r18"]["video2"], item("r18", 2))
    assert {id: store["said"][id]["text"].tolist() for id in store["said"]} == SAID
    assert {id: found["text"].tolist() for id, found in store["said"].read_many(SAID)} == SAID
    assert store.annotations()["video0"] == TIMED and store.annotations()["video2"].spans == ()
    assert verify_store(store.location, record=False).ok


@pytest.mark.parametrize("name", ["live-hdf5", "live-zarr", "packed.h5", "packed.zarr"])
def test_the_fixtures_open(name):
    assert_second_format(open_store(FIXTURES / name))


def test_so_do_those_of_format_3(tmp_path):
    with zipfile.ZipFile(FIXTURES.with_name("store-v3.zip")) as archive:
        archive.extractall(tmp_path)
    for name in ("live-hdf5", "live-zarr", "packed.h5", "packed.zarr"):
        assert_second_format(store := open_store(tmp_path / name))
        ledger, note = store.contents.ledger, store.annotations()["video2"]
        assert ledger.is_withdrawn("video1") and ledger.knows_name("video1") and not ledger.is_withdrawn("back")
        assert store["r18"].records["back"].source.folder == ("0badcafe" if store.live else "")
        assert (note.captions, note.origins) == (("from a file",), (7,) if store.live else ())


@both_formats
def test_text_and_times_survive_compaction_and_packing(tmp_path, format):
    assert_second_format(store := fill_second_format(tmp_path / "s", format))
    assert store["said"].fields["text"] == (np.dtypes.StringDType(), ())
    compact_store(store.location)
    pack_stores([store.location], packed := tmp_path / f"p{SUFFIX[format]}")
    assert_second_format(open_store(store.location))
    assert_second_format(open_store(packed))
    with pytest.raises(ReelcacheError, match="'text' is text"):
        export_features(packed, "said", tmp_path / "out", field="text")


@both_formats
def test_one_long_caption_costs_its_own_length_and_other_libraries_still_read_it(tmp_path, format):
    captions = [*(f"caption {number}" for number in range(20_000)), "word " * 1999]
    tracemalloc.start()
    with create_store(tmp_path / "s", format=format).writer() as writer:
        writer.annotate("a", Annotation(tuple(captions)))
    size = pack_stores([tmp_path / "s"], packed := tmp_path / f"p{SUFFIX[format]}").disk_bytes
    assert list(open_store(packed).annotations()["a"].captions) == captions
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6 and size < 2e6  # Padded to the longest, they are 200 MB.
    if format == "zarr":
        assert zarr.open_group(packed, mode="r")["annotations/captions"][:].tolist() == captions
        return
    with h5py.File(packed) as file:
        assert list(file["annotations/captions"].asstr()[:]) == captions
    packed.write_bytes(packed.read_bytes().replace(b"caption 77", b"caption 78", 1))
    with pytest.raises(DamageError, match="captions does not match its checksum"):
        open_store(packed).annotations()


@pytest.mark.parametrize(("group", "field"), [("../outside", "values"), ("/tmp/outside", "values"), ("x", "../x")])
def test_a_name_that_is_a_path_is_refused(tmp_path, group, field):
    store = fill(tmp_path, "hdf5")
    latest = store.contents.latest("r18")
    table = merged_feature("r18", recipe(), 0, list(latest.by_segment(latest.in_order())))
    table.attributes["fields"] = json.dumps({field: ["float32", [6]]})
    publish_segment(store.contents, lambda _: {group: table})
    with pytest.raises(DamageError, match=r"cannot name a feature|cannot be a field"):
        pack_stores([tmp_path], tmp_path / "p.zarr")


def test_ids_that_share_their_last_part_are_matched_by_the_rest():
    known = [f"clip{number}/video" for number in range(30_000)]
    written = {f"data/{id}.mp4": id for id in known}
    assert match_ids([*written, "video"], known, strict=False) == written
    with pytest.raises(ReelcacheError, match="'clip0/video', 'clip1/video', 'clip10/video' and 29,997 more"):
        match_ids(["video.mp4"], known)
