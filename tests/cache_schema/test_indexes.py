"""Whatever goes by the index files' arrays gives what a plain walk over the items would."""

import json
import os
from dataclasses import astuple, fields, replace

import numpy as np
import pytest
import xxhash
from store_samples import IDS, add, add_items, assert_filled, fill, item, source

from reelcache import StoreDataset, compact_store, extract_features
from reelcache.cache_schema.container import index_file, tables
from reelcache.cache_schema.container.keys import KEY, KeyIndex
from reelcache.cache_schema.footage import footage_of, shared_footage
from reelcache.cache_schema.maintenance import describe
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import Store, create_store
from reelcache.captions.splits import seeded_split
from reelcache.extract.binding import bind_features
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.sources import find_items
from reelcache.extract.registry import Spec
from reelcache.runs.learnt import item_prints, items_file
from reelcache.seals import digest, digest_of_lists

ODD_TEXTS = ("a dog", 'caf\u00e9 "au" \\lait\n', "\U0001f600\ud800", "")


def test_keys_that_begin_alike_or_end_in_zeros_are_told_apart():
    every = np.random.default_rng(0).integers(2, size=(3000, 16), dtype=np.uint8).view(KEY)[:, 0]
    known = np.array(list(dict.fromkeys(every[:2000].tolist())), KEY)
    places = {key: at for at, key in enumerate(known.tolist())}
    assert KeyIndex.of(known).find(every).tolist() == [places.get(key, -1) for key in every.tolist()]


@pytest.mark.parametrize("on_demand", [False, True])
def test_an_index_reads_the_same_in_pieces_of_any_size(tmp_path, monkeypatch, on_demand):
    monkeypatch.setattr(index_file, "_TEXTS_AT_ONCE", 2)
    monkeypatch.setattr(index_file, "_PIECE_BYTES", 19)
    fill(tmp_path, "hdf5")
    store = Store(str(tmp_path), on_demand=on_demand)
    assert all(segment.indexed for segment in store.contents.snapshot.segments)
    some = store["r18"].records.among(["silent", "nobody", "café/clip 3", "video0"])
    assert some == {id: store["r18"].records[id] for id in ("silent", "café/clip 3", "video0")}
    assert_filled(store)


def test_an_open_store_keeps_its_view_through_a_compaction(tmp_path):
    fill(tmp_path, "hdf5")
    store = Store(str(tmp_path))
    compact_store(tmp_path)
    assert_filled(store)


def test_info_begins_again_when_a_compaction_takes_its_index_files(tmp_path, monkeypatch):
    fill(tmp_path, "hdf5")
    expected, plain = describe.describe_store(tmp_path), describe._describe
    monkeypatch.setattr(describe, "_describe", lambda store: (compact_store(tmp_path), plain(store))[1])
    found = describe.describe_store(tmp_path)
    assert (found["segments"], found["features"]) == (1, expected["features"])


@pytest.fixture
def extracted(tmp_path):
    """Twelve files with their records, and captions for all but one of them and for a video that is not there."""
    (videos := tmp_path / "videos").mkdir()
    for number in range(12):
        (videos / f"v{number:02}.wav").write_bytes(bytes([number]))
    (feature,) = bind_features([Spec.parse("mfcc")], reader="pyav", stored={})
    with create_store(tmp_path / "store").writer() as writer:
        writer.declare("mfcc", feature.provenance)
        for one in find_items([videos]):
            writer.add("mfcc", one.id, {"values": np.ones((1, 2), np.float32)}, identify(one))
            writer.annotate(one.id.replace("v03", "lost"), Annotation(("a caption",)))
    return videos, tmp_path / "store"


def test_a_shard_with_nothing_to_do_reads_no_captions_and_only_the_sources_in_doubt(extracted, monkeypatch):
    videos, store = extracted
    for name in ("v04.wav", "v05.wav"):
        os.utime(videos / name, (1, 1))
    (videos / "v11.wav").unlink()
    plain, texts = index_file.IndexFile.column, []

    def noting(self, group, name, rows=None):
        column = plain(self, group, name, rows)
        texts.extend(column.tolist() if name in ("sources", "captions") else [])
        return column

    monkeypatch.setattr(index_file.IndexFile, "column", noting)
    summary = extract_features(videos, store, "mfcc", shard="1/4")
    assert (summary.items, summary.due, summary.vanished) == (3, {"mfcc": 0}, ["v11"])
    assert "a caption" not in texts
    texts.clear()
    assert extract_features(videos, store, "mfcc", shard="2/4").due == {"mfcc": 0} and not texts


def test_splits_are_the_same_from_the_shared_footage_as_from_all(tmp_path):
    sources = {f"v{number}": source(number) for number in range(80)}
    sources |= {f"copy{number}": source(number) for number in range(0, 80, 4)}
    sources |= {f"cut{number}": replace(source(100 + number // 2), start_seconds=number) for number in range(21)}
    add_items(store := create_store(tmp_path), sources | {"unknown": Source(), "unknown too": Source()})
    shared, every = shared_footage(store), footage_of(store, sources)
    assert shared.keys() == {id for id in sources if id[0] == "c" or int(id[1:]) % 4 == 0}
    assert seeded_split(sources, footage=shared) == seeded_split(sources, footage=every)


def test_quick_digests_are_those_of_plain_json(tmp_path):
    notes = {"video0": Annotation(ODD_TEXTS, "tr\u00e4in"), "video1": Annotation(("a",), spans=((0.0, 1.5),))}
    for note in (*notes.values(), Annotation()):
        text = json.dumps([note.captions, note.split, note.category, note.source_id, *note.spans])
        assert tables.annotation_checksum(note) == xxhash.xxh3_64_intdigest(text.encode())
    with (store := add(create_store(tmp_path), "r18", range(3))).writer() as writer:
        writer.declare("r18", store["r18"].provenance)
        writer.absent("r18", "silent", source(8), "no audio")
        for id, note in notes.items():
            writer.annotate(id, note)
    prints = item_prints(store, ["r18"], ["video2", "silent", "video0", "nobody", "video1"])
    for one in prints:
        record, note = store["r18"].records.get(one.id), notes.get(one.id, Annotation())
        assert (one.values, one.captions) == (digest([record and record.checksum]), digest([note.captions, note.spans]))
    assert json.loads(items_file({"train": prints, "val": []})) == {"train": list(map(list, prints)), "val": []}
    lists = [ODD_TEXTS * 3000, [], [[1], [2]]]
    assert digest_of_lists(*lists) == digest(lists)


def test_updating_an_annotation_keeps_every_part():
    note = Annotation(*(f"part {number}" for number in range(len(fields(Annotation)) - 1)), split_by="copy")
    for same in (note.in_split("other").in_split(note.split, by_copy=True), Annotation().updated_by(note)):
        assert astuple(same) == astuple(note)


def test_a_data_set_outlasts_a_compaction(tmp_path):
    fill(tmp_path, "hdf5")
    dataset = StoreDataset(tmp_path, ["r18"])
    compact_store(tmp_path)
    for sample in dataset:
        expected = item("r18", IDS.index(sample["id"]))["values"]
        assert np.array_equal(sample["features"]["r18"]["values"], expected)
    assert dataset.ids == sorted(IDS)
