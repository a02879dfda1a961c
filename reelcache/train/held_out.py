"""Finds the items of a split that a run has seen, so that its score is of the others."""

import contextlib
from collections.abc import Iterator, Sequence

from reelcache.cache_schema.footage import shared_footage
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import is_seeded
from reelcache.errors import ReelcacheError
from reelcache.runs import old_formats
from reelcache.runs.folder import ENSEMBLE
from reelcache.runs.learnt import UNKNOWN_START, Learnt, Overlap, item_prints, joined, overlap
from reelcache.train.data.corpus import read_corpus
from reelcache.train.trained import TrainedRun


def seen_by(run: TrainedRun, store: Store, items: Sequence[str], split: str) -> Overlap:
    """Other cuts of a training video are held out only if someone has chosen to split that video."""
    scored = item_prints(store, run.features, items)
    whole_files = any(item.footage.is_cut for item in scored) and _has_seeded_splits(store)
    return overlap(learnt_by(run, store), scored, split=split, whole_files=whole_files)


def _has_seeded_splits(store: Store) -> bool:
    annotations = store.annotation_columns()
    pairs = zip(annotations.column("ids").tolist(), annotations.column("splits").tolist(), strict=True)
    splits = {item: split for item, split in pairs if split}
    return is_seeded(splits, shared_footage(store))


def learnt_by(run: TrainedRun, store: Store) -> Learnt:
    """The items that the run lists. If it lists none, they are those of a store whose captions have its digest."""
    if run.model == ENSEMBLE and run.learnt and UNKNOWN_START in run.learnt:
        return joined([learnt_by(member, store) for member in run.members])
    if run.learnt is not None:
        return run.learnt
    for source in _with_own_store(run, store):
        annotations = source.annotation_columns()
        corpora = {split: read_corpus(source, run.features, split, annotations) for split in ("train", "val")}
        captions = [(corpus.ids, corpus.captions) for corpus in corpora.values()]
        first = old_formats.data_digest(captions, "")
        if run.data in (first, old_formats.data_digest(captions, first)):  # It may have begun from such a run.
            return {split: item_prints(source, run.features, one.items) for split, one in corpora.items()}
    return {UNKNOWN_START: []}


def _with_own_store(run: TrainedRun, store: Store) -> Iterator[Store]:
    yield store
    for path in run.local_paths(run.stores)[:1]:
        with contextlib.suppress(ReelcacheError):
            yield run.open_store(path)
