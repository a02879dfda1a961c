"""What decides a captioner's shape. ``docs/training.md`` describes each setting."""

from dataclasses import dataclass
from typing import Literal

from reelcache.settings import require_within

END, START, UNKNOWN = 0, 1, 2  # END pads too.


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    hidden: int = 512
    dropout: float = 0.5
    standardise: bool = True
    attention: bool = False
    attention_frames: int = 16
    min_count: int | None = None
    max_words: int = 28

    # The rows of the CMG paper's Table III.
    concepts: Literal["graph", "attention-lstm", "off"] = "graph"
    concept_parts: Literal["both", "semantic", "visual"] = "both"
    neighbours: int = 3
    frame_graph: bool = True
    video_graph: bool = True
    predicates: bool = True

    triplets: int = 10
    link_iou: float = 0.5
    graph_dropout: float = 0.6

    def __post_init__(self) -> None:
        require_within(self, 8, 8192, "hidden")
        require_within(self, 0, 0.95, "dropout", "graph_dropout")
        require_within(self, 1, 1000, "attention_frames", "min_count", "neighbours", "triplets")
        require_within(self, 1, 200, "max_words")
        require_within(self, 0, 1, "link_iou")
        if self.hidden % 8:
            raise ValueError(f"hidden={self.hidden} must be a multiple of 8.")


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """One stored feature as a model sees it.

    ``width`` is that of a context or region vector, ``attention_width`` that of a frame or map cell to attend to
    (0 for none), and ``labels`` the number of concept classes or graph node labels.
    """

    name: str
    role: Literal["context", "concepts", "scene_graph"]
    width: int = 0
    attention_width: int = 0
    labels: int = 0
