"""Finds the items of a split that a run has seen, so that its score is of the others."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice

from reelcache.cache_schema.container.tables import SPLIT_BY_COLUMN
from reelcache.cache_schema.copies.groups import Items, joined_copies, near_copies, telling_feature
from reelcache.cache_schema.footage import footage_of, shared_footage
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import Footage, is_seeded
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
    learnt = learnt_by(run, store)
    lookalikes = _lookalikes(run, store, learnt)
    return overlap(learnt, scored, split=split, whole_files=whole_files, lookalikes=lookalikes)


def _has_seeded_splits(store: Store) -> bool:
    annotations = store.annotation_columns()
    rows = zip(*(annotations.column(name).tolist() for name in ("ids", "splits", SPLIT_BY_COLUMN)), strict=True)
    return is_seeded({item: split for item, split, by_copy in rows if split and not by_copy}, shared_footage(store))


def _lookalikes(run: TrainedRun, store: Store, learnt: Learnt) -> dict[str, list[Footage]]:
    """For each item of the store, what its near copies were made from. They may also lie in the run's own store."""
    if (feature := telling_feature(store)) is None:
        return {}
    parts = [Items(store, feature, feature.ids)]
    here = set(footage_of(store, feature.ids).values())
    elsewhere = sorted({item.id for items in learnt.values() for item in items if item.footage not in here})
    for own in islice(_with_own_store(run, store), 1, None) if elsewhere else ():
        if twins := [name for name in own if own[name].provenance.fingerprint == feature.provenance.fingerprint]:
            ids = [item for item, part in footage_of(own, elsewhere).items() if part not in here]
            parts.append(Items(own, own[twins[0]], [item for item in ids if item in own[twins[0]]]))
    found: dict[str, list[Footage]] = {}
    for group in joined_copies(near_copies(parts)):
        made_from = [part for at, item in group for part in footage_of(parts[at].store, [item]).values()]
        found |= {item: made_from for at, item in group if at == 0}
    return found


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
