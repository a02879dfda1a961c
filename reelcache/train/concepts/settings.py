"""The settings of ``reelcache concepts``. ``docs/cmg.md`` describes each one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import UsageError
from reelcache.settings import build, require_within

_KEYS_OF_MASK_SOURCE = {
    "activations": {"tagger_epochs", "tagger_rate", "folds", "mask_shift"},
    "attention": {
        *("attention_epochs", "attention_patience", "attention_batch", "attention_rate", "hidden", "dropout"),
        *("frames", "grid", "margin", "alignment", "coverage"),
    },
}
_RESNET_SHIFT_CELLS = 0.3
_RESNET_STRIDE = 32
_STRIDED_LIKE_A_RESNET = re.compile(r"res2?ne[tsx]|regnet|densenet")
_STRIDED_OTHERWISE = re.compile(r"vit_|inception")  # Their names may hold "resnet" too.


@dataclass(frozen=True, kw_only=True)
class ConceptSettings:
    classes: int = 60
    seed: int = 0
    cuda_graphs: bool = True
    mask_source: Literal["activations", "attention"] = "activations"

    tagger_epochs: int = 20
    tagger_rate: float = 0.02
    folds: int = 5
    mask_shift: float | None = None

    attention_epochs: int = 120
    attention_patience: int = 15
    attention_batch: int = 60
    attention_rate: float = 4e-4
    hidden: int = 512
    dropout: float = 0.5
    frames: int = 4
    grid: int | None = None
    margin: float = 0.3
    alignment: float = 0.5
    coverage: float = 0.0

    mask_threshold: float = 80
    mask_scaling: Literal["together", "frame"] = "together"

    localizer_epochs: int = 80
    localizer_patience: int = 8
    localizer_batch: int = 16
    localizer_rate: float = 1e-3
    localizer_width: int = 256
    positive_weight: float = 2.0

    def __post_init__(self) -> None:
        require_within(self, 1, 1000, "classes", "frames", "grid", "attention_batch", "localizer_batch")
        require_within(self, 1, 100_000, "attention_epochs", "attention_patience")
        require_within(self, 1, 100_000, "localizer_epochs", "localizer_patience", "tagger_epochs")
        require_within(self, 1, 100, "folds")
        require_within(self, 0, 1, "mask_shift")
        require_within(self, 0, 2**32 - 1, "seed")
        require_within(self, 1e-9, 10, "attention_rate", "localizer_rate", "tagger_rate")
        require_within(self, 8, 8192, "hidden", "localizer_width")
        require_within(self, 0, 0.95, "dropout")
        require_within(self, 0, 255, "mask_threshold", "margin", "alignment", "coverage", "positive_weight")
        if self.localizer_width % 4:
            raise ValueError(f"localizer_width={self.localizer_width} must be a multiple of 4.")


def mask_shift_for(maps: Provenance) -> float:
    """A ResNet's padded strides put each cell's centre up and to the left of its middle. A ViT's patches do not."""
    model = str(maps.settings.get("model", "")).lower()
    if not _STRIDED_LIKE_A_RESNET.search(model) or _STRIDED_OTHERWISE.search(model):
        return 0.0
    wanted, grid = maps.media_input or {}, maps.settings.get("grid")
    if grid and (size := wanted.get("crop") or wanted.get("size")):  # Averaged cells are larger than the network's own.
        own_cells = size[0] / (maps.settings.get("output_stride") or _RESNET_STRIDE)
        return round(_RESNET_SHIFT_CELLS * min(1, grid / own_cells), 3)
    return _RESNET_SHIFT_CELLS


def concept_settings(given: Mapping[str, Any], *, what: str) -> ConceptSettings:
    """The checked settings. A key that the chosen source of masks would not use is an error."""
    settings = build(ConceptSettings, given, what=what)
    for source, keys in _KEYS_OF_MASK_SOURCE.items():
        if source != settings.mask_source and (unused := sorted(keys & given.keys())):
            raise UsageError(
                f"{what}: mask_source={settings.mask_source} has no use for {', '.join(unused)}. "
                f"Leave that out, or set mask_source={source}."
            )
    return settings
