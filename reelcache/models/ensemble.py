"""Several captioners with one vocabulary, which speak as one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reelcache.models.captioner import Captioner, Context, State, prefixed, unprefixed


class Ensemble(Captioner):
    """A word's probability is the mean of the members'."""

    def __init__(self, members: Sequence[Captioner]) -> None:
        super().__init__()
        self.members: Any = nn.ModuleList(members)
        self.specials = members[0].specials

    def encode(self, videos: Any) -> Context:
        """``videos`` has a batch for each member, as each standardises its inputs in its own way."""
        context: Context = {}
        for number, (member, batch) in enumerate(zip(self.members, videos, strict=True)):
            context |= prefixed(f"{number}/", member.encode(batch))
        return context

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        steps = [
            member.step(unprefixed(f"{number}/", context), state and state[number], words)
            for number, member in enumerate(self.members)
        ]
        each = torch.stack([logits.float().log_softmax(dim=1) for logits, _ in steps])
        return each.logsumexp(dim=0) - math.log(len(steps)), [after for _, after in steps]

    def select_state(self, state: State, rows: Tensor) -> State:
        return [member.select_state(part, rows) for member, part in zip(self.members, state, strict=True)]
