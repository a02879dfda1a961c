"""The concept localizer: PSPNet's pyramid head (Zhao et al. 2017) on frozen, cached maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.cmg.tagger import Tagger

_BINS = (1, 2, 3, 6)


def _unit(in_channels: int, channels: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, channels, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )


class Localizer(nn.Module):
    """Maps (N, C, H, W) to a logit per class and cell, (N, K, H, W). Classes are independent, with no background."""

    def __init__(self, *, channels: int, classes: int, width: int) -> None:
        super().__init__()
        self.reduce = _unit(channels, width, 1)
        # No batch norm on the bins: the 1 × 1 bin of a one-frame batch has no variance.
        self.pyramid = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(bins), nn.Conv2d(width, width // len(_BINS), 1), nn.ReLU())
            for bins in _BINS
        )
        self.classify = nn.Sequential(_unit(2 * width, width, 3), nn.Dropout2d(0.1), nn.Conv2d(width, classes, 1))
        nn.init.constant_(self.classify[-1].bias, -3)  # type: ignore[arg-type]  # Most cells show no given concept.

    def forward(self, maps: Tensor) -> Tensor:
        reduced = self.reduce(maps)
        levels = [
            functional.interpolate(level(reduced), reduced.shape[2:], mode="bilinear", align_corners=True)
            for level in self.pyramid
        ]
        return self.classify(torch.cat([reduced, *levels], dim=1))


def multi_label_loss(logits: Tensor, masks: Tensor, *, positive_weight: float) -> Tensor:
    """Binary cross-entropy on each class and cell."""
    weight = logits.new_full((), positive_weight)
    return functional.binary_cross_entropy_with_logits(logits, masks.to(logits.dtype), pos_weight=weight)


def region_vectors(maps: Tensor, probabilities: Tensor, *, threshold: float) -> Tensor:
    """v_i (N, K, C): the mean of the map's cells, weighted by each class's probabilities that reach ``threshold``."""
    weights = (probabilities * (probabilities >= threshold)).flatten(2)
    return (weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-6)) @ maps.flatten(2).transpose(1, 2)


def _with_unit_peak(masks: Tensor) -> Tensor:
    return masks / masks.amax(dim=(2, 3), keepdim=True).clamp(min=1e-30)


def shifted(masks: Tensor, cells: float) -> Tensor:
    """Move masks (N, K, H, W) up and to the left by a fraction of a cell.

    A ResNet's padded strides centre each cell on the top left corner of its share of the frame, not on the middle.
    """
    padded = functional.pad(masks, (0, 1, 0, 1), mode="replicate")
    rows = padded[:, :, :-1].lerp(padded[:, :, 1:], cells)
    return rows[..., :-1].lerp(rows[..., 1:], cells)


class ConceptFinder(nn.Module):
    """``maps`` (N, C, H, W) and their ``keys`` to ``probabilities`` (N, K, H, W) and ``regions`` (N, K, C).

    A localizer remembers which classes its training videos name, and blurs those that go together. So where there is a
    tagger, its activations sharpen each mask and its score is the mask's height. Regions keep their whole extent.
    """

    def __init__(self, localizer: Localizer, tagger: Tagger | None, *, threshold: float, shift: float) -> None:
        super().__init__()
        self.localizer, self.tagger, self.threshold, self.shift = localizer, tagger, threshold, shift

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        maps = batch["maps"].float()
        shapes = probabilities = self.localizer(maps).sigmoid()
        if self.tagger is not None:
            shapes = _with_unit_peak(shapes)
            sharpened = _with_unit_peak(shifted(shapes * self.tagger.activations(maps).clamp(min=1e-6), self.shift))
            probabilities = sharpened * self.tagger.scores(maps.mean(dim=(2, 3)), batch["keys"])[..., None, None]
        return {"probabilities": probabilities, "regions": region_vectors(maps, shapes, threshold=self.threshold)}
