"""Chooses the defaults that suit a training's data. ``docs/training.md`` lists them.

The papers' models and users' own keep the defaults that they declare.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from reelcache.cache_schema.store import Store
from reelcache.cache_schema.word_vectors import has_text_side
from reelcache.errors import ReelcacheError
from reelcache.models.vocabulary import UNKNOWN, Vocabulary
from reelcache.runs.folder import Run
from reelcache.runs.settings import RunSettings, default_batch_videos, default_min_count, names_a_beam
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.training_data import TrainingData
from reelcache.train.word_embeddings import WordEmbeddings

logger = logging.getLogger(__name__)

CANDIDATES = 256
# Each key is the most captions for which its value holds.
_LSTM_SIZES = {20_000: (256, 6e-3), 100_000: (320, 4e-3), math.inf: (512, 2e-3)}
_PHRASE_LENGTHS = {150: 4, 1000: 3}
_EPOCHS, _FEWEST_STEPS, _CAPTIONS_IN_A_BATCH = 5, 120, 160
_SENTENCES_FOR_A_COUNT, _ENOUGH_SENTENCES = 4000, 250_000
_PACE_KEYS = {"learning_rate", "schedule", "batch_videos"}


def suited_defaults(
    model: str,
    plain: RunSettings,
    given: Mapping[str, Any],
    data: TrainingData,
    *,
    store: Store,
    names: Sequence[str],
    words: WordEmbeddings,
) -> dict[str, Any]:
    """``plain`` are the settings without these defaults, and ``names`` the features that the run reads."""
    if model not in ("lstm", "transformer") and not model.startswith("lm:"):
        return {}
    suited: dict[str, Any] = {}
    captions = len(data.learnt.flat)
    if data.sentences and (least := captions // _SENTENCES_FOR_A_COUNT) > default_min_count(captions):
        suited["min_count"] = least  # The long tail of a large file's words costs much time, and is hardly ever said.
    min_count = plain.model.min_count or suited.get("min_count")
    if "word_prior" not in given and _can_have_prior(data.learnt, min_count, store, names, words):
        suited["word_prior"] = True
    if model.startswith("lm:"):
        return suited
    is_calibrated = plain.objective.objective == "xe" and not plain.objective.label_smoothing
    if is_calibrated and not _names_a_search(given):
        suited["candidates"] = CANDIDATES
    if model == "transformer" and not data.train.ids:
        suited["attention"] = False  # Sentences have no frames.
    if model == "lstm" and (plain.model.hinted or suited.get("word_prior")):
        suited |= _hinted_lstm(data, given)
    return suited


def _hinted_lstm(data: TrainingData, given: Mapping[str, Any]) -> dict[str, Any]:
    """Hints leave less to learn, so a small LSTM does best, in a few epochs at a high learning rate."""
    examples, captions = len(data.learnt.ids), len(data.learnt.flat)
    hidden, learning_rate = next(sizes for most, sizes in _LSTM_SIZES.items() if len(data.train.flat) <= most)
    suited: dict[str, Any] = {"hidden": hidden, "dropout": 0.35}
    if _PACE_KEYS & given.keys():  # The other keys of the pace would not suit the user's.
        return suited
    batch, epochs = default_batch_videos(examples), _EPOCHS
    if data.sentences:  # Each is an example with a single caption, and many teach enough in one or two passes.
        batch = suited["batch_videos"] = max(batch, min(_CAPTIONS_IN_A_BATCH, captions // 50) * examples // captions)
        epochs = min(epochs, math.ceil(_ENOUGH_SENTENCES / captions))
    epochs = max(epochs, math.ceil(_FEWEST_STEPS * batch / examples))
    return suited | {"learning_rate": learning_rate, "schedule": "cosine", "epochs": epochs}


def phrase_length(data: TrainingData, suited: Mapping[str, Any], start: Run | None) -> int:
    """Few captions teach no grammar. The fewer they are, the longer the phrases that a default consensus keeps to."""
    if data.sentences or not suited.get("candidates") or (start is not None and not start.phrase_length):
        return 0
    return next((length for most, length in _PHRASE_LENGTHS.items() if len(data.train.flat) <= most), 0)


def still_suited(suited: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of a run that resumes: those that it began with, unless the user now asks for another search."""
    return {key: value for key, value in suited.items() if key != "candidates" or not _names_a_search(given)}


def inherited_defaults(suited: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of a run with ``--init``. A consensus that the starting run had by default stays a default."""
    if not suited.get("candidates"):
        return {}
    return {"candidates": 0 if _names_a_search(given) else suited["candidates"]}


def _names_a_search(given: Mapping[str, Any]) -> bool:
    return "candidates" in given or names_a_beam(given)


def _can_have_prior(
    corpus: Corpus, min_count: int | None, store: Store, names: Sequence[str], words: WordEmbeddings
) -> bool:
    if not (joint := [name for name in names if has_text_side(store[name].provenance)]):
        return False
    vocabulary = Vocabulary.count(corpus.flat, min_count).words[UNKNOWN + 1 :]
    try:
        for name in joint:
            words.require(name, vocabulary)
    except ReelcacheError as error:
        logger.warning("This run has no word prior, which would make its captions better. %s", error)
        return False
    return True
