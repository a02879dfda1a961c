"""The settings of CMG's graphs."""

from dataclasses import dataclass
from typing import Literal

from reelcache.models.settings.shape import ModelSettings
from reelcache.settings import require_within

RELEASED_GRAPH_VALUES: dict[str, object] = {
    "standardise_graphs": False,
    "concept_scores": False,
    "lone_objects": False,
    "graph_dropout": 0.6,
}
"""What a run did that was saved before one of these settings existed, or had its present default."""


@dataclass(frozen=True, kw_only=True)
class GraphSettings(ModelSettings):
    # The rows of the CMG paper's Table III.
    concepts: Literal["graph", "attention-lstm", "off"] = "graph"
    concept_parts: Literal["both", "semantic", "visual"] = "both"
    neighbours: int = 3
    frame_graph: bool = True
    video_graph: bool = True
    predicates: bool = True

    triplets: int = 10
    link_iou: float = 0.5
    graph_dropout: float = 0.0  # Its noise shifts the moments by which a graph's vector is standardised.

    # Departures from the paper.
    standardise_graphs: bool = True
    concept_scores: bool = True
    lone_objects: bool = True

    def __post_init__(self) -> None:
        require_within(self, 0, 0.95, "graph_dropout")
        require_within(self, 1, 1000, "neighbours", "triplets")
        require_within(self, 0, 1, "link_iou")

    def graph_roles(self) -> dict[str, bool]:
        """Whether each kind of graph input is switched on."""
        return {"concepts": self.concepts != "off", "scene_graph": self.frame_graph or self.video_graph}
