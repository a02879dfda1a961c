"""Chooses the torch device and counts the cores that this process may use."""

import os
import re
from typing import TYPE_CHECKING

from reelcache.errors import ReelcacheError, UsageError

if TYPE_CHECKING:
    import torch


def usable_cores() -> int:
    """Cores granted to this process, which under a job scheduler is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_device_name(name: str) -> None:
    """Refuse a malformed name without the cost of importing torch."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")


def choose_device(name: str) -> "torch.device":
    """Resolve ``auto``, ``cpu``, ``cuda`` or ``cuda:N``. A GPU that was asked for is never swapped for the CPU."""
    check_device_name(name)
    import torch

    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise ReelcacheError(f"Device {name!r} was asked for, but torch sees {count} GPUs. Use --device cpu or auto.")
    return torch.device("cuda", index)


def visible_gpus() -> list[str]:
    """The GPUs that torch sees, as entries for ``CUDA_VISIBLE_DEVICES``."""
    import torch

    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]
