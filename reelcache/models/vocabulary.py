"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.runs.settings import default_min_count

END, START, UNKNOWN = 0, 1, 2
_SPECIALS = ("<end>", "<start>", "<unk>")


class Specials(NamedTuple):
    """``end`` pads too, and may be ``start``. ``never`` are the tokens that are never worth saying."""

    end: int
    start: int
    never: tuple[int, ...]


class Vocabulary:
    """A caption is a list of words. A subclass may encode it as other tokens."""

    specials = Specials(END, START, never=(START, UNKNOWN))
    tokens_are_words = True

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(words) if index >= len(_SPECIALS)}

    @classmethod
    def count(cls, captions: Sequence[Sequence[str]], min_count: int | None) -> "Vocabulary":
        """The words that occur at least ``min_count`` times, the commonest first."""
        least = min_count or default_min_count(len(captions))
        counts = Counter(chain.from_iterable(captions))
        kept = [word for word, count in counts.items() if count >= least and word not in _SPECIALS]
        if not kept:
            raise ReelcacheError(f"No word occurs {least} times in the training captions. Try --set min_count=1.")
        return cls([*_SPECIALS, *sorted(kept, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def max_tokens(self, max_words: int) -> int:
        return max_words

    def lengths(self, captions: Sequence[Sequence[str]]) -> list[int]:
        """For each caption, the least ``max_words`` that leaves it whole."""
        return [len(caption) for caption in captions]

    def encode(self, captions: Sequence[Sequence[str]], max_words: int) -> np.ndarray:
        """Ids (N, longest + 1), each row cut to ``max_words`` and then ended and padded with END."""
        lengths = np.minimum([len(caption) for caption in captions], max_words)
        ids = np.full((len(captions), lengths.max() + 1), END, np.int64)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = [
            self._ids.get(word, UNKNOWN) for caption in captions for word in caption[:max_words]
        ]
        return ids

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index] for index in takewhile(lambda index: index != END, ids)]
