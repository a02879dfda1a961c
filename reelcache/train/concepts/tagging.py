"""Stage 2, by default: trains the tagger, and turns its class activation maps into pseudo masks."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.models.cmg.concept_attention import pseudo_masks
from reelcache.models.cmg.tagger import Tagger, frame_keys
from reelcache.train.concepts.classes import Classes
from reelcache.train.concepts.settings import ConceptSettings
from reelcache.train.data.caption_table import in_batches
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.maps import MapTable, to_device
from reelcache.train.loop.fit import Metrics, Task
from reelcache.train.loop.stepper import Batch

_VIDEOS_AT_ONCE = 32
_STEPS_PER_EPOCH = 20
_USUAL_CHANNELS = 2048


class Examples:
    """A split's real frames: their ``vectors`` (N, C), ``keys`` and ``videos`` (N,), and what is ``named`` (N, K)."""

    def __init__(self, corpus: Corpus, maps: MapTable, classes: Classes) -> None:
        parts, vectors, keys, videos = in_batches(np.arange(len(maps)), _VIDEOS_AT_ONCE), [], [], []
        for rows, (batch, counts) in zip(parts, maps.batches(parts), strict=True):
            frames = batch[torch.arange(maps.frames, device=batch.device) < counts[:, None]]
            vectors.append(frames.float().mean(dim=(2, 3)))
            keys.append(frame_keys(frames.cpu().numpy()))
            videos.append(rows.repeat(counts.tolist()))
        self.vectors, self.keys, self.videos = torch.cat(vectors), np.concatenate(keys), np.concatenate(videos)
        self.named = to_device(named_classes(corpus, classes)[self.videos], self.vectors.device).float()


def named_classes(corpus: Corpus, classes: Classes) -> np.ndarray:
    """Whether any caption of each video names each class, (videos, K)."""
    used = [set().union(*captions) for captions in corpus.captions]
    return np.array([[not words.isdisjoint(forms) for forms in classes.values()] for words in used])


def new_tagger(train: Examples, folds: int) -> Tagger:
    """A tagger that knows its training frames, and starts from how common each class is among them."""
    (frames, channels), device = train.vectors.shape, train.vectors.device
    model = Tagger(channels=channels, classes=train.named.shape[1], folds=folds, frames=frames).to(device)
    model.keys, model.folds = to_device(train.keys, device), to_device(train.videos % folds, device)
    variance = train.vectors.var(dim=0, correction=0)
    variance = variance + variance.mean() + 1e-12  # So that a channel that hardly varies is not blown up.
    # Adam moves a logit by the sum of its inputs, so one learning rate suits any maps if wider ones are scaled down.
    model.mean, model.spread = train.vectors.mean(dim=0), (channels**2 / _USUAL_CHANNELS * variance).sqrt()
    model.bias.data += train.named.mean(dim=0).logit(eps=1e-3)
    return model


def _loss(model: Tagger, batch: Batch) -> tuple[Tensor, Tensor]:
    logits = model(batch["vectors"])
    losses = functional.binary_cross_entropy_with_logits(
        logits, batch["named"][:, None].expand_as(logits), reduction="none"
    ).sum(dim=2)
    heads = torch.arange(logits.shape[1], device=logits.device)
    learns = (batch["folds"][:, None] != heads) | (len(heads) == 1)
    loss = (losses * learns).sum() / learns.sum()
    return loss, loss


def mean_average_precision(scores: Tensor, named: Tensor) -> float:
    """Over those classes of (N, K) that are ever named."""
    hits = named.gather(0, scores.argsort(dim=0, descending=True))
    precisions = hits.cumsum(dim=0) / torch.arange(1, len(hits) + 1, device=hits.device)[:, None]
    return ((precisions * hits).sum(dim=0) / hits.sum(dim=0)).nanmean().nan_to_num().item()


def tagger_task(model: Tagger, train: Examples, val: Examples | None) -> Task:
    frames = len(train.keys)
    size = math.ceil(frames / _STEPS_PER_EPOCH)

    def batches(random: np.random.Generator) -> Iterator[Batch]:
        for part in in_batches(random.permutation(frames), size):
            rows = to_device(part, train.vectors.device)
            yield {"vectors": train.vectors[rows], "named": train.named[rows], "folds": model.folds[rows]}

    def validate(examples: Examples) -> Metrics:
        logits = model(examples.vectors).mean(dim=1)
        loss = functional.binary_cross_entropy_with_logits(logits, examples.named) * logits.shape[1]
        return {"val_loss": loss.item(), "val_mAP": mean_average_precision(logits, examples.named)}

    return Task(
        name="tagger",
        model=model,
        objective=partial(_loss, model),
        steps_per_epoch=math.ceil(frames / size),
        batches=batches,
        validate=None if val is None else partial(validate, val),
        rank=lambda metrics: (-metrics["val_loss"],),
    )


@torch.no_grad()
def activation_masks(
    model: Tagger, corpus: Corpus, maps: MapTable, classes: Classes, settings: ConceptSettings
) -> Iterator[tuple[str, np.ndarray]]:
    """Each video's masks (T, K, H, W): the strongest cells of each class that its captions name."""
    named, parts = named_classes(corpus, classes), in_batches(np.arange(len(maps)), _VIDEOS_AT_ONCE)
    for rows, (batch, counts) in zip(parts, maps.batches(parts), strict=True):
        for row, frames, count in zip(rows, batch, counts.tolist(), strict=True):
            cells = model.activations(frames[:count].float()).relu().transpose(0, 1)
            scaled_over = cells.flatten(2 if settings.mask_scaling == "frame" else 1)
            marked = pseudo_masks(scaled_over, threshold=settings.mask_threshold).reshape(cells.shape).transpose(0, 1)
            yield corpus.ids[row], (marked.cpu().numpy() & named[row, :, None, None]).astype(np.uint8)
