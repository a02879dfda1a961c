"""Any captioner, with its logits shifted by hints."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reelcache.models.captioner import Captioner, Captions, Context, State, Videos, prefixed, select_rows, unprefixed
from reelcache.models.hints.retrieval import Retrieval
from reelcache.models.hints.word_prior import PACE, WordPrior
from reelcache.models.settings.shape import ModelSettings
from reelcache.runs.folder import ModelInput

_SHIFT, _FOUND = "hints/shift", "hints/found/"


class Hinted(Captioner):
    """A hint is for the whole caption, so it is learnt how much it counts after each word, and once it is taken."""

    def __init__(self, inner: Captioner, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
        super().__init__()
        self.inner, self.specials = inner, inner.specials
        self.contexts = [entry.name for entry in inputs if entry.role == "context"]
        self.joint = [entry.name for entry in inputs if entry.joint]
        self.priors = nn.ModuleList(WordPrior(words) for _ in self.joint)
        self.retrieval = Retrieval(words, settings.retrieve, inner.specials.start) if settings.retrieve else None
        self.gates = nn.Parameter(torch.zeros(words, 1))
        self.repeats = nn.Parameter(torch.tensor([0.4, 0.0]) / PACE)

    def encode(self, videos: Videos) -> Context:
        shifts = [prior(videos[name]) for name, prior in zip(self.joint, self.priors, strict=True)]
        found: Context = {}
        if self.retrieval is not None:
            shift, found = self.retrieval.encode([videos[name]["vector"] for name in self.contexts])
            shifts.append(shift)
        return self.inner.encode(videos) | {_SHIFT: sum(shifts[1:], shifts[0])} | prefixed(_FOUND, found)

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        inner, hints = _apart(context)
        logits, after = self.inner.step(inner, state and state[0], words)
        said = words[:, None] if state is None else torch.cat([state[1], words[:, None]], dim=1)
        return logits + self._shift(hints, words, said, 1.0), (after, said)

    def select_state(self, state: State, rows: Tensor) -> State:
        return self.inner.select_state(state[0], rows), state[1].index_select(0, rows)

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        (inner, hints), (steps, count), positions = _apart(context), captions.words.shape, captions.positions
        hints = select_rows(hints, captions.owners.index_select(0, positions % count))
        words, said = captions.words.flatten().index_select(0, positions), captions.words.T[positions % count]
        so_far = torch.arange(steps, device=said.device) <= (positions // count)[:, None]
        return self.inner.teacher_forced(inner, captions) + self._shift(hints, words, said, so_far)

    def _shift(self, hints: Context, words: Tensor, said: Tensor, so_far: Tensor | float) -> Tensor:
        """(N, V), after the last ``words`` (N,) of captions that hold the tokens ``said`` (N, T) where ``so_far``."""
        shift = hints[_SHIFT] * (1 + self.gates.index_select(0, words))
        if self.retrieval is not None:
            shift = shift + self.retrieval.after(unprefixed(_FOUND, hints), words)
        spent = PACE * (self.repeats[0] * hints[_SHIFT].gather(1, said).relu() + self.repeats[1])
        return shift.scatter_add(1, said, -spent * so_far * (said != self.specials.start))


def _apart(context: Context) -> tuple[Context, Context]:
    hints = {key: value for key, value in context.items() if key.startswith((_SHIFT, _FOUND))}
    return {key: value for key, value in context.items() if key not in hints}, hints
