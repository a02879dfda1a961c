"""Writers share no file that grows, and yet a copy that lacks a segment is noticed."""

import builtins
import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from store_samples import add, assert_same, item, segments

from reelcache import compact_store, open_store, verify_store
from reelcache.cache_schema.container import generations
from reelcache.cache_schema.container.files import LocalFiles
from reelcache.cache_schema.container.folder import DiskFolder
from reelcache.cache_schema.records import DamageError, Source
from reelcache.cache_schema.store import create_store

FIXTURES = Path(__file__).parents[1] / "fixtures"


def is_refused_without(store, files):
    kept = {file: file.read_bytes() for file in files}
    for file in kept:
        file.unlink()
    try:
        open_store(store)
    except DamageError:
        return True
    finally:
        for file, content in kept.items():
            file.write_bytes(content)
    return False


def assert_each_segment_is_missed(store):
    for segment in segments(store):
        files = [segment, segment.with_suffix(".index")]
        assert is_refused_without(store, files)
        assert is_refused_without(store, [*files, *store.glob(f"tickets/{segment.name[:10]}.json")])


def test_a_publish_neither_lists_the_segments_nor_touches_the_manifest(tmp_path, monkeypatch):
    store, touched = add(create_store(tmp_path), "r18", [0]), []
    writer = store.writer(segment_seconds=0)
    writer.declare("r18", store["r18"].provenance)

    def noting(original):
        return lambda self, path, *rest: touched.append(os.path.basename(path)) or original(self, path, *rest)

    for kind, method in [(LocalFiles, "names"), (LocalFiles, "read"), (DiskFolder, "replace")]:
        monkeypatch.setattr(kind, method, noting(getattr(kind, method)))
    for id in "abc":
        writer.add("r18", id, item("r18", 1), Source())
    assert touched and not {"segments", "tickets", "reelcache.json"} & set(touched)
    assert os.listdir(tmp_path / "head") == ["0000000004.taken"]


def test_whichever_files_a_copy_lacks_it_is_refused_or_whole(tmp_path):
    for number in range(3):
        add(create_store(tmp_path), "r18", [number])
    parts = [[segment, segment.with_suffix(".index")] for segment in segments(tmp_path)]
    parts += [[file] for folder in ("head", "tickets") for file in (tmp_path / folder).iterdir()]
    for chosen in itertools.product([False, True], repeat=len(parts)):
        lacking = [file for part in itertools.compress(parts, chosen) for file in part]
        assert is_refused_without(tmp_path, lacking) == any(file.parent.name != "tickets" for file in lacking)


def test_each_segment_of_racing_writers_and_compactions_is_missed(tmp_path):
    def work(number):
        add(create_store(tmp_path), "r18", [number])
        return number % 8 or compact_store(tmp_path)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(36)))
    assert len(open_store(tmp_path)["r18"]) == 36 and verify_store(tmp_path).ok
    for segment in segments(tmp_path):  # Rival compactions may have made the same copy twice.
        if open_store(segment).contents.snapshot.replaced():
            continue
        assert is_refused_without(tmp_path, [segment, segment.with_suffix(".index")])
    compact_store(tmp_path)
    assert_each_segment_is_missed(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_old_and_new_segments_of_an_upgraded_store_are_missed(tmp_path, version):
    store = shutil.copytree(FIXTURES / f"store-v{version}" / "live-hdf5", tmp_path / "store")
    assert_same(add(open_store(store), "r18", [7], ["video0"])["r18"]["video0"], item("r18", 7))
    assert_each_segment_is_missed(store)


def test_a_writer_that_began_long_ago_still_writes_last(tmp_path):
    early = add(create_store(tmp_path), "r18", [0])
    for number in (1, 2, 3):
        add(open_store(tmp_path), "r18", [number], ["video0"])
    compact_store(tmp_path)
    assert not os.listdir(tmp_path / "tickets")
    assert_same(add(early, "r18", [4], ["video0"])["r18"]["video0"], item("r18", 4))


def test_a_generation_is_not_taken_again_after_its_ticket_was_deleted(tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        add(open_store(tmp_path), "r18", [1])
        compact_store(tmp_path)
        return DiskFolder.create(*arguments)

    store = add(create_store(tmp_path), "r18", [0])
    monkeypatch.setattr(DiskFolder, "create", overtaken)
    assert len(add(store, "r18", [2])["r18"]) == 3
    assert_each_segment_is_missed(tmp_path)


def test_a_writer_that_died_before_its_segment_leaves_a_whole_store(tmp_path):
    store = add(create_store(tmp_path), "r18", [0])
    with pytest.raises(KeyboardInterrupt), generations.next_segment(store.contents.folder(), after=0):
        raise KeyboardInterrupt
    add(open_store(tmp_path), "r18", [1])
    compact_store(tmp_path)
    assert len(open_store(tmp_path)["r18"]) == 2 and os.listdir(tmp_path / "tickets") == ["0000000002.json"]


def test_a_name_that_claims_a_far_generation_is_refused_quickly(tmp_path):
    add(create_store(tmp_path), "r18", [0])
    (tmp_path / "head/9999999999.taken").touch()
    with pytest.raises(DamageError, match=r"0000000002-\* is missing"):
        open_store(tmp_path)


def test_a_stale_handle_of_nfs_is_opened_again(tmp_path, monkeypatch):
    def every_other_is_stale(original):
        turns = itertools.cycle([True, False])

        def call(path, *rest, **options):
            if str(path).endswith((".json", ".index", "segments", "head")) and next(turns):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return original(path, *rest, **options)

        return call

    monkeypatch.setattr(builtins, "open", every_other_is_stale(open))
    monkeypatch.setattr(os, "listdir", every_other_is_stale(os.listdir))
    assert len(add(add(create_store(tmp_path), "r18", [0]), "r18", [1])["r18"]) == 2
