"""Draws the many captions of one video that a consensus chooses among."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from reelcache.models.captioner import Captioner, Context
from reelcache.models.search import forbid_specials

MIN_P = 0.0005
"""A word is sampled only if its probability is at least this share of the likeliest word's."""


@torch.no_grad()
def draw_captions(
    model: Captioner, context: Context, counts: Mapping[float, int], *, max_tokens: int
) -> list[list[list[int]]]:
    """Samples for the one video of ``context``: a list of their tokens for each temperature in ``counts``.

    A sample is never empty, and is left out if it has not ended after ``max_tokens``. Samples that begin alike are one
    row of the model's batch, so many cost far less than in ``roll_out``.
    """
    end, start, _ = model.specials
    device = next(iter(context.values())).device
    temperatures, sizes = torch.tensor(list(counts), device=device), torch.tensor(list(counts.values()), device=device)
    beginnings: list[tuple[int, list[int]]] = [(group, []) for group in range(len(counts))]
    drawn: list[list[list[int]]] = [[] for _ in counts]
    words, state = torch.full((len(counts),), start, device=device), None
    for step in range(max_tokens + 1):
        repeated = {key: value.expand(len(words), *value.shape[1:]) for key, value in context.items()}
        logits, state = model.step(repeated, state, words)
        logits = forbid_specials(logits.float(), model.specials)
        if step == 0:
            logits[:, end] = -torch.inf
        rows, words, sizes = _share_out(logits, temperatures, sizes)
        longer = []
        for row, word, size in zip(*torch.stack([rows, words, sizes]).tolist(), strict=True):
            group, tokens = beginnings[row]
            if word == end:
                drawn[group] += [tokens] * size
            else:
                longer.append((group, [*tokens, word]))
        if not longer:
            break
        goes_on = (words != end).nonzero()[:, 0]
        rows, words, sizes, beginnings = rows[goes_on], words[goes_on], sizes[goes_on], longer
        temperatures, state = temperatures[rows], model.select_state(state, rows)
    return drawn


def _share_out(logits: Tensor, temperatures: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Deal the ``sizes`` (N,) samples of each row out among its next words: rows, words and sizes (M,), none of them 0.

    This is systematic sampling: a word gets its expected number, rounded up or down at random. So the samples stand
    for the model with less noise than independent ones would.
    """
    highest = logits.amax(dim=1)
    rows, words = (logits >= (highest + temperatures * math.log(MIN_P))[:, None]).nonzero().unbind(dim=1)
    odds = ((logits[rows, words] - highest[rows]) / temperatures[rows]).double().exp()
    totals = odds.new_zeros(len(logits)).index_add(0, rows, odds)
    # Each row's expected numbers add up to a whole one, so one running sum serves them all.
    offsets = torch.rand_like(totals).clamp(1e-6, 1 - 1e-6)
    dealt = ((odds * (sizes / totals)[rows]).cumsum(dim=0) + offsets[rows]).long()
    sizes = dealt.diff(prepend=dealt.new_zeros(1))
    chosen = sizes.nonzero()[:, 0]
    return rows[chosen], words[chosen], sizes[chosen]
