"""Image encoders of the transformers library."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from reelcache.errors import UsageError
from reelcache.extract.corrections import corrected
from reelcache.extract.inputs import FORMERLY
from reelcache.extract.kinds.backbone import Backbone, require_mean_of_layer
from reelcache.extract.kinds.hf.pixels import FedByProcessor

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class HfImage(FedByProcessor, Backbone):
    """A transformers image encoder, such as hf:facebook/dinov2-small. Needs the hf extra.

    ``pool`` is the model's own pooled output (its class token where the checkpoint has no pooler), the mean of its
    patches, both joined, or the embedding that it shares with text. ``layer`` indexes its ``hidden_states``.
    ``weights`` is a folder as ``save_pretrained`` writes it, processor included.
    """

    model: str
    pool: Literal["model", "mean", "both", "joint"] = "model"
    layer: int | None = field(default=None, metadata={FORMERLY: None})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_mean_of_layer(self.pool, self.layer)

    def identity(self) -> dict[str, Any]:
        traits, wanted = self._checkpoint.traits, self.input()
        height, width = wanted.crop or wanted.size or (0, 0)
        applies = {
            "masking": traits.model_type == "vit_mae",
            "resizing": traits.model_type == "levit" and self.fit == "crop",
            "class token": traits.has_only_patches and self.pool in ("model", "both"),
            "grid": traits.has_tokens and height != width and (self.output == "maps" or self.pool in ("mean", "both")),
        }
        return super().identity() | corrected([fault for fault in applies if applies[fault]])

    def trunk(self) -> "nn.Module":
        from reelcache.extract.networks.hf.pixels import ImageTrunk

        config, loader = self._checkpoint.config, "AutoModel"
        if self.pool == "joint" and (saved_as := (config.architectures or [""])[0]).endswith("WithProjection"):
            loader = saved_as
        unmasked = {"mask_ratio": 0.0} if config.model_type == "vit_mae" else {}
        model = self._checkpoint.load(loader, unused=("text_model",), **unmasked)
        if self.pool != "joint":
            model = getattr(model, "vision_model", model)
        elif self._checkpoint.traits.has_only_patches or not (
            hasattr(model, "get_text_features") or loader != "AutoModel" or config.model_type == "siglip_vision_model"
        ):
            raise UsageError(f"{self.model} shares no embedding with text. Leave pool=joint out.")
        return ImageTrunk(
            model,
            pool="mean" if self.layer is not None else self.pool,
            layer=self.layer,
            maps=self.output == "maps",
            resized=self.size is not None,
            may_average=self._checkpoint.traits.has_only_patches,
        )
