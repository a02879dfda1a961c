"""Captions a store's items with a trained run."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from reelcache.cache_schema.store import Store
from reelcache.devices import choose_device
from reelcache.errors import UsageError
from reelcache.eval.tokenizer import join_tokens
from reelcache.models.captioner import Captioner
from reelcache.models.ensemble import Ensemble
from reelcache.models.search import beam_search
from reelcache.models.settings.training import MAX_BEAM
from reelcache.train.data.caption_table import in_batches
from reelcache.train.data.videos import VideoTable
from reelcache.train.loop.fit import training_on
from reelcache.train.trained import TrainedRun

_HYPOTHESES_AT_ONCE = {"cpu": 320, "cuda": 5120}


class _Tables:
    """The same items as each member of an ensemble reads them."""

    def __init__(self, tables: Sequence[VideoTable]) -> None:
        self._tables, self.ids, self.device = tables, tables[0].ids, tables[0].device

    def batches(self, rows: Sequence[np.ndarray]) -> Iterator[Any]:
        return zip(*(table.batches(rows) for table in self._tables), strict=True)


def choose_beam(run: TrainedRun, beam: int | None) -> int:
    if beam is not None and not 1 <= beam <= MAX_BEAM:
        raise UsageError(f"--beam {beam} must be from 1 to {MAX_BEAM}.")
    return beam or run.settings.beam


@torch.no_grad()
def search_table(run: TrainedRun, model: Captioner, table: "VideoTable | _Tables", beam: int) -> list[list[str]]:
    """The words of each of the table's items."""
    heavy = run.settings.attention or not run.vocabulary.tokens_are_words
    size = _HYPOTHESES_AT_ONCE[table.device.type] // beam // (4 if heavy else 1)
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
        models, tables = [], []
        for member in run.members:
            model, statistics = member.load(target)
            models.append(model)
            tables.append(VideoTable(store, member.inputs, ids, member.settings, target))
            tables[-1].standardise(statistics)
        if len(models) == 1:
            found = search_table(run, models[0], tables[0], beam)
        else:
            found = search_table(run, Ensemble(models), _Tables(tables), beam)
        return dict(zip(ids, map(join_tokens, found), strict=True))
