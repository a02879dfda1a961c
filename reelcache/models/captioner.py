"""The interface between a captioner and the objectives and searches that serve every model."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

Videos = dict[str, dict[str, Tensor]]
"""A batch: feature name -> field -> tensor with a row per video."""

Context = dict[str, Tensor]
State = tuple[Tensor, ...]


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
    """Define ``encode`` and ``step``. ``teacher_forced`` works as it is, and may be replaced by something faster."""

    def encode(self, videos: Videos) -> Context:
        """Tensors with a row per video. It runs once, however many captions the video has."""
        raise NotImplementedError

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        """Logits (N, V) of the word after ``words`` (N,), and the next state; ``state`` is ``None`` at START.

        ``context`` and every tensor of the state have a row per caption.
        """
        raise NotImplementedError

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        """Logits (M, V) at ``captions.positions``."""
        context, state, logits = select_rows(context, captions.owners), None, []
        for words in captions.words:
            step_logits, state = self.step(context, state, words)
            logits.append(step_logits)
        return torch.cat(logits).index_select(0, captions.positions)


def select_rows(context: Context, rows: Tensor) -> Context:
    return {key: value.index_select(0, rows) for key, value in context.items()}
