"""The examples of a split that have both captions and features."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import numpy as np

from reelcache.allocator import garbage_collection_paused
from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.keys import keys_of
from reelcache.cache_schema.container.tables import source_rows
from reelcache.cache_schema.examples import Example, timed_examples
from reelcache.cache_schema.feature import checksums_at
from reelcache.cache_schema.lengths import require_spans_within
from reelcache.cache_schema.records import ABSENT, OK
from reelcache.cache_schema.store import Store
from reelcache.cache_schema.written_captions import model_warnings
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError
from reelcache.seals import digest_of_lists

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """``captions[i]`` are the tokenized captions of ``examples[i]``; each has at least one."""

    examples: list[Example]
    captions: list[list[list[str]]]

    @cached_property
    def ids(self) -> list[str]:
        return [example.id for example in self.examples]

    @cached_property
    def items(self) -> list[str]:
        """The video of each example. The spans of a video are several examples."""
        return [example.item for example in self.examples]

    @cached_property
    def flat(self) -> list[list[str]]:
        return list(chain.from_iterable(self.captions))

    def digest(self) -> str:
        return digest_of_lists(self.ids, self.captions)


def usable_ids(store: Store, names: Sequence[str], ids: Sequence[str]) -> list[str]:
    """Those of ``ids`` for which every feature is stored or known to be absent, and at least one is stored.

    An item whose features no longer belong together is an error, as training on it would go wrong silently.
    """
    return list(compress(ids, _are_usable(store, names, ids)))


def _are_usable(store: Store, names: Sequence[str], ids: Sequence[str]) -> np.ndarray:
    keys = keys_of(ids)
    complete, has_values = np.ones(len(ids), bool), np.zeros(len(ids), bool)
    for name in names:
        store[name].require_undamaged(ids)
        latest = store.contents.latest(name)
        statuses = latest.statuses(latest.index.find(keys))
        complete &= (statuses == OK) | (statuses == ABSENT)
        has_values |= statuses == OK
    usable = np.flatnonzero(complete & has_values)
    from_media = [name for name in names if store[name].provenance.reader]
    if len(from_media) > 1:
        first = _source_hashes(store, from_media[0], keys[usable])
        for name in from_media[1:]:
            if len(changed := usable[_source_hashes(store, name, keys[usable]) != first]):
                raise ReelcacheError(
                    f"The file of {ids[changed[0]]!r} changed between the extraction of {' and '.join(from_media)}. "
                    "Run `reelcache extract` again with all of them."
                )
    for name in names:
        for source in (key for key in store[name].provenance.derived_from if key in store):
            if len(stale := usable[_are_stale(store, name, source, keys[usable])]):
                raise ReelcacheError(
                    f"{name!r} of {ids[stale[0]]!r} is older than the {source!r} that it is computed from. "
                    f"Extract {name!r} again."
                )
    return complete & has_values


def _source_hashes(store: Store, name: str, keys: np.ndarray) -> np.ndarray:
    latest = store.contents.latest(name)
    return np.array([row[2] for row in source_rows(latest.take("sources", latest.index.find(keys)))], object)


def _are_stale(store: Store, name: str, source: str, keys: np.ndarray) -> np.ndarray:
    """For each item, whether ``source`` has another record of it than the one that ``name`` was computed from."""
    latest = store.contents.latest(source)
    positions = latest.index.find(keys)
    return (positions >= 0) & (np.array(checksums_at(latest, positions), object) != _source_hashes(store, name, keys))


def read_corpus(store: Store, names: Sequence[str], split: str, annotations: AnnotationColumns | None = None) -> Corpus:
    annotations = store.annotation_columns() if annotations is None else annotations
    rows = annotations.in_order(np.flatnonzero(annotations.column("splits") == split))
    timed_rows = rows[annotations.timed_counts[rows] > 0]
    require_spans_within(store, annotations.annotations(timed_rows), outcome="Nothing was trained.")
    timed = timed_examples(annotations, timed_rows)
    examples, captions = [], []
    for item, whole in zip(annotations.column("ids")[rows].tolist(), annotations.captions(rows), strict=True):
        for example, texts in timed[item].items() if item in timed else [(Example(item), whole)]:
            # The copies have no spare room, which a million lists would feel.
            if tokenized := [tokens.copy() for tokens in map(tokenize, texts) if tokens]:
                examples.append(example)
                captions.append(tokenized.copy())
    items = [example.item for example in examples]
    usable = _are_usable(store, names, items)
    if skipped := set(compress(items, ~usable)):
        logger.info("%s: skipped %d of %d captioned items, which lack features", split, len(skipped), len(set(items)))
    return Corpus(list(compress(examples, usable)), list(compress(captions, usable)))


def training_corpora(store: Store, names: Sequence[str], *, need_captions: bool = True) -> tuple[Corpus, Corpus]:
    """The training and validation examples. There may be none of the second."""
    annotations = store.annotation_columns()
    with garbage_collection_paused():
        train, val = (read_corpus(store, names, split, annotations) for split in ("train", "val"))
    if need_captions and not len(annotations):
        raise ReelcacheError(f"{store.location} has no captions. Add them with `reelcache annotate`.")
    if need_captions and not train.ids:
        splits = Counter(split or None for split in annotations.column("splits"))
        raise ReelcacheError(
            f"No item of the train split has captions and {', '.join(names)}. Items by split: {dict(splits)}. "
            "Do the ids in the caption file match the files' names? `reelcache annotate` takes --id-map and --split."
        )
    if not val.ids:
        logger.warning("No validation item has features, so the last epoch is kept rather than the best")
    for warning in model_warnings(store, val.items):
        logger.warning("In validation, %s", warning)
    return train, val
