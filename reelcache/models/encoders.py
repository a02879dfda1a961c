"""The encoder of context vectors, which the built-in captioners share."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from reelcache.models.captioner import Videos
from reelcache.models.cmg.scene_graph import sinusoids
from reelcache.models.decoders.lstm import Encoded
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings


class ContextEncoder(nn.Module):
    """R_con: each context vector through its own layer, then all joined. An absent feature contributes zeros."""

    def __init__(self, inputs: Sequence[ModelInput], settings: ModelSettings, *, linear: bool = False) -> None:
        super().__init__()
        hidden, dropout = settings.hidden, settings.dropout
        self.inputs = [entry for entry in inputs if entry.role == "context"]
        self.width = hidden * len(self.inputs)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Dropout(dropout), nn.Linear(entry.width, hidden))
            if linear
            else nn.Sequential(nn.Linear(entry.width, hidden), nn.ReLU(), nn.Dropout(dropout))
            for entry in self.inputs
        )
        self.attended = [entry for entry in self.inputs if entry.attention_width]
        self.memories = nn.ModuleList(
            nn.Sequential(nn.Linear(entry.attention_width, hidden), nn.ReLU(), nn.Dropout(dropout))
            for entry in self.attended
        )

    def forward(self, videos: Videos) -> Encoded:
        vectors = [
            project(videos[entry.name]["vector"]) * videos[entry.name]["present"][:, None]
            for entry, project in zip(self.inputs, self.projections, strict=True)
        ]
        if not self.attended:
            return Encoded(torch.cat(vectors, dim=1))
        memories, masks = [], []
        for entry, project in zip(self.attended, self.memories, strict=True):
            cells, mask = videos[entry.name]["cells"].float(), videos[entry.name]["frame_mask"]
            masks.append(mask.repeat_interleave(cells.shape[2], dim=1))
            memory = project(functional.layer_norm(cells, cells.shape[-1:])).flatten(1, 2)
            memories.append(memory + 0.1 * sinusoids(*memory.shape[1:], device=memory.device))
        return Encoded(torch.cat(vectors, dim=1), torch.cat(memories, dim=1), torch.cat(masks, dim=1))
