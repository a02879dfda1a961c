"""A module whose buffers are filled from the training data."""

from typing import Any

import torch
from torch import Tensor, nn


class Tables(nn.Module):
    """The named buffers begin empty, and take the size of whatever they are filled or loaded with.

    One that the loaded weights lack is empty again.
    """

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_take_sizes)

    def fill(self, **tables: Tensor) -> None:
        for name, table in tables.items():
            setattr(self, name, table.to(self.get_buffer(name).device))


def _take_sizes(module: Tables, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, _buffer in list(module.named_buffers(recurse=False)):
        module.fill(**{name: torch.empty_like(state.setdefault(prefix + name, torch.empty(0)))})
