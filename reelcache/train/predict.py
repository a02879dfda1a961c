"""Captions a store's items with a trained run."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.store import Store
from reelcache.captions.tokenizer import join_tokens
from reelcache.devices import choose_device
from reelcache.eval.detokenizer import detokenize
from reelcache.models.captioner import Captioner
from reelcache.models.ensemble import Ensemble
from reelcache.models.search import beam_search, ranked_beams
from reelcache.runs.settings import SearchSettings
from reelcache.train.consensus_search import ConsensusSearch, Ranking
from reelcache.train.data.caption_table import in_batches
from reelcache.train.data.videos import VideoTable
from reelcache.train.loop.fit import training_on
from reelcache.train.trained import TrainedRun

_HYPOTHESES_AT_ONCE = {"cpu": 320, "cuda": 5120}
_LOGITS_AT_ONCE = 2**25  # 128 MB in float32.
# A training step scores at least about this many words for each of its videos.
_HYPOTHESES_PER_BATCH_VIDEO = 32


class ScoredCaption(NamedTuple):
    """``score`` is what the search ranks by: the log-probability for each token, or the agreement in a consensus."""

    caption: str
    score: float


class _Tables:
    """The same items as each member of an ensemble reads them."""

    def __init__(self, tables: Sequence[VideoTable]) -> None:
        self._tables, self.ids, self.device = tables, tables[0].ids, tables[0].device

    def batches(self, rows: Sequence[np.ndarray]) -> Iterator[Any]:
        return zip(*(table.batches(rows) for table in self._tables), strict=True)


def _videos_at_once(run: TrainedRun, device: torch.device, beam: int) -> int:
    """How many videos are searched together. A large vocabulary or a small ``batch_videos`` makes them fewer."""
    hypotheses = min(_HYPOTHESES_AT_ONCE[device.type], _LOGITS_AT_ONCE // len(run.vocabulary))
    if run.settings.model.attention or not run.vocabulary.tokens_are_words:
        hypotheses //= 4  # Each also has its own keys and values.
    if run.settings.fit.batch_videos is not None:
        hypotheses = min(hypotheses, _HYPOTHESES_PER_BATCH_VIDEO * run.settings.fit.batch_videos)
    return max(1, hypotheses // beam)


@torch.no_grad()
def search_table(
    run: TrainedRun, model: Captioner, table: "VideoTable | _Tables", search: SearchSettings
) -> list[list[str]]:
    """The words that beam search finds for each of the table's items."""
    size = _videos_at_once(run, table.device, search.beam)
    captions = []
    for videos in table.batches(in_batches(np.arange(len(table.ids)), size)):
        context = model.encode(videos)
        found = beam_search(
            model,
            context,
            beam=search.beam,
            max_tokens=run.max_tokens,
            length_penalty=search.length_penalty,
        )
        captions += [run.vocabulary.decode(ids) for ids in found.tolist()]
    return captions


@torch.no_grad()
def _beams(run: TrainedRun, model: Captioner, table: "VideoTable | _Tables", search: SearchSettings) -> list[Ranking]:
    size = _videos_at_once(run, table.device, search.beam)
    rankings = []
    for videos in table.batches(in_batches(np.arange(len(table.ids)), size)):
        tokens, scores = ranked_beams(
            model,
            model.encode(videos),
            beam=search.beam,
            max_tokens=run.max_tokens,
            length_penalty=search.length_penalty,
        )
        for best, *others in map(zip, tokens.tolist(), scores.tolist()):
            used = [best, *(beam for beam in others if beam[1] > -math.inf)]
            rankings.append([(run.vocabulary.decode(ids), score) for ids, score in used])
    return rankings


class Predictor:
    """A run's captioner on its device, loaded once for any number of stores."""

    def __init__(self, run: TrainedRun, *, device: str) -> None:
        self._run, self._device = run, choose_device(device)
        with training_on(self._device, seed=0):
            self._members = [(member, *member.load(self._device)) for member in run.members]
        models = [model for _, model, _ in self._members]
        self._model = models[0] if len(models) == 1 else Ensemble(models)
        self._consensus: ConsensusSearch | None = None

    def ranked(
        self, store: Store, examples: Sequence[Example], search: SearchSettings, count: int = 1
    ) -> dict[Example, list[ScoredCaption]]:
        """Up to ``count`` different captions of each example, best first."""
        with training_on(self._device, seed=0):
            table = self._table(store, examples)
            rankings = _beams(self._run, self._model, table, search)
            if search.candidates:
                self._consensus = self._consensus or ConsensusSearch(self._run, self._model, store, self._device)
                videos = table.batches(in_batches(np.arange(len(examples)), 1))
                rankings = [
                    self._consensus.ranked(video, beams[0][0], search.candidates)
                    for video, beams in zip(videos, rankings, strict=True)
                ]
        return {example: self._as_text(ranking, count) for example, ranking in zip(examples, rankings, strict=True)}

    def _table(self, store: Store, examples: Sequence[Example]) -> "VideoTable | _Tables":
        tables = []
        for member, _, statistics in self._members:
            tables.append(VideoTable(store, member.inputs, examples, member.settings.model, self._device))
            tables[-1].standardise(statistics)
        return tables[0] if len(tables) == 1 else _Tables(tables)

    def _as_text(self, ranking: Ranking, count: int) -> list[ScoredCaption]:
        scores: dict[str, float] = {}
        for words, score in ranking:
            scores.setdefault(detokenize(" ".join(words) if self._run.tokens_are_spaced else join_tokens(words)), score)
            if len(scores) == count:
                break
        return [ScoredCaption(*pair) for pair in scores.items()]


def predict(
    run: TrainedRun, store: Store, examples: Sequence[Example], *, search: SearchSettings, device: str
) -> dict[Example, str]:
    ranked = Predictor(run, device=device).ranked(store, examples, search)
    return {example: captions[0].caption for example, captions in ranked.items()}
