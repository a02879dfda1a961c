"""Copies that are not finished, stores of format 1 that are added to, and jobs that overlap."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from store_samples import IDS, add, assert_filled, both_formats, fill, item, segments

from reelcache import (
    ReelcacheError,
    annotate,
    compact_store,
    describe_store,
    open_store,
    pack_stores,
    remove_feature,
    verify_store,
)
from reelcache.atomic import alone_in, delete
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.cache_schema.store import create_store

FIXTURES = Path(__file__).parents[1] / "fixtures"


@both_formats
def test_a_half_copy_that_was_verified_and_compacted_is_whole_once_the_rest_arrives(tmp_path, format):
    fill(source := tmp_path / "source", format)
    copy = shutil.copytree(source, tmp_path / "copy")
    delete(segments(copy)[1])
    assert len(verify_store(copy).damaged) == len(compact_store(copy).damaged) == 7
    with pytest.raises(DamageError, match=segments(source)[1].name):
        pack_stores([copy], tmp_path / "p.h5")
    shutil.copytree(source / "segments", copy / "segments", dirs_exist_ok=True)
    assert_filled(open_store(copy))
    assert verify_store(copy).ok and not compact_store(copy).damaged and len(segments(copy)) == 1
    assert_filled(open_store(copy))


@pytest.mark.parametrize(
    "lacking", ["segments/0000000002-*", "claims/maps.1.json", "reelcache.json", "head/0000000002*"]
)
def test_a_copy_that_lacks_its_newest_files_is_refused(tmp_path, lacking):
    fill(tmp_path, "hdf5")
    remove_feature(tmp_path, "maps")
    for file in list(tmp_path.glob(lacking)):
        file.unlink()
    for call in (open_store, create_store, compact_store):
        with pytest.raises(DamageError, match=f"{Path(lacking).name.rstrip('*')}.* is missing"):
            call(tmp_path)
    assert verify_store(tmp_path, accept_loss=True).ok and "video0" in open_store(tmp_path)["r18"]


def test_annotations_at_once_all_take_effect(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    ids, store = [f"v{number}" for number in range(2000)], tmp_path / "store"
    annotate(store, [write("old.csv", "id,caption,split\n" + "".join(f"{id},old,train\n" for id in ids))])
    new = write("new.csv", "id,caption\n" + "".join(f"{id},new\n" for id in ids))
    with ThreadPoolExecutor(2) as pool:
        jobs = (
            pool.submit(annotate, store, [new], overwrite=True),
            pool.submit(annotate, store, splits={"x": write("x", "\n".join(ids))}),
        )
        assert all(job.result() for job in jobs)
    assert set(open_store(store).annotations().values()) == {Annotation(("new",), "x")}
    assert [path.name for path in store.glob(".*")] == [".lock"]


@both_formats
def test_a_store_of_format_1_is_read_unchanged_and_can_be_added_to(tmp_path, format):
    def files():
        return {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}

    store = shutil.copytree(FIXTURES / "store-v1" / f"live-{format}", tmp_path / "store")
    before = files()
    assert verify_store(store).ok and describe_store(store)["format_version"] == 1 and files() == before
    add(create_store(store), "r18", [7])
    assert describe_store(store)["format_version"] == 3
    compact_store(store)
    assert open_store(store)["r18"].ids == sorted([*IDS, "video7"])
    assert (open_store(store)["maps"]["video2"]["values"] == item("maps", 2)["values"]).all()


def test_a_changed_claim_of_format_1_is_not_an_empty_feature(tmp_path):
    store = shutil.copytree(FIXTURES / "store-v1" / "live-hdf5", tmp_path / "store")
    (claim := store / "claims/r18.0.json").write_text(claim.read_text().replace("vectors", "vectorc"))
    with pytest.raises(DamageError, match=r"r18\.0\.json is damaged"):
        open_store(store)
    claim.unlink()
    assert_filled(open_store(store))


def test_jobs_take_turns_on_a_file_system_that_refuses_locks(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with alone_in(tmp_path):
        second = alone_in(tmp_path, refusal="busy")
        with pytest.raises(ReelcacheError, match=r"Another job is changing .*\.lock\.held"):
            second.__enter__()
    with alone_in(tmp_path, refusal="busy"):
        pass
