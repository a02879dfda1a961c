"""Video encoders of the transformers library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reelcache.errors import UsageError
from reelcache.extract.corrections import corrected
from reelcache.extract.kinds.backbone import require_mean_of_layer
from reelcache.extract.kinds.clips import VideoBackbone
from reelcache.extract.kinds.hf.pixels import FedByProcessor

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class HfVideo(FedByProcessor, VideoBackbone):
    """A transformers video encoder, such as hf:microsoft/xclip-base-patch32. Needs the hf extra."""

    model: str
    pool: Literal["model", "mean", "joint"] = "model"
    layer: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_mean_of_layer(self.pool, self.layer)

    def own_frames(self) -> int:
        own = self._checkpoint.traits.clip_frames or 0
        if self._checkpoint.traits.model_type == "xclip" and self.frames not in (None, own):
            raise UsageError(f"{self.model} takes clips of {own} frames only. Leave frames={self.frames} out.")
        return own

    def identity(self) -> dict[str, Any]:
        return super().identity() | corrected(["clips"] if self._checkpoint.traits.model_type == "xclip" else [])

    def trunk(self) -> "nn.Module":
        from reelcache.extract.networks.hf.pixels import VideoTrunk

        model = self._checkpoint.load(unused=("text_model", "predictor", "prompts_generator"))
        if self.pool == "joint" and model.config.model_type != "xclip":
            raise UsageError(f"{self.model} is not known to share an embedding with text. Leave pool=joint out.")
        return VideoTrunk(model, mean=self.pool == "mean" or self.layer is not None, layer=self.layer)
