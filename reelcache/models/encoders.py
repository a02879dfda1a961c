"""Video encoders: the context baseline, ResCap's linear layer, and CMG's join of context and graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Videos
from reelcache.models.cmg.concept_graph import ConceptEncoder
from reelcache.models.cmg.scene_graph import GRAPH_WIDTH, FrameGraphEncoder, VideoGraphEncoder, sinusoids
from reelcache.models.decoders.lstm import Encoded
from reelcache.models.settings import ModelInput, ModelSettings

# An untrained graph encoder gives every video much the same vector, which at full scale is noise in the gates.
_GRAPH_SCALE = 0.2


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


class CmgEncoder(nn.Module):
    """R_dec = [R_con, R_meta, R_Gf, R_Gv], less the parts that the settings switch off."""

    def __init__(self, inputs: Sequence[ModelInput], settings: ModelSettings) -> None:
        super().__init__()
        self.context = ContextEncoder(inputs, settings)
        self.graphs = nn.ModuleList()
        self.sources: list[str] = []
        for entry in inputs:
            parts: list[nn.Module] = []
            if entry.role == "concepts":
                parts.append(ConceptEncoder(entry, settings))
            if entry.role == "scene_graph" and settings.frame_graph:
                parts.append(FrameGraphEncoder(entry.labels, settings.graph_dropout))
            if entry.role == "scene_graph" and settings.video_graph:
                parts.append(VideoGraphEncoder(entry.labels, settings.graph_dropout))
            self.graphs.extend(parts)
            self.sources += [entry.name] * len(parts)
        self.dropout = nn.Dropout(settings.dropout)
        self.width = self.context.width + GRAPH_WIDTH * len(self.graphs)

    def forward(self, videos: Videos) -> Encoded:
        context = self.context(videos)
        graphs: list[Tensor] = [
            self.dropout(_GRAPH_SCALE * encode(videos[name]))
            for name, encode in zip(self.sources, self.graphs, strict=True)
        ]
        return context._replace(vector=torch.cat([context.vector, *graphs], dim=1))
