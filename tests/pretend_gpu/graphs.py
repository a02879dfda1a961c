"""CUDA graphs: a capture runs nothing, and a replay repeats its kernels with the same addresses and numbers."""

import contextlib

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pretend_gpu.memory import counts, is_on_gpu, tensors_in, thread


@contextlib.contextmanager
def _without_pretence():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


def _as_recorded(value):
    """A tensor on the device is recorded by its address, and one on the host by its value."""
    if isinstance(value, torch.Tensor):
        return value.detach() if is_on_gpu(value) else value.clone()
    if isinstance(value, dict):
        return {key: _as_recorded(part) for key, part in value.items()}
    return type(value)(map(_as_recorded, value)) if type(value) in (list, tuple) else value


class Graph:
    def __init__(self):
        self._launches = []
        self._own_storages = set()
        self._overwritten = []

    def save_what_is_written(self, kernel, arguments, options):
        for position, parameter in enumerate(kernel._schema.arguments):
            value = arguments[position] if position < len(arguments) else options.get(parameter.name)
            # Batch norm updates its statistics without declaring so.
            if (parameter.alias_info and parameter.alias_info.is_write) or parameter.name.startswith("running_"):
                outside = [one for one in tensors_in(value) if id(one.untyped_storage()) not in self._own_storages]
                self._overwritten += [(tensor.detach(), tensor.clone()) for tensor in outside]

    def record(self, kernel, arguments, options, made):
        if (made or kernel._schema.is_mutable) and torch.Tag.inplace_view not in kernel.tags:
            self._own_storages |= {id(tensor.untyped_storage()) for tensor in made.values()}
            self._launches.append((kernel, *_as_recorded([arguments, options, made])))

    def undo(self):
        with _without_pretence():
            for tensor, before in reversed(self._overwritten):
                tensor.copy_(before)
        self._overwritten = []

    def replay(self):
        counts["replays"] += 1
        with _without_pretence():
            for kernel, arguments, options, made in self._launches:
                results = list(tensors_in(kernel(*arguments, **options)))
                for position, tensor in made.items():
                    tensor.copy_(results[position])


@contextlib.contextmanager
def capture(graph, **_):
    """The kernels do run, to give shapes to those that follow, and then all their effects are undone."""
    thread.graph, random_state = graph, torch.get_rng_state()
    try:
        yield
        counts["captures"] += 1
    finally:
        thread.graph = None
        graph.undo()
        torch.set_rng_state(random_state)
