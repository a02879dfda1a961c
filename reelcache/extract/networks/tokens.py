"""Finds the layout of a network's hidden states: which tokens are patches, and where they lie."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from reelcache.errors import ReelcacheError, UsageError

_MAX_PREFIX_TOKENS = 8
_USUAL_STRIDES = (4, 8, 14, 16, 32, 64)
_PREFIX_PARAMETERS = ("cls_token", "class_embedding", "distillation_token")


def as_map(hidden: Any, frames: Tensor, *, patch: Any = None, prefix_tokens: int | None = None) -> Tensor:
    """Hidden states of ``frames`` as (N, C, h, w). Tokens (N, prefix + h * w, C) have class and register tokens first.

    ``patch`` is the side of the model's patches, or a height and a width, if that is known.
    """
    if not isinstance(hidden, Tensor) or hidden.dim() not in (3, 4):
        raise ReelcacheError("its output is no map of the picture. Leave output=maps out.")
    if hidden.dim() == 4:
        channels_last = hidden.shape[1] == hidden.shape[2] != hidden.shape[3] and frames.shape[2] == frames.shape[3]
        return hidden.permute(0, 3, 1, 2) if channels_last else hidden
    count, size = int(hidden.shape[1]), (int(frames.shape[2]), int(frames.shape[3]))
    own = [tuple(patch) if isinstance(patch, Sequence) else (patch, patch)] if patch else []
    for strides in own + [(stride, stride) for stride in _USUAL_STRIDES]:
        for whole in (math.ceil, math.floor):
            height, width = (whole(side / stride) for side, stride in zip(size, strides[-2:], strict=True))
            extra = count - height * width
            if height * width and (extra == prefix_tokens or (not prefix_tokens and 0 <= extra <= _MAX_PREFIX_TOKENS)):
                return hidden[:, extra:].transpose(1, 2).unflatten(2, (height, width))
    raise ReelcacheError(f"its {count} tokens are no grid of patches, so it has only its own pooled output.")


def prefix_tokens(model: nn.Module) -> int:
    """How many class tokens come before the tokens of the input."""
    return len({end for name, _ in model.named_parameters() for end in _PREFIX_PARAMETERS if name.endswith(end)})


def hidden_state(outputs: Any, layer: int | None) -> Tensor:
    """A transformers model's last hidden state, or the one at ``layer``, where 0 is the input of the first block."""
    if layer is None:
        return outputs.last_hidden_state
    states = outputs.hidden_states or ()
    if not -len(states) <= layer < len(states):
        raise UsageError(f"layer={layer} must be from {-len(states)} to {len(states) - 1}.")
    return states[layer]
