"""Chooses a run's captions by consensus: which samples are drawn, and what is known of the training captions."""

import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import torch

from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.eval.consensus import rank_by_consensus
from reelcache.models import first_sampling, sampling
from reelcache.models.captioner import Captioner, Context
from reelcache.models.known_phrases import KnownPhrases, phrases_of
from reelcache.ngrams import DocumentFrequencies
from reelcache.runs.learnt import item_prints
from reelcache.train.data.corpus import read_corpus
from reelcache.train.loop.fit import training_on
from reelcache.train.trained import TrainedRun

logger = logging.getLogger(__name__)

# Samples at the model's own temperature stand in for the references. Cooler ones are the likelier winners.
_COOL_TEMPERATURE, _COOL_SHARE = 0.6, 3
_FEWEST_CAPTIONS_OF_A_PHRASE = 5

Ranking = list[tuple[list[str], float]]
"""The words and the score of each of an item's captions, best first."""


def training_frequencies(run: TrainedRun, documents: Sequence[Sequence[Sequence[str]]]) -> DocumentFrequencies:
    """How common the n-grams are, given each example's captions. A run keeps this, so it must give no caption away."""
    frequencies = DocumentFrequencies.of_documents(documents)
    if run.has_first_consensus:
        return frequencies
    distinct = set(map(tuple, chain.from_iterable(documents)))
    in_captions = DocumentFrequencies.of_documents([[caption] for caption in distinct])
    return frequencies.only(in_captions.keys[in_captions.counts >= _FEWEST_CAPTIONS_OF_A_PHRASE])


class ConsensusSearch:
    """What the run does not hold of its training captions is looked for in its own store, and then in ``store``."""

    def __init__(self, run: TrainedRun, model: Captioner, store: Store, device: torch.device) -> None:
        self._run, self._model, self._device = run, model, device
        self._frequencies = _frequencies(run, store)
        self._speaker = None
        if (length := run.members[0].phrase_length) and (captions := _learnt_captions(run, store)):
            ids = run.vocabulary.encode(captions, run.settings.model.max_words)
            self._speaker = KnownPhrases(model, phrases_of(ids, model.specials, length)).to(device)

    @torch.no_grad()
    def ranked(self, video: Any, searched: list[str], count: int) -> Ranking:
        """The candidates for a batch of one ``video``, whose caption by beam search is ``searched``.

        Each video draws from the same seed, so that its caption does not depend on which others are captioned.
        """
        with training_on(self._device, seed=0):
            context = self._model.encode(video)
            if self._speaker is None:
                counts = {1.0: count, _COOL_TEMPERATURE: math.ceil(count / _COOL_SHARE)}
                samples, cool = self._draw(self._model, context, counts)
                candidates = [searched, *cool, *samples]
            else:  # Free samples tell best what is in the video, even where they are no sentences.
                (samples,) = self._draw(self._model, context, {1.0: count})
                (candidates,) = self._draw(self._speaker, context, {1.0: count})
        return rank_by_consensus(candidates or [searched], samples or [searched], self._frequencies)

    def _draw(self, model: Captioner, context: Context, counts: dict[float, int]) -> list[list[list[str]]]:
        draw = first_sampling.draw_captions if self._run.has_first_consensus else sampling.draw_captions
        drawn = draw(model, context, counts, max_tokens=self._run.max_tokens)
        return [list(filter(None, map(self._run.vocabulary.decode, samples))) for samples in drawn]


def _stores_at_hand(run: TrainedRun, store: Store) -> Iterator[Store]:
    for path in run.local_paths(run.stores):
        with contextlib.suppress(ReelcacheError):
            yield run.open_store(path)
    yield store


def _frequencies(run: TrainedRun, store: Store) -> DocumentFrequencies:
    """For a run that did not keep them, they are counted in a store."""
    if (kept := run.members[0].read_frequencies()) is not None:
        return kept
    for source in _stores_at_hand(run, store):
        with contextlib.suppress(ReelcacheError):
            if captions := read_corpus(source, run.features, "train").captions:
                return training_frequencies(run, captions)
    logger.warning("The training captions of %s are not at hand, so the consensus weighs all n-grams alike", run.folder)
    return DocumentFrequencies.of_phrases(documents=2, counts={})


def _learnt_captions(run: TrainedRun, store: Store) -> list[list[str]]:
    """Those of the run's training captions that a store still has, unchanged."""
    learnt = {(item.id, item.captions) for item in (run.members[0].learnt or {}).get("train", ())}
    for source in _stores_at_hand(run, store):
        with contextlib.suppress(ReelcacheError):
            train = read_corpus(source, run.features, "train")
            prints = item_prints(source, run.features, train.items)
            if same := {item.id for item in prints if (item.id, item.captions) in learnt}:
                pairs = zip(train.items, train.captions, strict=True)
                return [caption for item, captions in pairs if item in same for caption in captions]
    logger.warning(
        "%s learnt from few captions, and takes its grammar from them. They are not at hand, so its captions may not "
        "be whole sentences. Keep the run together with its store.",
        run.folder,
    )
    return []
