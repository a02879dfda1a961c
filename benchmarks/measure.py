"""What the benchmarks share: medians, and a line that names the machine."""

import platform
import statistics
import time
from collections.abc import Callable

import torch

from reelcache.allocator import keep_freed_memory
from reelcache.devices import usable_cores

keep_freed_memory()  # As the command does, and for the ceilings and the usual scripts too.


def median_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Wall time, including whatever ``work`` has queued on a GPU."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def machine(device: torch.device) -> str:
    gpu = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    return f"{gpu}{usable_cores()} {platform.machine()} cores, torch {torch.__version__}"
