"""Draws the many captions of one video that a consensus chooses among."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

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
    odds = (logits - logits.amax(dim=1, keepdim=True)).div_(temperatures[:, None]).exp_()
    functional.threshold(odds, MIN_P * (1 - 1e-6), 0, inplace=True)  # It would drop a word at exactly MIN_P.
    # The rows' odds lie end to end on one line, and each row's samples at even steps along its part.
    line = odds.flatten().cumsum(dim=0, dtype=torch.float64)
    ends = line.view_as(odds)[:, -1]
    starts = functional.pad(ends, (1, -1))
    offsets = torch.rand_like(starts).clamp(1e-6, 1 - 1e-6)
    rows = torch.repeat_interleave(sizes)
    steps_left = sizes.cumsum(dim=0)[rows] - torch.arange(1, len(rows) + 1, device=rows.device) + offsets[rows]
    places = ends[rows] - steps_left * ((ends - starts) / sizes)[rows]
    chosen, dealt = torch.searchsorted(line, places).unique_consecutive(return_counts=True)
    return chosen // odds.shape[1], chosen % odds.shape[1], dealt
