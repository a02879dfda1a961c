"""CMG: the baseline's context, joined with the concept graph and the scene graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reelcache.models.captioner import Videos, Wanted
from reelcache.models.cmg.concept_graph import ConceptEncoder
from reelcache.models.cmg.scene_graph import GRAPH_WIDTH, FrameGraphEncoder, VideoGraphEncoder
from reelcache.models.cmg.standardiser import Standardiser
from reelcache.models.decoders.lstm import Encoded, LstmCaptioner
from reelcache.models.encoders import ContextEncoder
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import GraphSettings

_STANDARDISED_SCALE = 0.5
# Left as it is, a graph's vector is much the same for every video, and at full scale that swamps the gates.
_RAW_SCALE = 0.2


class Cmg(LstmCaptioner):
    Settings = GraphSettings

    def __init__(self, inputs: Sequence[ModelInput], settings: GraphSettings, words: int) -> None:
        super().__init__(CmgEncoder(inputs, settings), settings, words)

    @classmethod
    def inputs_wanted(cls, settings: GraphSettings) -> dict[str, Wanted]:
        return {"context": "all", **{role: "one" if on else "unused" for role, on in settings.graph_roles().items()}}


class CmgEncoder(nn.Module):
    """R_dec = [R_con, R_meta, R_Gf, R_Gv], less the parts that the settings switch off."""

    def __init__(self, inputs: Sequence[ModelInput], settings: GraphSettings) -> None:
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
        standardise = settings.standardise_graphs
        self.norms = nn.ModuleList(Standardiser(GRAPH_WIDTH) if standardise else nn.Identity() for _ in self.graphs)
        self.scale = _STANDARDISED_SCALE if standardise else _RAW_SCALE
        self.dropout = nn.Dropout(settings.dropout)
        self.width = self.context.width + GRAPH_WIDTH * len(self.graphs)

    def forward(self, videos: Videos) -> Encoded:
        context = self.context(videos)
        graphs: list[Tensor] = [
            self.dropout(self.scale * norm(encode(videos[name])))
            for name, encode, norm in zip(self.sources, self.graphs, self.norms, strict=True)
        ]
        return context._replace(vector=torch.cat([context.vector, *graphs], dim=1))
