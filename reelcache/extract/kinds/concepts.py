"""CMG's meta concepts: the trained localizer, run on cached maps."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Stored
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint
from reelcache.models.cmg.localizer_files import DESCRIPTION, LOCALIZER_FORMAT, TAGGER_PREFIX, WEIGHTS
from reelcache.settings import require_within

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Concepts(Extractor):
    """Concept masks, classes and region vectors from cached maps; weights is the --out of `reelcache concepts`.

    ``masks`` (T, K, H, W) uint8 is each class's probability times 255. A class is a node in each frame where that
    reaches ``threshold`` somewhere; the ``max_nodes`` likeliest nodes have ``classes``, ``frames`` and ``scores``
    (L,), and ``values`` (L, C) float16, their region vectors.
    """

    type: ClassVar[str] = "concepts"
    shape: ClassVar[str] = "values (L, C), masks (T, K, H, W)"
    batch_rows: ClassVar[int] = 256
    half_precision: ClassVar[bool] = False  # Rounding would move cells across the threshold.
    traceable: ClassVar[bool] = False
    weights_travel: ClassVar[bool] = True

    weights: str | None = None
    threshold: float = 0.3
    max_nodes: int = 80

    def __post_init__(self) -> None:
        require_within(self, 0.001, 1, "threshold")
        require_within(self, 1, 10_000, "max_nodes")
        if self.weights == RANDOM:
            raise ValueError("there is no random localizer. For timing, train one for an epoch.")

    def origin(self) -> Origin:
        return Origin(where="`reelcache concepts STORE --out DIR`", licence="yours", hub_files=(DESCRIPTION, WEIGHTS))

    def _description(self) -> dict[str, Any]:
        path = Path(str(self.weights), DESCRIPTION)
        try:
            description = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ReelcacheError(
                f"{self.weights} holds no localizer ({error}). Has `reelcache concepts` finished?"
            ) from error
        if description["format"] > LOCALIZER_FORMAT:
            raise ReelcacheError(f"{path} is of format {description['format']}. Upgrade reelcache to read it.")
        return description

    def input(self) -> Stored:
        description = self._description()
        return Stored(feature=description["maps"], fingerprint=description["fingerprint"])

    def labels(self) -> dict[str, list[str]]:
        return {"classes": self._description()["classes"]}

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        from reelcache.models.cmg.tagger import frame_keys

        return {"maps": rows, "keys": frame_keys(rows)}

    def network(self) -> "nn.Module":
        from reelcache.models.cmg.localizer import ConceptFinder, Localizer
        from reelcache.models.cmg.tagger import Tagger

        description, path = self._description(), str(Path(str(self.weights), WEIGHTS))
        sizes = {"channels": description["channels"], "classes": len(description["classes"])}
        finder = ConceptFinder(
            Localizer(**sizes, width=description["width"]),
            Tagger(**sizes, **description["tagger"]) if "tagger" in description else None,
            threshold=self.threshold,
            shift=description.get("shift", 0.0),
        )
        state = read_checkpoint(path).items()
        named = {key if key.startswith(TAGGER_PREFIX) else f"localizer.{key}": value for key, value in state}
        load_strictly(finder, named, path=path)
        return finder

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        peaks = fields["probabilities"].max(axis=(2, 3))
        likeliest = np.argsort(-peaks, axis=None, kind="stable")[: self.max_nodes]
        frames, classes = np.unravel_index(np.sort(likeliest[peaks.flat[likeliest] >= self.threshold]), peaks.shape)
        return {
            "times": fields["times"],
            "masks": np.rint(255 * fields["probabilities"]).astype(np.uint8),
            "values": fields["regions"][frames, classes].astype(np.float16),
            "classes": classes.astype(np.int32),
            "frames": frames.astype(np.int32),
            "scores": peaks[frames, classes],
        }
