"""Any captioner, with its logits shifted by hints."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reelcache.models.captioner import Captioner, Captions, Context, State, Videos, prefixed, unprefixed
from reelcache.models.hints.retrieval import Retrieval
from reelcache.models.hints.word_prior import LR_MULTIPLIER, WordPrior
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings

_SHIFT, _FOUND = "hints/shift", "hints/found/"
_CORRECTION_WIDTH, _CORRECTION_LR_MULTIPLIER = 32, 3


class Hinted(Captioner):
    """A small network, the same for every word, corrects the hints' shifts from their hint features.

    A hint is for the whole caption, so it is learnt how much it counts after each word, and once it is taken.
    """

    def __init__(self, inner: Captioner, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
        super().__init__()
        self.inner, self.specials = inner, inner.specials
        self.contexts = [entry.name for entry in inputs if entry.role == "context"]
        self.joint = [entry.name for entry in inputs if entry.joint]
        self.priors = nn.ModuleList(WordPrior(words) for _ in self.joint)
        self.retrieval = Retrieval(words, settings.retrieve, inner.specials.start) if settings.retrieve else None
        num_features = WordPrior.NUM_FEATURES * len(self.joint)
        if self.retrieval is not None:
            num_features += Retrieval.NUM_FEATURES
        output = nn.Linear(_CORRECTION_WIDTH, 1, bias=False)
        nn.init.zeros_(output.weight)
        # The correction MLP. Saved weights know it by this name.
        self.judge = nn.Sequential(nn.Linear(num_features, _CORRECTION_WIDTH), nn.GELU(), output, nn.Flatten(1))
        self.gates = nn.Parameter(torch.zeros(words, 1))
        self.repeats = nn.Parameter(torch.tensor([0.4, 0.0]) / LR_MULTIPLIER)

    def neighbours(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """The rows and cosines (B, K) of the nearest training examples, which ``videos`` may bring with them."""
        assert self.retrieval is not None
        first = videos[self.contexts[0]]
        if "neighbours" in first:
            return first["neighbours"], first["cosines"]
        return self.retrieval.nearest_of_all([videos[name]["vector"] for name in self.contexts], first["source"])

    def encode(self, videos: Videos) -> Context:
        hints = [prior(videos[name]) for name, prior in zip(self.joint, self.priors, strict=True)]
        found: Context = {}
        if self.retrieval is not None:
            *hint, found = self.retrieval.encode(*self.neighbours(videos))
            hints.append(hint)
        shifts, features = zip(*hints, strict=True)
        shift = sum(shifts, _CORRECTION_LR_MULTIPLIER * self.judge(torch.cat(features, dim=2)).float())
        return self.inner.encode(videos) | {_SHIFT: shift} | prefixed(_FOUND, found)

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        inner, hints = _apart(context)
        logits, after = self.inner.step(inner, state and state[0], words)
        said = words[:, None] if state is None else torch.cat([state[1], words[:, None]], dim=1)
        logits = torch.addcmul(logits, hints[_SHIFT], 1 + self.gates.index_select(0, words))
        rows = torch.arange(len(words), device=words.device)
        return self._shift_few(logits, hints, rows, words, said), (after, said)

    def select_state(self, state: State, rows: Tensor) -> State:
        return self.inner.select_state(state[0], rows), state[1].index_select(0, rows)

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        (inner, hints), (steps, count), positions = _apart(context), captions.words.shape, captions.positions
        rows, words = captions.owners[positions % count], captions.words.take(positions)
        later = torch.arange(steps, device=words.device) > (positions // count)[:, None]
        said = captions.words.T[positions % count].masked_fill(later, self.specials.start)
        # A product with a column for each video spares a copy of its shift for each word.
        own = rows[:, None] == torch.arange(len(hints[_SHIFT]), device=rows.device)
        gates = own * (1 + self.gates.index_select(0, words))
        logits = torch.addmm(self.inner.teacher_forced(inner, captions), gates, hints[_SHIFT])
        return self._shift_few(logits, hints, rows, words, said)

    def _shift_few(self, logits: Tensor, hints: Context, rows: Tensor, words: Tensor, said: Tensor) -> Tensor:
        """Lowers the tokens ``said`` (N, T), padded with START, and raises those retrieved after ``words`` (N,)."""
        taken = hints[_SHIFT].flatten().gather(0, (said + logits.shape[1] * rows[:, None]).flatten()).view_as(said)
        spent = LR_MULTIPLIER * (self.repeats[0] * taken.relu() + self.repeats[1])
        tokens, shifts = said, -spent * (said != self.specials.start)
        if self.retrieval is not None:
            followers, gains = self.retrieval.after(unprefixed(_FOUND, hints), rows, words)
            tokens, shifts = torch.cat([tokens, followers], dim=1), torch.cat([shifts, gains], dim=1)
        return logits.scatter_add_(1, tokens, shifts.to(logits.dtype))


def _apart(context: Context) -> tuple[Context, Context]:
    hints = {key: value for key, value in context.items() if key.startswith((_SHIFT, _FOUND))}
    return {key: value for key, value in context.items() if key not in hints}, hints
