"""Image and video models. Each trunk maps normalised pixels to ``(pooled (N, D), maps (N, C, h, w) or None)``."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from reelcache.errors import ReelcacheError
from reelcache.extract.networks.tokens import as_map, hidden_state, prefix_tokens


class ImageTrunk(nn.Module):
    """With ``may_average``, the mean of the patches stands in for a class token that the model lacks."""

    def __init__(
        self, model: Any, *, pool: str, layer: int | None, maps: bool, resized: bool, may_average: bool
    ) -> None:
        super().__init__()
        self.model, self.pool, self.layer, self.maps, self.may_average = model, pool, layer, maps, may_average
        self.entry = "get_image_features" if pool == "joint" and hasattr(model, "get_image_features") else "forward"
        takes = inspect.signature(getattr(model, self.entry)).parameters
        self.options = {"interpolate_pos_encoding": True} if resized and "interpolate_pos_encoding" in takes else {}
        self.options |= {} if layer is None else {"output_hidden_states": True}
        self.patch: Any = getattr(getattr(model.config, "vision_config", model.config), "patch_size", None)
        self.shuffles = model.config.model_type == "vit_mae"
        self.has_class_token = prefix_tokens(model) > 0

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        options: dict[str, Any] = dict(self.options)
        if self.shuffles:  # It sorts its patches by this noise, even when it masks none.
            patches = (frames.shape[2] // self.patch) * (frames.shape[3] // self.patch)
            options["noise"] = torch.arange(patches, device=frames.device).expand(frames.shape[0], -1)
        outputs = getattr(self.model, self.entry)(pixel_values=frames, **options)
        own = None if self.pool == "mean" else self._own(outputs)
        if own is not None and self.pool != "both" and not self.maps:
            return own, None
        maps = as_map(self._hidden(outputs), frames, patch=self.patch)
        mean = maps.float().mean(dim=(2, 3))
        own = mean if own is None else own
        return (torch.cat([own, mean], dim=1) if self.pool == "both" else own), maps

    def _hidden(self, outputs: Any) -> Tensor:
        if self.layer is not None and self.model.config.model_type == "hiera":  # Its tokens lie in no plain order.
            outputs.hidden_states = outputs.reshaped_hidden_states
        return hidden_state(outputs, self.layer)

    def _own(self, outputs: Any) -> Tensor | None:
        if self.pool == "joint":
            return outputs.image_embeds if "image_embeds" in outputs else outputs.pooler_output
        if (pooled := getattr(outputs, "pooler_output", None)) is not None:
            return pooled.flatten(1).float()
        if outputs.last_hidden_state.dim() != 3 or self.may_average:
            return None
        if not self.has_class_token:
            raise ReelcacheError("it has neither a pooled output nor a class token. Use pool=mean.")
        return outputs.last_hidden_state[:, 0].float()


class VideoTrunk(nn.Module):
    """Takes clips (N, 3, T, H, W). Without ``mean`` it gives the pooled output, or else the class token, if it can."""

    def __init__(self, model: Any, *, mean: bool, layer: int | None) -> None:
        super().__init__()
        self.model, self.mean, self.layer, self.prefix = model, mean, layer, prefix_tokens(model)
        self.entry = "get_video_features" if hasattr(model, "get_video_features") else "forward"
        takes = inspect.signature(getattr(model, self.entry)).parameters
        self.options = {"skip_predictor": True} if "skip_predictor" in takes else {}
        self.options |= {} if layer is None else {"output_hidden_states": True}

    def forward(self, clips: Tensor) -> tuple[Tensor, None]:
        outputs = getattr(self.model, self.entry)(clips.transpose(1, 2).contiguous(), **self.options)
        if not self.mean and (pooled := getattr(outputs, "pooler_output", None)) is not None:
            return pooled.flatten(1), None
        hidden = hidden_state(outputs, self.layer)
        if not self.mean and self.prefix:
            return hidden[:, 0], None
        # Some models give each frame a sequence of its own, and these follow one another.
        return hidden[:, self.prefix :].reshape(clips.shape[0], -1, hidden.shape[-1]).float().mean(dim=1), None
