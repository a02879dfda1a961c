"""Scene graphs from an object detector and the geometry of its boxes."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.graphs import Detector, corners, fitted_size, overlaps
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

PREDICATES = ("inside", "around", "overlapping", "left of", "right of", "above", "below")
INSIDE_SHARE = 0.9
OVERLAP_SHARE = 0.25
# These change the network without changing any tensor's shape, so strict loading cannot catch them.
FIXED_CONFIG = {
    "model_type": "detr",
    "dilation": False,
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
}


def geometric_triplets(boxes: np.ndarray) -> np.ndarray:
    """Relate each box to every later one by the first of ``PREDICATES`` that holds, giving (m, 3)."""
    subjects, objects = np.triu_indices(len(boxes), k=1)
    shared = overlaps(boxes)
    subject_area, object_area = shared[subjects, subjects], shared[objects, objects]
    share = shared[subjects, objects] / np.minimum(subject_area, object_area).clip(1e-12)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    right, down = (centres[objects] - centres[subjects]).T
    holds = [
        (share >= INSIDE_SHARE) & (subject_area <= object_area),
        share >= INSIDE_SHARE,
        share >= OVERLAP_SHARE,
        right >= abs(down),
        -right >= abs(down),
        down > 0,
        down <= 0,
    ]
    return np.stack([subjects, np.argmax(holds, axis=0), objects], axis=1)


@dataclass(frozen=True, kw_only=True)
class Detr(Detector):
    """DETR's COCO objects, joined by geometric predicates (not the paper's detector).

    Each frame keeps its ``max_objects`` best objects that score above ``threshold``.
    """

    batch_rows: ClassVar[int] = 32

    threshold: float = 0.5
    max_objects: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_objects < 1:
            raise ValueError(f"max_objects={self.max_objects} must be at least 1.")

    def origin(self) -> Origin:
        repo = "facebook/detr-resnet-50"
        return Origin(
            where=f"https://huggingface.co/{repo}",
            licence="Apache-2.0",
            hub_repo=repo,
            hub_files=("config.json", "model.safetensors"),
        )

    def _config(self) -> tuple[list[str], int]:
        """The class names and the number of queries."""
        if self.weights == RANDOM:
            return [f"object {index}" for index in range(91)], 100
        path = Path(str(self.weights), "config.json")
        try:
            config: dict[str, Any] = json.loads(path.read_bytes())
            names = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ReelcacheError(
                f"Cannot read DETR's class names from {path} ({error}). "
                "The weights of detr are a folder with config.json and model.safetensors."
            ) from error
        for key, value in FIXED_CONFIG.items():
            if config.get(key, value) != value:
                raise ReelcacheError(f"{path} has {key}={config[key]!r}, but detr runs only {key}={value!r}.")
        return names, config.get("num_queries", 100)

    def labels(self) -> dict[str, list[str]]:
        return {"objects": self._config()[0], "predicates": list(PREDICATES)}

    def network(self) -> "nn.Module":
        from torch import nn

        from reelcache.extract.networks.detection import Prepare, randomise
        from reelcache.extract.networks.detr import DetrNetwork, own_keys

        names, queries = self._config()
        network = DetrNetwork(classes=len(names), queries=queries)
        if self.weights == RANDOM:
            randomise(network)
        else:
            path = str(Path(str(self.weights), "model.safetensors"))
            load_strictly(network, own_keys(read_checkpoint(path)), path=path)
        fit = partial(fitted_size, short_side=self.size, long_side=self.long_side, exact=True)
        return nn.Sequential(Prepare(fit), network)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        frames = zip(fields["probabilities"], corners(fields["boxes"]), strict=True)
        return join_frames(fields["times"], [self._graph(*frame) for frame in frames])

    def _graph(self, probabilities: np.ndarray, boxes: np.ndarray) -> FrameGraph:
        scores = probabilities.max(axis=1)
        best = np.argsort(-scores, kind="stable")[: self.max_objects]
        kept = best[scores[best] > self.threshold]
        triplets = geometric_triplets(boxes[kept])
        return FrameGraph(
            boxes=boxes[kept],
            labels=probabilities[kept].argmax(axis=1),
            scores=scores[kept],
            triplets=triplets,
            triplet_scores=scores[kept][triplets[:, ::2]].prod(axis=1),
        )
