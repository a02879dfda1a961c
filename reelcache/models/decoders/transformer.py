"""A pre-norm transformer layer for caption decoding, with a key-value cache."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 8
Cache = tuple[Tensor, Tensor]
"""The keys and the values (N, heads, steps, width) of the words so far."""


def split_heads(rows: Tensor) -> Tensor:
    return rows.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def _unchanged(rows: Tensor) -> Tensor:
    return rows


class DecoderLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.own = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.memory = nn.Linear(width, 2 * width)
        self.own_output, self.memory_output = nn.Linear(width, width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        rows: Tensor,
        memory: Tensor,
        mask: Tensor,
        cache: Cache | None = None,
        *,
        spread: Callable[[Tensor], Tensor] = _unchanged,
        gather: Callable[[Tensor], Tensor] = _unchanged,
    ) -> tuple[Tensor, Cache]:
        """``rows`` are whole captions (N, T, H) or, after a ``cache``, one more word each.

        ``memory`` (N, L, 2H) has been through ``self.memory``, and ``mask`` (N, L) tells its real rows. To spare the
        padding, ``rows`` may be the real words alone, with ``spread`` to lay them out as captions and ``gather`` back.
        """
        queries, keys, values = map(split_heads, spread(self.own(rows)).chunk(3, dim=-1))
        if cache is not None:
            keys, values = torch.cat([cache[0], keys], dim=2), torch.cat([cache[1], values], dim=2)
        read = functional.scaled_dot_product_attention(queries, keys, values, is_causal=cache is None)
        rows = rows + self.dropout(self.own_output(gather(read.transpose(1, 2).flatten(2))))
        asked, places, contents = map(split_heads, (spread(self.query(rows)), *memory.chunk(2, dim=-1)))
        read = functional.scaled_dot_product_attention(asked, places, contents, mask[:, None, None])
        rows = rows + self.dropout(self.memory_output(gather(read.transpose(1, 2).flatten(2))))
        return rows + self.dropout(self.feed(rows)), (keys, values)
