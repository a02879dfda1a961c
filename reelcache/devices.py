"""Chooses the torch device, reads its errors, and counts the cores that this process may use."""

import contextlib
import functools
import logging
import os
import platform
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from reelcache.errors import ReelcacheError, UsageError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile(
    "out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED|can't allocate memory"
    "|unable to find an engine|Unable to find a valid cuDNN algorithm"  # No algorithm's workspace fits.
)
_DEVICE_FAULT = re.compile("CUDA (driver )?error|CUDNN_STATUS_EXECUTION_FAILED|uncorrectable ECC")


class DeviceFault(ReelcacheError):
    """A GPU cannot be used, or has stopped working."""

    @classmethod
    def of(cls, device: "torch.device", error: Exception) -> "DeviceFault":
        import torch

        lines = str(error).strip().splitlines()
        cause = next(filter(_DEVICE_FAULT.search, lines), lines[0]).rstrip(".")
        return cls(
            f"torch {torch.__version__} cannot use {device}: {cause}. "
            "See with nvidia-smi whether the GPU works and its driver suits this torch, or use --device cpu."
        )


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

    index = int(name.partition(":")[2] or 0)
    count = 0 if name == "cpu" else _gpu_count()
    if name == "auto" and not count and torch.backends.mps.is_available():
        _warn_once("reelcache runs on NVIDIA GPUs and not on Apple's, so the CPU is used.")
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    if index >= count:
        build = "" if torch.version.cuda or torch.version.hip else f" torch {torch.__version__} is built without CUDA."
        raise ReelcacheError(
            f"Device {name!r} was asked for, but torch sees {count} GPUs.{build} Use --device cpu or auto."
        )
    device = torch.device("cuda", index)
    try:
        with warnings.catch_warnings(action="ignore"):  # They say what the error says.
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        fault = DeviceFault.of(device, error)
        if name != "auto":
            raise fault from error
        _warn_once(f"{fault} The CPU is used instead.")
        return torch.device("cpu")
    return device


def visible_gpus() -> list[str]:
    """The GPUs that torch sees and has a driver for, as entries for ``CUDA_VISIBLE_DEVICES``."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def hardware_name(device: "torch.device") -> str:
    """Tells apart devices on which another form of a network may be the fastest."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    described = ""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        described = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return f"{described or platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"


def cpu_has_bfloat16() -> bool:
    """Without instructions for it, bfloat16 is many times slower than float32."""
    import torch

    # torch's public way to ask is newer than the oldest torch that we support.
    if not (native := getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()):
        _warn_once("This processor has no instructions for bfloat16, so float32 is used.")
    return native


def is_out_of_memory(error: Exception) -> bool:
    """Told by the words, since each CUDA library has its own error."""
    return bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_fault(error: Exception) -> bool:
    """After such an error, the process cannot count on its GPU."""
    return bool(_DEVICE_FAULT.search(str(error))) and not is_out_of_memory(error)


@contextlib.contextmanager
def float32_as(mode: Literal["ieee", "tf32"]) -> Iterator[None]:
    """Whether float32 is exact or may be rounded to TF32, as cuDNN does by default. This holds for all threads.

    torch has an old and a new set of switches, and raises where it reads an old one that the new ones contradict.
    """
    import torch

    backends: Any = torch.backends
    switches = [
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    ]

    def set_all(matmul: str, cudnn: bool, values: list[str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = cudnn
        for switch, value in zip(switches, values, strict=True):
            switch.fp32_precision = value

    matmul, cudnn = "highest", True  # The defaults, which a caller who uses the new switches has left alone.
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # torch 2.9 urges the new set.
        matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    before = [switch.fp32_precision for switch in switches]
    set_all("high" if mode == "tf32" else "highest", mode == "tf32", [mode] * len(switches))
    try:
        yield
    finally:
        set_all(matmul, cudnn, before)


def _gpu_count() -> int:
    """This counts even the GPUs that the driver does not let torch use."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count()


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)
