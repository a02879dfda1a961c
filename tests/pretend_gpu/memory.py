"""Which side each tensor is on, and what the current thread is doing."""

import collections
import contextlib
import threading

import torch

GPU = torch.device("cuda", 0)
counts = collections.Counter()


class _Thread(threading.local):
    graph = None  # The graph that is being captured.
    allocates_on_gpu = False  # Where a kernel with no tensor among its inputs, such as `zeros`, puts its result.

    @contextlib.contextmanager
    def allocating(self, *, on_gpu):
        before, self.allocates_on_gpu = self.allocates_on_gpu, on_gpu
        try:
            yield
        finally:
            self.allocates_on_gpu = before


thread = _Thread()


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def placed(tensor, *, on_gpu):
    tensor.untyped_storage().on_gpu = on_gpu
    return tensor


def host_waits(reason):
    """The host needs a value from the device, or the device one from the host. A graph can record neither."""
    if thread.graph is not None:
        raise RuntimeError(f"CUDA error: {reason} is not permitted when a stream is capturing")
