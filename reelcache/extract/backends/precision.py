"""The float16 copy of a network."""

import copy
from itertools import chain

import torch
from torch import nn

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def half_copy(network: nn.Module) -> nn.Module | None:
    """A channels-last copy, or ``None`` if some weight is beyond float16's range.

    Batch norms stay in float32, and so are folded in it: their variances often exceed 65504.
    """
    network = copy.deepcopy(network)
    norms = [layer for layer in network.modules() if isinstance(layer, _BATCH_NORMS)]
    exact = {id(tensor) for norm in norms for tensor in chain(norm.parameters(False), norm.buffers(False))}
    for tensor in chain(network.parameters(), network.buffers()):
        if tensor.is_floating_point() and id(tensor) not in exact:
            half = tensor.data.half()
            if (half.isinf() & tensor.isfinite()).any():
                return None
            tensor.data = half.contiguous(memory_format=_LAYOUTS.get(half.dim(), torch.contiguous_format))
    return network
