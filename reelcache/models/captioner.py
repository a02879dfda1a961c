"""The interface between a captioner and the objectives and searches that serve every model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from reelcache.models import vocabulary
from reelcache.runs.settings import GraphSettings, ModelSettings, TrainSettings

Videos = dict[str, dict[str, Tensor]]
"""A batch: feature name -> field -> tensor with a row per video."""

Context = dict[str, Tensor]
State = Any
"""Tensors with a row per caption, nested in tuples, lists and dicts as the captioner likes."""

Wanted = Literal["all", "one", "if named", "unused"]


@dataclass(frozen=True)
class Captions:
    """N captions of up to T steps, for teacher forcing.

    ``words`` (T, N) are the inputs, from START on. ``owners`` (N,) are their videos' rows in the batch.
    ``positions`` (M,) picks, from the flattened (T, N) grid, the steps whose next word is wanted.
    ``active``, if given, is how many of the leading captions are still running at each step.
    """

    words: Tensor
    owners: Tensor
    positions: Tensor
    active: list[int] | None = None


class Captioner(nn.Module):
    """Take ``(inputs, settings, words)``, and define ``encode`` and ``step``. The rest works as it is."""

    Settings: ClassVar[type[ModelSettings]] = TrainSettings
    default_settings: ClassVar[Mapping[str, Any]] = {}  # Its own defaults for keys of --set, such as epochs.
    Vocabulary: ClassVar[type[vocabulary.Vocabulary]] = vocabulary.Vocabulary
    capturable: ClassVar[bool] = False  # Whether a step never waits for the host, and so can be a CUDA graph.
    specials = vocabulary.Vocabulary.specials

    @classmethod
    def inputs_wanted(cls, settings: Any) -> dict[str, Wanted]:
        """How many of a store's features it reads in each role. To name a feature of another role is an error."""
        graphs = settings.graph_roles() if isinstance(settings, GraphSettings) else {}
        return {"context": "all", **{role: "if named" if on else "unused" for role, on in graphs.items()}}

    def encode(self, videos: Videos) -> Context:
        """Tensors with a row per video. It runs once, however many captions the video has."""
        raise NotImplementedError

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        """Logits (N, V) of the word after ``words`` (N,), and the next state; ``state`` is ``None`` at START.

        ``context`` and every tensor of the state have a row per caption.
        """
        raise NotImplementedError

    def select_state(self, state: State, rows: Tensor) -> State:
        """The state of the captions at ``rows``. Replace this for a state that is an object of its own."""
        return select_rows(state, rows)

    def _word_layers(self) -> tuple[nn.Embedding, nn.Linear] | None:
        """The layers that read and write words, if hints may choose their first weights."""
        return None

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        """Logits (M, V) at ``captions.positions``."""
        context, state, logits = select_rows(context, captions.owners), None, []
        for words in captions.words:
            step_logits, state = self.step(context, state, words)
            logits.append(step_logits)
        return torch.cat(logits).index_select(0, captions.positions)


def select_rows(value: Any, rows: Tensor) -> Any:
    if isinstance(value, dict):
        return {key: select_rows(part, rows) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(select_rows(part, rows) for part in value)
    return value.index_select(0, rows) if isinstance(value, Tensor) else value


def prefixed(prefix: str, context: Context) -> Context:
    return {prefix + key: value for key, value in context.items()}


def unprefixed(prefix: str, context: Context) -> Context:
    """The part of a joined context that ``prefixed`` put into it."""
    return {key.removeprefix(prefix): value for key, value in context.items() if key.startswith(prefix)}
