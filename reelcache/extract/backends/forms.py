"""The forms in which a network can run, and its eager form in each precision."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor, nn

from reelcache.devices import cpu_has_bfloat16, float32_as

Precision = Literal["float16", "bfloat16", "tf32", "float32"]
Run = Callable[[Any], dict[str, Tensor]]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_MEMORY_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Form:
    """An ``eager`` form runs the network's own Python. In float32 that is the *plain* form, which checks all others."""

    name: Literal["eager", "OpenVINO", "compiled"]
    precision: Precision
    run: Run

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        """TF32 is a switch of the whole process, so no other network may run beside a form that uses it."""
        if self.precision != "tf32":
            return self.run(batch)
        with float32_as("tf32"):
            return self.run(batch)


def lower_precisions(device: torch.device, *, bfloat16: bool) -> list[Precision]:
    """The precisions to try before exact float32, fastest first."""
    if device.type == "cuda":
        return ["float16", "bfloat16", "tf32"]
    return ["bfloat16"] if bfloat16 and cpu_has_bfloat16() else []


def eager_form(network: nn.Module, precision: Precision, device: torch.device) -> Form:
    if precision == "float16":
        return Form("eager", precision, half_copy(network))
    if precision != "bfloat16":
        return Form("eager", precision, network)

    def run(batch: Any) -> dict[str, Tensor]:
        # bfloat16 has too few digits for sums and norms, which autocast leaves in float32.
        with torch.autocast(device.type, torch.bfloat16):
            return network(batch)

    return Form("eager", precision, run)


def half_copy(network: nn.Module) -> nn.Module:
    """A channels-last copy in float16. Batch norms stay in float32, as their variances often exceed 65504."""
    network = copy.deepcopy(network)
    norms = [layer for layer in network.modules() if isinstance(layer, _BATCH_NORMS)]
    exact = {id(tensor) for norm in norms for tensor in chain(norm.parameters(False), norm.buffers(False))}
    for tensor in chain(network.parameters(), network.buffers()):
        if tensor.is_floating_point() and id(tensor) not in exact:
            half = tensor.data.half()
            if (half.isinf() & tensor.isfinite()).any():
                raise OverflowError("a weight is beyond the range of float16")
            tensor.data = half.contiguous(memory_format=_MEMORY_FORMATS.get(half.dim(), torch.contiguous_format))
    return network
