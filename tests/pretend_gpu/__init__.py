"""A pretend GPU with real values, which takes the code through its CUDA branches on any machine.

Tensors stay on the CPU, and a mark on each storage says which side it is on. Mixing the sides raises, as does waiting
for the device while a graph is captured. A replay repeats the recorded kernels on the same memory, and runs no Python.

It cannot see streams, allocators, pinned memory, cuDNN, TF32, CUDA's random numbers, a second GPU or speed. Neither
``torch.export`` nor ``torch.compile`` works under it. It uses private parts of torch, whose version is locked.
"""

import contextlib
import sys
import threading
from unittest import mock

import torch

from pretend_gpu import lstm_kernels
from pretend_gpu.calls import Calls
from pretend_gpu.graphs import Graph, capture
from pretend_gpu.kernels import Kernels
from pretend_gpu.memory import counts, thread


class Inert:
    """A stream or an event. Everything here runs at once, so there is nothing to wait for."""

    def __init__(self, *_, **__):
        pass

    wait_stream = record = synchronize = __init__

    def is_capturing(self):
        return thread.graph is not None


def _nothing(*_, **__):
    pass


def _unavailable(*_, **__):
    raise RuntimeError("not on the pretend GPU")


def _seeing_the_cpu(function):
    """torch groups an optimizer's tensors by device in C++, where the marks cannot be seen."""

    def run(*arguments, **options):
        with thread.allocating(on_gpu=True), torch._C.DisableTorchFunction():
            return function(*arguments, **options)

    return run


@contextlib.contextmanager
def pretend_gpu(free_bytes=8 << 30):
    """Within this, and in threads that it starts, ``cuda:0`` exists. It gives the counts of captures and replays."""
    import torch._dynamo  # An optimizer imports it, and it must not see the pretence while it loads.

    adam, fork_rng, run = sys.modules["torch.optim.adam"], torch.random.fork_rng, threading.Thread.run
    autocast = torch.autocast

    def run_pretending(self):
        with Calls(), Kernels():
            run(self)

    cuda = dict.fromkeys(["graph_pool_handle", "synchronize", "set_device", "set_stream", "empty_cache"], _nothing)
    cuda |= dict.fromkeys(["Stream", "Event", "current_stream"], Inert)
    cuda |= dict.fromkeys(["stream", "device"], contextlib.nullcontext)
    counts.clear()
    with (
        mock.patch.multiple(
            torch.cuda,
            **cuda,
            is_available=lambda: True,
            is_current_stream_capturing=Inert().is_capturing,
            device_count=lambda: 1,
            get_device_name=lambda _: "Pretend GPU",
            mem_get_info=lambda _: (free_bytes, free_bytes),
            default_generators=(torch.default_generator,),
            CUDAGraph=Graph,
            graph=capture,
        ),
        mock.patch("torch.accelerator.current_stream", Inert),
        mock.patch("torch.random.fork_rng", lambda devices: fork_rng(devices=[])),
        mock.patch("torch.nn.utils.clip_grad_norm_", _seeing_the_cpu(torch.nn.utils.clip_grad_norm_)),
        mock.patch.object(adam, "adam", _seeing_the_cpu(adam.adam)),
        mock.patch("torch.export.export", _unavailable),
        mock.patch("torch.compile", _unavailable),
        mock.patch("torch.autocast", lambda _, *arguments, **options: autocast("cpu", *arguments, **options)),
        mock.patch("reelcache.extract.backends.chooser._CLEARLY_SLOWER", float("inf")),  # It has no speed to time.
        mock.patch.object(threading.Thread, "run", run_pretending),
        lstm_kernels.installed(),
        Calls(),
        Kernels(),
    ):
        yield counts
