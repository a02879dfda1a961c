"""Stage 2: trains the attention LSTM (eq. 1 to 6), and turns its attention into pseudo masks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.eval.metrics import References
from reelcache.models.cmg.concept_attention import ConceptAttention, cross_modal_loss, pseudo_masks
from reelcache.models.search import beam_search
from reelcache.models.vocabulary import END, Vocabulary
from reelcache.train.concepts.settings import ConceptSettings
from reelcache.train.data.caption_table import CaptionTable, in_batches, teacher_inputs
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.maps import MapTable, to_device
from reelcache.train.loop.fit import Metrics, Task
from reelcache.train.loop.stepper import Batch

MAX_WORDS = 28
# Captions whose attention is computed at once; each takes cells × hidden floats at every step.
_CAPTIONS_AT_ONCE = {"cpu": 40, "cuda": 1280}


@dataclass(frozen=True)
class Split:
    corpus: Corpus
    captions: CaptionTable
    maps: MapTable


def _as_cells(maps: Tensor, frames: Tensor, grid: int | None) -> dict[str, dict[str, Tensor]]:
    """Join the chosen ``frames`` (B, f) of ``maps`` (B, F, C, H, W) into v, (B, f × cells, C)."""
    chosen = maps[torch.arange(len(maps), device=maps.device)[:, None], frames]
    if grid is not None:
        chosen = functional.adaptive_avg_pool2d(chosen.flatten(0, 1).float(), grid).unflatten(0, frames.shape)
    return {"maps": {"cells": chosen.flatten(3).transpose(2, 3).flatten(1, 2)}}


def _random_frames(counts: Tensor, available: int, wanted: int) -> Tensor:
    """(B, wanted) different real frames of each video, repeated only where it has fewer."""
    numbers = torch.arange(max(available, wanted), device=counts.device)
    order = (
        torch.rand(len(counts), available, device=counts.device) + (numbers[:available] >= counts[:, None])
    ).argsort()
    return order.gather(1, numbers[:wanted] % counts[:, None].clamp(min=1))


def _spread_frames(counts: Tensor, wanted: int) -> Tensor:
    return ((torch.arange(wanted, device=counts.device) + 0.5) * counts[:, None] / wanted).long()


def meta_loss(model: ConceptAttention, batch: Batch, *, settings: ConceptSettings) -> tuple[Tensor, Tensor]:
    """Eq. 6 on one caption (``words`` and ``targets``, (T, B)) of each of B different videos."""
    context = model.encode(batch["videos"])
    hidden, attention = (part[:, :, 0] for part in model.read(context, batch["words"][..., None]))
    running = batch["words"] != END
    losses = functional.cross_entropy(model.output(hidden).flatten(0, 1), batch["targets"].flatten(), reduction="none")
    loss = (losses * running.flatten()).sum() / running.sum()  # eq. 4
    if settings.alignment and hidden.shape[1] > 1:
        last = hidden[running.sum(dim=0) - 1, torch.arange(hidden.shape[1], device=hidden.device)]
        aligned = cross_modal_loss(
            model.align_video(context["mean"]), model.align_sentence(last), margin=settings.margin
        )
        loss = loss + settings.alignment * aligned
    if settings.coverage:
        loss = loss + settings.coverage * (1 - (attention * running[..., None]).sum(dim=0)).square().mean()
    return loss, loss


def attention_task(
    model: ConceptAttention, train: Split, val: Split | None, vocabulary: Vocabulary, settings: ConceptSettings
) -> Task:
    """An epoch shows each video once, with one of its captions and some of its keyframes, both drawn at random."""
    device, table = next(model.parameters()).device, train.captions
    size = max(2, min(settings.attention_batch, len(table.counts) // 8))

    def batches(random: np.random.Generator) -> Iterator[Batch]:
        parts = in_batches(random.permutation(len(table.counts)), size)
        for rows, (maps, counts) in zip(parts, train.maps.batches(parts), strict=True):
            captions = table.starts[rows] + random.integers(table.counts[rows])
            longest = int(table.lengths[captions].max())
            steps = longest
            if device.type == "cuda":  # CUDA graphs need few shapes.
                steps = 8 * math.ceil(longest / 8)
            targets = np.ascontiguousarray(table.ids[captions, :steps].T)
            yield {
                "videos": _as_cells(maps, _random_frames(counts, maps.shape[1], settings.frames), settings.grid),
                "words": to_device(teacher_inputs(targets), device),
                "targets": to_device(targets, device),
            }

    return Task(
        name="attention",
        model=model,
        objective=partial(meta_loss, model, settings=settings),
        steps_per_epoch=math.ceil(len(table.counts) / size),
        batches=batches,
        validate=None if val is None else partial(_validate, model, val, _references(val), vocabulary, settings),
        # BLEU-4 on a small validation set is too noisy to choose an epoch by.
        rank=lambda metrics: (-metrics["val_loss"],),
    )


def _references(split: Split) -> References:
    return References(dict(zip(split.corpus.ids, split.corpus.captions, strict=True)))


def _with_all_captions(split: Split, device: torch.device) -> Iterator[tuple[np.ndarray, Tensor, Tensor, np.ndarray]]:
    """Rows, maps, frame counts and targets (T, B, K) of every video, a few at a time."""
    table = split.captions
    parts = in_batches(np.arange(len(table.counts)), max(1, _CAPTIONS_AT_ONCE[device.type] // int(table.counts.max())))
    for rows, (maps, counts) in zip(parts, split.maps.batches(parts), strict=True):
        steps = table.lengths[table.rows_of(rows)[0]].max()
        yield rows, maps, counts, np.ascontiguousarray(table.by_video(rows).transpose(2, 0, 1)[:steps])


def _validate(
    model: ConceptAttention, val: Split, references: References, vocabulary: Vocabulary, settings: ConceptSettings
) -> Metrics:
    """The figures of the paper's Tables IV and V: BLEU-4 of greedy captions, and teacher-forced top-5 accuracy."""
    device = next(model.parameters()).device
    totals, contexts = torch.zeros(3, device=device), []
    found: list[list[str]] = []
    for rows, maps, counts, targets in _with_all_captions(val, device):
        context = model.encode(_as_cells(maps, _spread_frames(counts, settings.frames), settings.grid))
        words, wanted = to_device(teacher_inputs(targets), device), to_device(targets, device)
        real = (words != END) & (wanted[0] != END)
        logits, wanted = model.output(model.read(context, words).hidden[real]), wanted[real]
        hits = (logits.topk(min(5, logits.shape[1])).indices == wanted[:, None]).sum()
        totals += torch.stack([functional.cross_entropy(logits, wanted, reduction="sum"), hits, real.sum()])
        contexts.append(context)
        if rows[-1] + 1 - len(found) >= _CAPTIONS_AT_ONCE[device.type] or rows[-1] + 1 == len(val.corpus.ids):
            joined = {key: torch.cat([each[key] for each in contexts]) for key in context}
            greedy = beam_search(model, joined, beam=1, max_tokens=MAX_WORDS, length_penalty=0)
            found += map(vocabulary.decode, greedy.tolist())
            contexts.clear()
    loss, hit_count, count = totals.tolist()
    bleu = references.score(dict(zip(val.corpus.ids, found, strict=True))).corpus["Bleu_4"]
    return {"val_loss": loss / count, "val_top5": hit_count / count, "val_Bleu_4": float(bleu)}


@torch.no_grad()
def masks_of(
    model: ConceptAttention, split: Split, class_of_word: np.ndarray, classes: int, settings: ConceptSettings
) -> Iterator[tuple[str, np.ndarray]]:
    """Each video's masks (T, K, H, W): per class, the union of the attention that predicts any of its words.

    ``class_of_word`` is -1 for a word of no class. Keyframes are read in groups of the size used in training.
    """
    device, size = next(model.parameters()).device, settings.frames
    for rows, maps, counts, targets in _with_all_captions(split, device):
        videos, frames, _, height, width = maps.shape
        shape = (settings.grid, settings.grid) if settings.grid else (height, width)
        words = to_device(teacher_inputs(targets), device)
        named = functional.one_hot(to_device(class_of_word[targets] + 1, device), classes + 1)[..., 1:].float()
        groups = math.ceil(frames / size)
        masks = torch.zeros(videos, groups * size, classes, height, width, dtype=torch.bool, device=device)
        for group in range(groups):
            numbers = group + groups * torch.arange(size, device=device)
            context = model.encode(_as_cells(maps, numbers % counts[:, None].clamp(min=1), settings.grid))
            attention = model.read(context, words).attention
            scaled_over = attention.unflatten(-1, (size, -1)) if settings.mask_scaling == "frame" else attention
            marked = pseudo_masks(scaled_over, threshold=settings.mask_threshold).reshape(attention.shape)
            votes = torch.einsum("tbkp,tbkc->bcp", marked.float(), named).reshape(-1, size, *shape)
            votes = functional.adaptive_avg_pool2d((votes > 0).float(), (height, width))
            masks[:, numbers] = (votes >= 0.5).unflatten(0, (videos, classes)).transpose(1, 2)
        for row, count, mask in zip(rows, counts.tolist(), masks.cpu().numpy(), strict=True):
            yield split.corpus.ids[row], mask[:count].astype(np.uint8)
