"""A pretrained language model's files and tokens. No code from its folder runs."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from reelcache.captions.tokenizer import join_tokens, tokenize
from reelcache.errors import ReelcacheError, UsageError
from reelcache.models.vocabulary import Specials, Vocabulary
from reelcache.pretrained import load_network, load_part
from reelcache.runs.places import split_revision

_TOKENS_PER_WORD = 2


def _refusal(name: str) -> str:
    return f"lm:{name} cannot be loaded as a causal language model"


def _whereabouts(name: str) -> dict[str, Any]:
    location, revision = split_revision(name)
    if revision and os.path.isdir(os.path.expanduser(location)):
        raise UsageError(f"lm:{location} is a folder, and revision= is for a model on the Hugging Face Hub.")
    return {"location": location, "revision": revision, "refusal": _refusal(name)}


def load_language_model(name: str) -> Any:
    network, missing = load_network("AutoModelForCausalLM", **_whereabouts(name))
    if missing:
        raise ReelcacheError(f"The weights of lm:{name} lack {', '.join(missing[:3])}.")
    return network


@functools.lru_cache(maxsize=1)
def _tokenizer(name: str) -> Any:
    tokenizer = load_part("AutoTokenizer", **_whereabouts(name))
    if tokenizer.eos_token_id is None or len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise ReelcacheError(f"lm:{name} needs its own tokenizer, with a token that ends a text.")
    return tokenizer


class Pieces(Vocabulary):
    """The tokens of the model ``name``, which can spell words that no training caption has."""

    name: ClassVar[str]
    tokens_are_words = False

    def __init__(self, words: Sequence[str] = ()) -> None:
        tokenizer = self._tokenizer = _tokenizer(self.name)
        self.words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        if words and list(words) != self.words:
            raise ReelcacheError(f"lm:{self.name} has other tokens than when the run was trained.")
        end = tokenizer.eos_token_id
        start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self.specials = Specials(end, start, never=tuple(sorted(set(tokenizer.all_special_ids) - {end})))

    @classmethod
    def count(cls, captions: Sequence[Sequence[str]], min_count: int | None) -> Self:
        return cls()

    def max_tokens(self, max_words: int) -> int:
        return _TOKENS_PER_WORD * max_words

    def lengths(self, captions: Sequence[Sequence[str]]) -> list[int]:
        pairs = zip(captions, self._spelt(captions), strict=True)
        return [max(len(words), math.ceil(len(tokens) / _TOKENS_PER_WORD)) for words, tokens in pairs]

    def _spelt(self, captions: Sequence[Sequence[str]]) -> list[list[int]]:
        # The leading space gives the first word the same tokens as it has elsewhere.
        texts = [" " + join_tokens(caption) for caption in captions]
        return self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def encode(self, captions: Sequence[Sequence[str]], max_words: int) -> np.ndarray:
        rows = self._spelt([caption[:max_words] for caption in captions])
        rows = [row[: self.max_tokens(max_words)] for row in rows]
        ids = np.full((len(rows), max(map(len, rows)) + 1), self.specials.end, np.int64)
        for target, row in zip(ids, rows, strict=True):
            target[: len(row)] = row
        return ids

    def decode(self, ids: Any) -> list[str]:
        ids = [*ids, self.specials.end]
        return list(tokenize(self._tokenizer.decode(ids[: ids.index(self.specials.end)])))
