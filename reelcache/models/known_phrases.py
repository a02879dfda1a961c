"""Holds a captioner to the phrases of its training captions, where those are too few to teach it grammar."""

import numpy as np
import torch
from torch import Tensor

from reelcache.models.captioner import Captioner, Context, State, Videos
from reelcache.models.vocabulary import Specials

# Finite, so that a caption with no known way to go on still gets one.
_PENALTY = 30.0


def phrases_of(ids: np.ndarray, specials: Specials, length: int) -> Tensor:
    """The different runs of tokens (P, length) in the captions ``ids`` (N, T), with their starts and ends."""
    padded = np.pad(ids, ((0, 0), (length - 1, 0)), constant_values=specials.start)
    steps = (ids != specials.end).sum(axis=1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, length, axis=1)
    return torch.from_numpy(np.unique(windows[np.arange(ids.shape[1]) < steps[:, None]], axis=0))


class KnownPhrases(Captioner):
    """It goes on from its last few tokens, or ends after them, only as some training caption does."""

    known: Tensor

    def __init__(self, inner: Captioner, known: Tensor) -> None:
        super().__init__()
        self.inner, self.specials = inner, inner.specials
        self.register_buffer("known", known)

    def encode(self, videos: Videos) -> Context:
        return self.inner.encode(videos)

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        inner, earlier = state or (None, words[:, None].expand(-1, self.known.shape[1] - 1))
        logits, after = self.inner.step(context, inner, words)
        said = torch.cat([earlier[:, 1:], words[:, None]], dim=1)
        rows, phrases = (said[:, None] == self.known[:, :-1]).all(dim=2).nonzero().unbind(dim=1)
        penalties = torch.full_like(logits, _PENALTY)
        penalties[rows, self.known[phrases, -1]] = 0
        return logits - penalties, (after, said)

    def select_state(self, state: State, rows: Tensor) -> State:
        return self.inner.select_state(state[0], rows), state[1].index_select(0, rows)
