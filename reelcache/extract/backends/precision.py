"""The copies of a network in half precision."""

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


def bfloat16_copy(network: nn.Module) -> nn.Module:
    """For running under autocast, which would otherwise round the linear layers' weights again for every batch.

    If it is started with autocast off, it turns that on after the first twelfth of those layers.
    """
    network = copy.deepcopy(network)
    linear = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    for rounded in linear[len(linear) // 12 :]:
        rounded.bfloat16().register_forward_pre_hook(lambda *_: torch.set_autocast_enabled("cpu", True))
    for layer in network.modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_tokens_first_in_memory)
    return network


def _tokens_first_in_memory(_: nn.Module, inputs: tuple) -> tuple:
    """Else torch copies the layer's weights for each token, which costs SigLIP as much as six of its blocks."""
    laid_out = [rows.transpose(0, 1).contiguous().transpose(0, 1) for rows in inputs[:3]]
    return (*laid_out, *inputs[3:])
