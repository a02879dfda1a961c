"""Text models."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.errors import ReelcacheError
from reelcache.extract.networks.tokens import hidden_state

_MAX_PADDING_EFFECT = 0.01


class TextNetwork(nn.Module):
    """Maps a tokenizer's output, padded on the right, to ``values`` (N, D). ``unit`` scales them to length 1."""

    def __init__(self, model: Any, *, pooling: str, unit: bool, layer: int | None) -> None:
        super().__init__()
        self.model, self.pooling, self.unit, self.layer = model, pooling, unit, layer

    def forward(self, tokens: dict[str, Tensor]) -> dict[str, Tensor]:
        run = getattr(self.model, "get_text_features", self.model)
        outputs = run(**tokens, output_hidden_states=self.layer is not None)
        if self.pooling == "joint":
            values = outputs.pooler_output
        else:
            real = tokens.get("attention_mask", torch.ones_like(tokens["input_ids"])).bool()
            values = self._pooled(hidden_state(outputs, self.layer).float(), real[..., None])
        if values.dim() != 2:
            raise ReelcacheError("it gives no single vector for a text.")
        return {"values": functional.normalize(values) if self.unit else values}

    def _pooled(self, hidden: Tensor, real: Tensor) -> Tensor:
        if self.pooling == "cls":
            return hidden[:, 0]
        if self.pooling == "lasttoken":
            return hidden.take_along_dim(real.sum(dim=1, keepdim=True) - 1, dim=1)[:, 0]
        if self.pooling == "max":
            return hidden.masked_fill(~real, -torch.inf).amax(dim=1)
        return hidden.masked_fill(~real, 0).sum(dim=1) / real.sum(dim=1)


@torch.no_grad()
def require_unseen_padding(network: TextNetwork, tokens: dict[str, np.ndarray]) -> None:
    """An item's texts are padded to one length, which must not change their numbers."""
    if "attention_mask" not in tokens:
        return
    length = int(tokens["attention_mask"].sum())
    padded = network({key: torch.from_numpy(part) for key, part in tokens.items()})["values"]
    bare = network({key: torch.from_numpy(part[:, :length]) for key, part in tokens.items()})["values"]
    if (padded - bare).norm() > _MAX_PADDING_EFFECT * bare.norm():
        raise ReelcacheError("its numbers change with the padding of a text. Choose another model.")
