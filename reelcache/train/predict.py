"""Captions a store's items with a trained run."""

from collections.abc import Sequence

import numpy as np
import torch

from reelcache.cache_schema.store import Store
from reelcache.devices import choose_device
from reelcache.errors import UsageError
from reelcache.models.captioner import Captioner
from reelcache.models.search import beam_search
from reelcache.models.settings.training import MAX_BEAM
from reelcache.train.data.caption_table import in_batches
from reelcache.train.data.videos import VideoTable
from reelcache.train.loop.fit import training_on
from reelcache.train.trained import TrainedRun

_HYPOTHESES_AT_ONCE = {"cpu": 320, "cuda": 5120}


def choose_beam(run: TrainedRun, beam: int | None) -> int:
    if beam is not None and not 1 <= beam <= MAX_BEAM:
        raise UsageError(f"--beam {beam} must be from 1 to {MAX_BEAM}.")
    return beam or run.settings.beam


@torch.no_grad()
def search_table(run: TrainedRun, model: Captioner, table: VideoTable, beam: int) -> list[list[str]]:
    """The words of each of the table's items."""
    size = _HYPOTHESES_AT_ONCE[table.device.type] // beam // (4 if run.settings.attention else 1)
    captions = []
    for videos in table.batches(in_batches(np.arange(len(table.ids)), max(1, size))):
        context = model.encode(videos)
        found = beam_search(
            model,
            context,
            beam=beam,
            max_tokens=run.vocabulary.max_tokens(run.settings.max_words),
            length_penalty=run.settings.length_penalty,
        )
        captions += [run.vocabulary.decode(ids) for ids in found.tolist()]
    return captions


def predict(run: TrainedRun, store: Store, ids: Sequence[str], *, beam: int, device: str) -> dict[str, str]:
    target = choose_device(device)
    with training_on(target, seed=0):
        model, statistics = run.load(target)
        table = VideoTable(store, run.inputs, ids, run.settings, target)
        table.standardise(statistics)
        return dict(zip(ids, map(" ".join, search_table(run, model, table, beam)), strict=True))
