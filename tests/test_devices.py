import pytest
import torch

from reelcache import devices
from reelcache.errors import ReelcacheError


@pytest.fixture
def unusable_gpus(monkeypatch):
    """Two GPUs are listed, as they are when the driver is older than this build of torch needs."""

    def refuse(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", refuse)
    devices._warn_once.cache_clear()


def test_a_gpu_that_was_asked_for_and_cannot_be_used_is_refused_with_the_cause(unusable_gpus):
    with pytest.raises(ReelcacheError, match=r"cannot use cuda:1: The NVIDIA driver on your system is too old"):
        devices.choose_device("cuda:1")


def test_auto_says_once_why_it_takes_the_cpu_and_starts_no_gpu_worker(unusable_gpus, caplog):
    assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("too old") == 1
    assert devices.visible_gpus() == []


def test_auto_says_that_apples_gpu_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    devices._warn_once.cache_clear()
    assert devices.choose_device("cpu").type == "cpu" and not caplog.text
    assert devices.choose_device("auto").type == "cpu" and "NVIDIA" in caplog.text


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(ReelcacheError, match="torch sees"):
        devices.choose_device("cuda:99")
