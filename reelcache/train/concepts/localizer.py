"""Stage 3: fits the localizer to the pseudo masks."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reelcache.models.cmg.localizer import Localizer, multi_label_loss
from reelcache.train.concepts.settings import ConceptSettings
from reelcache.train.data.caption_table import in_batches
from reelcache.train.data.maps import MapTable
from reelcache.train.loop.fit import Metrics, Task
from reelcache.train.loop.stepper import Batch

Examples = tuple[MapTable, MapTable]
"""The maps and the pseudo masks of the same videos."""


def _batches(examples: Examples, order: np.ndarray, size: int) -> Iterator[Batch]:
    parts = in_batches(order, size)
    for (maps, _), (masks, _) in zip(*(table.batches(parts) for table in examples), strict=True):
        yield {"maps": maps.flatten(0, 1), "masks": masks.flatten(0, 1)}


def _loss(model: Localizer, batch: Batch, *, positive_weight: float) -> tuple[Tensor, Tensor]:
    maps = batch["maps"].float().contiguous(memory_format=torch.channels_last)
    # Summed over classes, so that the figure stays readable however many there are.
    loss = multi_label_loss(model(maps), batch["masks"], positive_weight=positive_weight) * batch["masks"].shape[1]
    return loss, loss


def localizer_task(model: Localizer, train: Examples, val: Examples | None, settings: ConceptSettings) -> Task:
    videos = len(train[0])
    size = max(1, min(settings.localizer_batch, videos // 8))
    objective = partial(_loss, model, positive_weight=settings.positive_weight)

    def validate(examples: Examples) -> Metrics:
        batches = _batches(examples, np.arange(len(examples[0])), settings.localizer_batch)
        total = torch.stack([objective(batch)[0] * len(batch["maps"]) for batch in batches]).sum()
        return {"val_loss": total.item() / (len(examples[0]) * examples[0].frames)}

    return Task(
        name="localizer",
        model=model,
        objective=objective,
        steps_per_epoch=math.ceil(videos / size),
        batches=lambda random: _batches(train, random.permutation(videos), size),
        validate=None if val is None else partial(validate, val),
        rank=lambda metrics: (-metrics["val_loss"],),
    )
