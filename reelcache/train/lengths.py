"""Decides a run's ``max_words``, so that no caption is cut unless the user has asked for that."""

import logging
from dataclasses import replace

from reelcache.errors import ReelcacheError
from reelcache.models.vocabulary import Vocabulary
from reelcache.runs.settings import MAX_WORDS, RunSettings
from reelcache.train.data.corpus import Corpus

logger = logging.getLogger(__name__)


def with_room_for(train: Corpus, vocabulary: Vocabulary, settings: RunSettings) -> RunSettings:
    """The settings, with ``max_words`` raised to the longest of the captions."""
    lengths = vocabulary.lengths(train.flat)
    if (longest := max(lengths)) <= settings.model.max_words:
        return settings
    if longest > MAX_WORDS:
        owners = [id for id, captions in zip(train.ids, train.captions, strict=True) for _ in captions]
        raise ReelcacheError(
            f"A caption of {owners[lengths.index(longest)]!r} has {longest:,} words, and a model takes at most "
            f"{MAX_WORDS:,}. Correct it, or have long captions cut with --set max_words=N."
        )
    return replace(settings, model=replace(settings.model, max_words=longest))


def note_cut_captions(train: Corpus, vocabulary: Vocabulary, max_words: int) -> None:
    if cut := sum(length > max_words for length in vocabulary.lengths(train.flat)):
        logger.info("max_words=%d cuts %d of the %d training captions", max_words, cut, len(train.flat))
