"""A live store in a bucket."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faulty_proxy import faulty_proxy
from s3_server import using_s3_at
from store_samples import add, assert_filled, assert_same, fill, item, recipe

import reelcache
from reelcache import ReelcacheError, compact_store, open_store, verify_store
from reelcache.cache_schema.container import lease
from reelcache.cache_schema.records import Annotation, DamageError, Source
from reelcache.cache_schema.store import create_store
from reelcache.remote import retries


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0)


def test_the_commands_of_a_store_work_in_a_bucket(bucket, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_filled(reader := fill(bucket, "hdf5"))
    done = compact_store(bucket)
    assert done.files_after == len(s3.find(bucket)) < done.files_before
    assert_filled(reader)
    reelcache.pack_stores([bucket], "p.h5")
    assert_filled(open_store("p.h5"))
    reelcache.rename_feature(bucket, "r18", "look")
    reelcache.remove_feature(bucket, "maps")
    reelcache.remove_items(bucket, ["video1"])
    np.save("video0.npy", np.ones((1, 2), "f4"))
    assert "video2" in reelcache.import_features(bucket, "video0.npy", "imported").missing
    for caption, folder in [("old", tmp_path), ("new", tmp_path.parent)]:  # A file replaces its own captions.
        monkeypatch.chdir(folder)
        (tmp_path / "c.csv").write_text(f"id,caption\nvideo2,{caption}\n")
        reelcache.annotate(bucket, [tmp_path / "c.csv"])
    reader.refresh()
    assert reader.features == ["imported", "look"] and reader["look"].ids == ["café/clip 3", "video0", "video2"]
    assert reader.annotations()["video2"].captions == ("new",) and verify_store(bucket).ok
    assert sorted(os.listdir(tmp_path)) == ["c.csv", "p.h5", "video0.npy"]


def test_training_reads_a_bucket_and_its_run_finds_the_store_again(bucket, s3, toy_store, tmp_path):
    def train(store, out):
        settings = {"hidden": 8, "epochs": 1, "beam": 1, "max_words": 4}
        return reelcache.train_captioner(store, tmp_path / out, settings=settings, device="cpu").best["loss"]

    s3.put(f"{toy_store}/", bucket, recursive=True)
    assert train(bucket, "there") == train(toy_store, "here")
    assert reelcache.evaluate_run(tmp_path / "there", meteor=False, device="cpu").captions


def test_racing_writers_never_share_a_name_or_a_generation(bucket):
    store = create_store(bucket)

    def job(number):
        try:
            with store.writer() as writer:
                writer.declare("x", recipe(fps=number % 2))
                writer.add("x", str(number), item("r18", number), Source())
        except ReelcacheError as error:
            assert "settings.fps" in str(error)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(job, range(12)))
    store.refresh()
    assert sorted(map(int, store["x"].ids)) == list(range(store["x"].provenance.settings["fps"], 12, 2))
    assert [int(segment.name[:10]) for segment in store.contents.snapshot.segments] == [1, 2, 3, 4, 5, 6]


def test_damage_in_a_bucket_is_marked_and_loss_is_refused_until_accepted(bucket, s3):
    store = fill(bucket, "hdf5")
    newest, values = sorted(s3.glob(f"{bucket}/segments/*.h5"))[1], item("r18", 1)["values"]
    s3.pipe(newest, s3.cat(newest).replace(values.tobytes(), (-values).tobytes()))
    assert [(damage.id, damage.recorded) for damage in verify_store(bucket).damaged] == [("video1", True)]
    assert_filled(add(store, "r18", [1]))
    for lost in (f"{bucket}/reelcache.json", f"{bucket}/segments/0000000002-*"):
        s3.rm(s3.glob(lost))
        with pytest.raises(DamageError, match=r"(reelcache\.json|0000000002-.*) is missing"):
            create_store(bucket)
        assert verify_store(bucket, accept_loss=True).ok


@pytest.mark.parametrize("fault", ["unconditional", "501 before"])
def test_a_server_without_conditional_writes_is_refused(bucket, s3, s3_url, fault):
    add(create_store(f"{bucket}/old"), "r18", [0])
    s3.rm_file(f"{bucket}/old/.conditional-writes")
    before = s3.find(bucket)
    with faulty_proxy(s3_url, lambda method, _: fault if method == "PUT" else None) as (url, _), using_s3_at(url):
        for write in (lambda: create_store(f"{bucket}/new"), (old := open_store(f"{bucket}/old")).writer):
            with pytest.raises(ReelcacheError, match="does not keep to conditional writes"):
                write()
        assert_same(old["r18"]["video0"], item("r18", 0))
    assert s3.find(bucket) == before


def test_what_cannot_be_written_to_says_why(bucket, s3, s3_url, tmp_path):
    with pytest.raises(ReelcacheError, match="in a bucket is HDF5"):
        create_store(bucket, format="zarr")
    with pytest.raises(ReelcacheError, match="a local folder or a bucket"):
        create_store(f"{s3_url}/lab/store")
    with pytest.raises(ReelcacheError, match=r"^Give the store as s3://lab/store, with no password"):
        create_store("s3://me:secret@lab/store")
    assert not s3.find(bucket)
    add(create_store(bucket), "r18", [0])
    read_only = faulty_proxy(s3_url, lambda method, _: None if method in ("GET", "HEAD") else "403 before")
    with read_only as (url, _), using_s3_at(url):
        store = open_store(bucket)
        assert not store.contents.is_writable()
        with pytest.raises(ReelcacheError, match=r"^Cannot write to s3://lab/.*your right to write"):
            store.writer()


def test_a_write_whose_answer_is_lost_is_not_taken_for_a_rivals(bucket, s3, s3_url):
    faults, spoilt = itertools.cycle(["500 after", "cut after", "409 before"]), set()

    def once_for_each_ticket(method, path):
        if method == "PUT" and "/tickets/" in path and path not in spoilt:
            spoilt.add(path)
            return next(faults)

    with faulty_proxy(s3_url, once_for_each_ticket) as (url, _), using_s3_at(url):
        store = create_store(bucket)
        for number in range(3):
            add(store, "r18", [number])
    assert len(store["r18"]) == len(spoilt) == len(s3.ls(f"{bucket}/tickets")) == 3


def test_jobs_take_turns_however_long_one_takes(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.0)

    def count(store, seconds):
        with store.locked():
            before = store.annotations()
            begun.set()
            time.sleep(seconds)
            captions = before["a"].captions if before else ()
            store.replace_annotations(before, {"a": Annotation((*captions, "one more"))})

    stores, begun = [create_store(bucket) for _ in range(3)], threading.Event()
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(count, stores[0], 1.5)]
        begun.wait(30)
        for job in [*jobs, *(pool.submit(count, store, 0) for store in stores[1:])]:
            job.result()
    assert len(open_store(bucket).annotations()["a"].captions) == 3


def test_a_job_that_fell_silent_loses_its_turn_and_writes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(lease.Lease, "_renew", lambda self: None)
    silent, other = create_store(bucket), open_store(bucket)
    with pytest.raises(ReelcacheError, match="another has taken its turn"), silent.locked():
        with other.locked():
            other.replace_annotations({}, {"a": Annotation(("kept",))})
        silent.replace_annotations({}, {"a": Annotation(("too late",))})
    assert open_store(bucket).annotations() == {"a": Annotation(("kept",))}
