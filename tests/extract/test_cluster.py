"""Extraction on real Dask processes, all on loopback."""

import contextlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from clips import write_clip
from commands import ENVIRONMENT, wait_until
from own_extractors import CRASHES
from range_server import Ranged, serving
from shipped_sets import write_tar

from reelcache import ReelcacheError, extract_features, open_store

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
SLOW = "n=own_extractors:Numbers,pause_seconds=0.2"


@pytest.fixture
def cluster(tmp_path):
    """The address of a `dask scheduler`, and a function that starts a `dask worker` for it."""
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
            process = stack.enter_context(
                subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL, cwd="/")
            )
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", 0, "--scheduler-file", file := tmp_path / "scheduler.json")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]

        def start_worker():
            return start("worker", address, "--no-nanny", "--nthreads", 1)

        start_worker.scheduler = scheduler
        yield address, start_worker


def assert_same_items(store, expected):
    found, expected = open_store(store)["n"], open_store(expected)["n"]
    assert found.ids == expected.ids
    for item_id in found.ids:
        np.testing.assert_equal(found[item_id], expected[item_id])


@pytest.fixture(params=["drawn", "real"])
def videos(request, tmp_path):
    if request.param == "real":
        return shutil.copytree(
            request.getfixturevalue("real_data") / "msvd" / "videos", tmp_path / "videos", copy_function=shutil.copy
        )
    (tmp_path / "videos").mkdir()
    for number in range(30):
        write_clip(tmp_path / "videos" / f"{number}.mp4", range(number, number + 10))
    write_clip(tmp_path / "videos" / "crash.mp4", [CRASHES])
    return tmp_path / "videos"


def test_a_worker_killed_midway_loses_nothing(cluster, videos, tmp_path, monkeypatch):
    address, start_worker = cluster
    workers, done = [start_worker(), start_worker()], []
    spec = f"{SLOW},fps=0.1"
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            extract_features, "videos", "store", spec, scheduler=address, progress=lambda *args: done.append(args[1])
        )
        wait_until(lambda: run.done() or (len(done) > 5 and psutil.Process(workers[0].pid).children()))
        workers[0].kill()
        assert not run.done(), run.result()
        failures = run.result(timeout=180).failures
    assert failures == extract_features("videos", "clean", "n=own_extractors:Numbers,fps=0.1").failures
    assert_same_items("store", "clean")
    assert done[-1] == len(list(videos.iterdir()))
    assert not psutil.Process(workers[1].pid).children()


@pytest.mark.parametrize("videos", ["drawn"], indirect=True)
def test_several_gpus_get_a_worker_each_and_nothing_listens_beyond_loopback(videos, tmp_path, monkeypatch):
    for module in ("extraction", "cluster.client"):
        monkeypatch.setattr(f"reelcache.extract.{module}.visible_gpus", lambda: ["90", "91"])
    gpus, addresses, before = set(), set(), psutil.Process().children()

    def look(*_):
        for process in [psutil.Process(), *psutil.Process().children()]:
            with contextlib.suppress(psutil.Error):
                gpus.add(process.environ().get("CUDA_VISIBLE_DEVICES"))
                addresses.update(one.laddr.ip for one in process.net_connections() if one.status == "LISTEN")

    extract_features(videos, tmp_path / "store", "n=own_extractors:Brightness", progress=look)
    assert gpus >= {"90", "91"}
    assert addresses == {"127.0.0.1"}
    assert psutil.Process().children() == before
    extract_features(videos, tmp_path / "clean", "n=own_extractors:Brightness", device="cpu")
    assert_same_items(tmp_path / "store", tmp_path / "clean")


def test_the_cluster_of_this_machines_gpus_admits_only_the_holder_of_its_key():
    from distributed import Client, Security

    from reelcache.extract.cluster.local import local_cluster

    with local_cluster([]) as (address, security, _):
        with Client(address, security=security, set_as_default=False) as client:
            assert client.status == "running"
        another_key = Security.temporary()
        another_key.tls_ca_file = security.tls_ca_file  # The certificate is no secret.
        for tried, options in ((address, {"security": another_key}), (address.replace("tls:", "tcp:"), {})):
            with pytest.raises(OSError):
                Client(tried, timeout=0.5, set_as_default=False, **options)


def test_tasks_grow_while_they_are_quick_and_shrink_when_they_are_slow():
    from reelcache.extract.cluster.dispatch import Dispatcher

    dispatcher, sizes = Dispatcher(None, "", print, []), []
    for seconds in [0.1] * 8 + [1.5] + [60] * 9:
        dispatcher._resize_tasks(dispatcher._task_jobs, seconds)
        sizes.append(dispatcher._task_jobs)
    assert sizes[7:9] == [4096, 4096] and sizes[-1] == 16


def test_a_workers_error_reaches_the_user(cluster, tmp_path, monkeypatch):
    address, start_worker = cluster
    start_worker()
    (tmp_path / "only_here.py").write_text("from own_extractors import Numbers")
    monkeypatch.syspath_prepend(tmp_path)
    write_clip(tmp_path / "a.mp4")
    with pytest.raises(ReelcacheError, match="Cannot import 'only_here:Numbers'"):
        extract_features(tmp_path / "a.mp4", tmp_path / "store", "only_here:Numbers", scheduler=address)


@pytest.mark.parametrize("videos", ["drawn"], indirect=True)
@pytest.mark.parametrize("gpus", [["90", "91"], ["910", "911"]])
def test_a_worker_whose_gpu_breaks_gets_no_more_work(videos, tmp_path, monkeypatch, caplog, gpus):
    for module in ("extraction", "cluster.client"):
        monkeypatch.setattr(f"reelcache.extract.{module}.visible_gpus", lambda: gpus)
    if "90" in gpus:
        assert not extract_features(videos, tmp_path / "store", "n=own_extractors:BreaksGpu91").failures
        assert len(open_store(tmp_path / "store")["n"]) == 31
    else:
        with pytest.raises(ReelcacheError, match="uncorrectable ECC"):
            extract_features(videos, tmp_path / "store", "n=own_extractors:BreaksGpu91")
    assert caplog.text.count("gets no more work") == (1 if "90" in gpus else 2)


def test_a_dead_scheduler_is_named_and_finished_items_are_kept(cluster, tmp_path):
    address, start_worker = cluster
    files = [write_clip(tmp_path / f"{number}.mp4", range(number, number + 5)) for number in range(30)]
    worker, done = start_worker(), []
    with ThreadPoolExecutor(1) as pool:
        options = {"scheduler": address, "progress": lambda *args: done.append(args[1])}
        run = pool.submit(extract_features, files, tmp_path / "store", SLOW, **options)
        wait_until(lambda: run.done() or len(done) > 1)
        start_worker.scheduler.kill()
        with pytest.raises(ReelcacheError, match="The Dask scheduler has gone"):
            run.result(timeout=120)
    worker.wait(60)
    assert len(open_store(tmp_path / "store")["n"]) >= done[-1] > 0


def test_a_worker_is_never_idle_in_dasks_eyes_while_it_holds_an_item(cluster, tmp_path):
    """An adaptive cluster retires the workers that ``workers_to_close`` names at three looks in a row."""
    from distributed import Client

    address, start_worker = cluster
    worker, file = start_worker(), write_clip(tmp_path / "a.mp4", range(5))
    with ThreadPoolExecutor(1) as pool, Client(address, set_as_default=False) as client:
        spec = f"n=own_extractors:Gated,gate={tmp_path / 'gate'}"
        run = pool.submit(extract_features, file, tmp_path / "store", spec, scheduler=address)

        def is_held():
            return any("hold" in str(task) for tasks in client.processing().values() for task in tasks)

        wait_until(lambda: run.done() or (psutil.Process(worker.pid).children() and is_held()))
        idle = [client.sync(client.scheduler.workers_to_close, target=0) for _ in range(8)]
        assert not run.done()
        (tmp_path / "gate").touch()
        assert not run.result(timeout=120).failures and not any(idle)


def test_each_archive_goes_to_one_worker_and_all_that_is_stored_is_counted(cluster, tmp_path, monkeypatch):
    from reelcache.extract.cluster.dispatch import Dispatcher

    class Counting(Ranged):
        def do_GET(self):
            fetched.append(self.path)
            return super().do_GET()

    address, start_worker = cluster
    start_worker(), start_worker()
    (tmp_path / "shards").mkdir()
    for shard in range(4):
        clips = {f"{at}.mp4": write_clip(tmp_path / "clip.mp4", [at] * 5).read_bytes() for at in (shard, shard + 4)}
        write_tar(tmp_path / f"shards/{shard}.tar.gz", clips)
    fetched, spec = [], "n=own_extractors:Numbers"

    def forgetful(client, name, settle, local):
        """As if a worker was killed between storing an item and telling of it."""
        return Dispatcher(client, name, lambda outcome: outcome.item_id == "3" or settle(outcome), local)

    monkeypatch.setattr("reelcache.extract.cluster.client.Dispatcher", forgetful)
    with serving(tmp_path, Counting) as (url, _):
        assert extract_features(f"{url}/shards", tmp_path / "s", spec, scheduler=address).due == {"n": 8}
        assert extract_features(f"{url}/shards", tmp_path / "s", spec, scheduler=address).due == {"n": 0}
    assert sorted(path for path in fetched if path.endswith(".gz")) == [f"/shards/{at}.tar.gz" for at in range(4)]
    feature = open_store(tmp_path / "s")["n"]
    assert {name: feature[name]["values"].item() for name in feature.ids} == {str(at): at for at in range(8)}
