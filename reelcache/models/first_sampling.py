"""Draws the samples of a consensus for a run that began in format 1 or 2, so that it captions as it always has.

Any other rounding changes all of these draws, so the arithmetic must stay as it is.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from reelcache.models.captioner import Captioner, Context
from reelcache.models.search import forbid_specials

_LEAST_PROBABILITY = 1e-3


@torch.no_grad()
def draw_captions(
    model: Captioner, context: Context, counts: Mapping[float, int], *, max_tokens: int
) -> list[list[list[int]]]:
    """Like ``sampling.draw_captions``, but a sample may be empty or cut short, and is padded with END."""
    return [
        _draw(model, context, count=count, max_tokens=max_tokens, temperature=temperature).tolist()
        for temperature, count in counts.items()
    ]


def _draw(model: Captioner, context: Context, *, count: int, max_tokens: int, temperature: float) -> Tensor:
    """``count`` samples (count, max_tokens) for the one video of ``context``."""
    end, start, _ = model.specials
    device = next(iter(context.values())).device
    captions = torch.full((count, max_tokens), end, device=device)
    running, beginnings = torch.arange(count, device=device), torch.zeros(count, dtype=torch.long, device=device)
    words, state = torch.full((1,), start, device=device), None
    for step in range(max_tokens):
        repeated = {key: value.expand(len(words), *value.shape[1:]) for key, value in context.items()}
        logits, state = model.step(repeated, state, words)
        shares = (forbid_specials(logits.float(), model.specials) / temperature).softmax(dim=1)
        # One running sum serves every beginning. In whole numbers, no rounding can give a forbidden word a chance.
        tickets = (shares * 2**30).int() * (shares >= shares.amax(dim=1, keepdim=True).clamp(max=_LEAST_PROBABILITY))
        bounds = tickets.flatten().cumsum(dim=0)
        highs = bounds.view_as(tickets)[:, -1]
        lows = functional.pad(highs, (1, -1))
        draws = torch.randint(2**62, running.shape, device=device) % (highs - lows)[beginnings] + lows[beginnings]
        chosen = torch.searchsorted(bounds, draws, right=True)
        captions[running, step] = chosen % tickets.shape[1]
        goes_on = chosen % tickets.shape[1] != end
        running, (distinct, beginnings) = running[goes_on], chosen[goes_on].unique(return_inverse=True)
        if not len(running):
            break
        words, state = distinct % tickets.shape[1], model.select_state(state, distinct // tickets.shape[1])
    return captions
