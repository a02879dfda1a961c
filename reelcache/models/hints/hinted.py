"""Any captioner, with its logits shifted by hints."""

from collections.abc import Sequence

from torch import Tensor, nn

from reelcache.models.captioner import Captioner, Captions, Context, State, Videos, prefixed, select_rows, unprefixed
from reelcache.models.hints.retrieval import Retrieval
from reelcache.models.hints.word_prior import WordPrior
from reelcache.models.settings.shape import ModelSettings
from reelcache.runs.folder import ModelInput

_SHIFT, _FOUND = "hints/shift", "hints/found/"


class Hinted(Captioner):
    def __init__(self, inner: Captioner, inputs: Sequence[ModelInput], settings: ModelSettings, words: int) -> None:
        super().__init__()
        self.inner, self.specials = inner, inner.specials
        self.contexts = [entry.name for entry in inputs if entry.role == "context"]
        self.joint = [entry.name for entry in inputs if entry.joint]
        self.priors = nn.ModuleList(WordPrior(words) for _ in self.joint)
        self.retrieval = Retrieval(words, settings.retrieve, inner.specials.start) if settings.retrieve else None

    def encode(self, videos: Videos) -> Context:
        shifts = [prior(videos[name]) for name, prior in zip(self.joint, self.priors, strict=True)]
        found: Context = {}
        if self.retrieval is not None:
            shift, found = self.retrieval.encode([videos[name]["vector"] for name in self.contexts])
            shifts.append(shift)
        return self.inner.encode(videos) | {_SHIFT: sum(shifts[1:], shifts[0])} | prefixed(_FOUND, found)

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        inner, hints = _apart(context)
        logits, state = self.inner.step(inner, state, words)
        return logits + self._shift(hints, words), state

    def select_state(self, state: State, rows: Tensor) -> State:
        return self.inner.select_state(state, rows)

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        inner, hints = _apart(context)
        owners = captions.owners.index_select(0, captions.positions % captions.words.shape[1])
        words = captions.words.flatten().index_select(0, captions.positions)
        return self.inner.teacher_forced(inner, captions) + self._shift(select_rows(hints, owners), words)

    def _shift(self, hints: Context, words: Tensor) -> Tensor:
        if self.retrieval is None:
            return hints[_SHIFT]
        return hints[_SHIFT] + self.retrieval.after(unprefixed(_FOUND, hints), words)


def _apart(context: Context) -> tuple[Context, Context]:
    hints = {key: value for key, value in context.items() if key.startswith((_SHIFT, _FOUND))}
    return {key: value for key, value in context.items() if key not in hints}, hints
