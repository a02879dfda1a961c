import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real clips and captions, which is not part of the repository."""
    folder = os.environ.get("REELCACHE_TEST_DATA")
    if not folder:
        pytest.skip("REELCACHE_TEST_DATA does not name the folder of real clips and captions")
    return Path(folder)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def toy_store(tmp_path_factory):
    """Shared by many tests, so none may write to it."""
    from toy_store import make_toy_store

    return make_toy_store(tmp_path_factory.mktemp("toy") / "store")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
