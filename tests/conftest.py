import contextlib
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from s3_server import seaweed, sharing_clients, using_s3_at

from reelcache.allocator import collect_garbage_rarely, keep_freed_memory
from reelcache.devices import usable_cores

if "PYTEST_XDIST_WORKER" in os.environ:  # Teams of threads that share cores spin, and take many times as long.
    os.environ["OMP_NUM_THREADS"] = "1"

# Commands that the tests start share this one, and no test touches the user's own.
_CACHE = tempfile.TemporaryDirectory(prefix="reelcache-tests-")
os.environ["REELCACHE_CACHE"] = os.environ["XDG_STATE_HOME"] = _CACHE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a server, a cluster or the disk, and one more worker uses that time."""
    return usable_cores() + 1


def pytest_collection_finish():
    """As in the command. Otherwise page faults and searches for garbage take a good part of the tests' time."""
    keep_freed_memory()
    collect_garbage_rarely()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real clips and captions, which is not part of the repository."""
    folder = os.environ.get("REELCACHE_TEST_DATA")
    if not folder:
        pytest.skip("REELCACHE_TEST_DATA does not name the folder of real clips and captions")
    return Path(folder)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    """Many tests break a part of the code on purpose, which a remembered result would hide."""
    folder = Path(tempfile.mkdtemp(dir=_CACHE.name))
    monkeypatch.setenv("REELCACHE_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def gpu_if_marked(request):
    """With no GPU, a test marked ``gpu`` runs on the pretend one, unless it is marked ``gpu(real=True)``."""
    with contextlib.ExitStack() as stack:
        if marker := request.node.get_closest_marker("gpu"):
            import torch
            from pretend_gpu import pretend_gpu

            if not torch.cuda.is_available():
                if marker.kwargs.get("real"):
                    pytest.skip("no CUDA device, and the pretend one is too slow or cannot show this")
                stack.enter_context(pretend_gpu())
        yield


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    """The address of an S3 server that all tests share."""
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    with seaweed(tmp_path_factory.mktemp("seaweed")) as url:
        yield url


@pytest.fixture
def s3(s3_url):
    """Points reelcache at that server, which has the bucket ``lab``, and gives its file system."""
    import s3fs

    with using_s3_at(s3_url), sharing_clients():
        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    """A prefix that nothing lies under."""
    return f"s3://lab/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def toy_store(tmp_path_factory):
    """Shared by many tests, so none may write to it."""
    from toy_store import make_toy_store

    return make_toy_store(tmp_path_factory.mktemp("toy") / "store")


@pytest.fixture(scope="session")
def toy_joint_store(tmp_path_factory):
    from toy_store import add_joint_feature, make_toy_store

    return add_joint_feature(make_toy_store(tmp_path_factory.mktemp("joint") / "store"))


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    pytest.importorskip("transformers")
    from tiny_language import save_language_model

    return save_language_model(tmp_path_factory.mktemp("lm"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu(real=True))])
def real_device(request):
    return request.param


@pytest.fixture(params=["tf32", "ieee"])
def callers_precision(request):
    """Sets torch's newer precision switches as a caller would, and checks afterwards that they still stand."""
    import torch

    switches = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = request.param
    yield
    after = [switch.fp32_precision for switch in switches]
    for switch, value in zip(switches, before, strict=True):
        switch.fp32_precision = value
    assert after == [request.param] * 2


@pytest.fixture(params=range(int(os.environ.get("REELCACHE_TEST_SEEDS", 1))))
def seed(request):
    """A test of learning must hold for any seed."""
    return request.param
