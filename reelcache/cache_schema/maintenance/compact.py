"""Tidies a live store: merges its segments, drops dead records and removes features.

It is safe beside writers, readers and other compactions, and under a kill, by one rule: a segment is deleted only
after each of its records is either beaten by a newer one or copied to a segment that is already published.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from reelcache.cache_schema.container.files import clear_leftovers, discard, disk_usage
from reelcache.cache_schema.container.live import CLAIMS, SEGMENTS, newest_generation
from reelcache.cache_schema.container.segments import INDEX_SUFFIX, LatestRecords, Segment, publish_segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, WEIGHTS_SUFFIX
from reelcache.cache_schema.feature import item_sizes
from reelcache.cache_schema.maintenance.merge import Parts, merged_annotations, merged_feature
from reelcache.cache_schema.maintenance.verify import Damage, verify_store
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import Store, open_store
from reelcache.progress import Progress, silent

# A merged segment is full when it has both. The first bounds the spare disk needed; the second, the number of files.
_FULL_BYTES = 4 * 1024**3
_FULL_ITEMS = 10_000


@dataclass(frozen=True)
class Compaction:
    """``damaged`` lists the items that could not be copied, and are now recorded as failed."""

    files_before: int
    files_after: int
    bytes_before: int
    bytes_after: int
    leftovers: int
    damaged: list[Damage]


def remove_feature(location: str | os.PathLike[str], name: str) -> int:
    """Remove a feature, freeing its name, and give its number of items. Compaction frees the space."""
    store = open_store(location)
    with store.writer() as writer:
        count = len(store[name])
        writer.remove_feature(name)
        if name + WEIGHTS_SUFFIX in store:
            writer.remove_feature(name + WEIGHTS_SUFFIX)
    return count


def compact_store(location: str | os.PathLike[str], *, progress: Progress = silent) -> Compaction:
    """Merge a live store's segments into a few large ones, and clear what dead writers left behind."""
    store = open_store(location)
    folder = store.contents.folder()
    files_before, bytes_before = disk_usage(folder)
    leftovers = sum(clear_leftovers(folder / part) for part in ("", CLAIMS, SEGMENTS))
    damaged: list[Damage] = []
    while True:
        try:
            _compact(store, progress)
            break
        except DamageError:
            if not store.contents.was_compacted(store.contents.reopened()):
                before, damaged = damaged, verify_store(location, progress=progress).damaged
                if len(damaged) == len(before) and not store.contents.was_compacted(store.contents.reopened()):
                    raise
            store.refresh()
    files_after, bytes_after = disk_usage(folder)
    return Compaction(files_before, files_after, bytes_before, bytes_after, leftovers, damaged)


def _compact(store: Store, progress: Progress) -> None:
    folder = store.contents.folder() / SEGMENTS
    overall = {group: store.contents.latest(group) for group in [*store.contents.claimed, ANNOTATIONS]}
    for batch in _batches(store):
        kept = {group: parts for group, latest in overall.items() if (parts := _survivors(latest, batch))}
        count = sum(len(rows) for parts in kept.values() for _, rows in parts)
        if len(batch) == 1 and batch[0].indexed and count == sum(_counts(batch[0])) and not batch[0].metadata_damage():
            continue
        groups = {
            name: merged_feature(
                name,
                store[name].provenance,
                store.contents.snapshot.claims[name].number,
                parts,
                partial(progress, f"merging {name}"),
            )
            if name != ANNOTATIONS
            else merged_annotations(parts)
            for name, parts in kept.items()
        }
        if groups:
            publish_segment(folder, store.format, newest_generation(segment.name for segment in batch), groups)
        for segment in batch:
            # The index file goes first: alone, it would mean that the segment was lost.
            (folder / segment.name).with_suffix(INDEX_SUFFIX).unlink(missing_ok=True)
            discard(folder / segment.name)


def _counts(segment: Segment) -> list[int]:
    return [len(segment.column(group, "generations")) for group in segment.groups]


def _batches(store: Store) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    size = items = 0
    for segment in store.contents.snapshot.segments:
        if store.contents.snapshot.foreign_groups(segment):
            continue
        batch.append(segment)
        features = segment.groups.keys() - {ANNOTATIONS}
        size += sum(item_sizes(segment, name, segment.fields(name)).sum() for name in features)
        items += max(_counts(segment), default=0)
        if size >= _FULL_BYTES and items >= _FULL_ITEMS:
            yield batch
            batch, size, items = [], 0, 0
    if batch:
        yield batch


def _survivors(overall: LatestRecords, batch: list[Segment]) -> Parts:
    """The batch's records that nothing beats. A copy outside the batch does not count: it may be deleted next."""
    local = LatestRecords(overall.group, [segment for segment in batch if segment in overall.segments])
    positions = local.in_order()
    rivals = np.fromiter((overall.positions[id] for id in local.column("ids")[positions]), np.int64)
    unbeaten = np.ones(len(positions), bool)
    for name in local.deciding_columns:
        unbeaten &= local.column(name)[positions] == overall.column(name)[rivals]
    # An index file can outlive its segment, when a compaction takes the segment before its writer has finished.
    unbeaten &= local.present[positions] | ~overall.present[rivals]
    return list(local.by_segment(positions[unbeaten]))
