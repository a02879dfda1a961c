"""Tidies a live store: merges its segments and drops dead records.

It is safe beside writers, readers and other compactions, and under a kill, by one rule: a segment is deleted only
after each of its records is either beaten by a newer one or copied to a segment that is already published.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from reelcache.cache_schema.container import generations, live
from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.items import item_sizes
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.manifest import Manifest
from reelcache.cache_schema.container.segments import INDEX_SUFFIX, SUFFIXES, Segment, write_segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, LEDGER, ledger_table
from reelcache.cache_schema.maintenance.merge import Parts, merged_annotations, merged_feature
from reelcache.cache_schema.maintenance.verify import Damage, verify_store
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import Store, open_store
from reelcache.cache_schema.word_vectors import forget_unsaid_words
from reelcache.progress import Progress, silent

# A merged segment is full when it has both. The first bounds the spare disk needed; the second, the number of files.
_FULL_BYTES = 4 * 1024**3
_FULL_ITEMS = 10_000
_DELETING_THREADS = 8


@dataclass(frozen=True)
class Compaction:
    """``damaged`` lists the items that could not be copied. They are marked, and their segments left as they are."""

    files_before: int
    files_after: int
    bytes_before: int
    bytes_after: int
    leftovers: int
    damaged: list[Damage]


def compact_store(location: str | os.PathLike[str], *, progress: Progress = silent) -> Compaction:
    """Merge a live store's segments into a few large ones, and clear what dead writers left behind."""
    store = open_store(location)
    folder = store.contents.folder()
    files_before, bytes_before = folder.usage()
    store.upgrade()
    leftovers = sum(
        map(folder.clear_leftovers, ("", live.CLAIMS, live.SEGMENTS, generations.HEAD, generations.TICKETS))
    )
    while True:
        try:
            forget_unsaid_words(store)
            _compact(store, progress)
            break
        except DamageError:
            before = store.contents
            if not before.was_compacted(before.reopened()):
                verify_store(location, progress=progress)
            store.refresh()
            if not before.was_compacted(store.contents) and _marked(before) == _marked(store.contents):
                raise
    files_after, bytes_after = folder.usage()
    damaged = [Damage(name, id, store[name].records[id].reason, True) for name, id in _marked(store.contents)]
    return Compaction(files_before, files_after, bytes_before, bytes_after, leftovers, damaged)


def _marked(contents: Contents) -> list[tuple[str, str]]:
    return [(name, id) for name in contents.claimed for id in sorted(contents.latest(name).hidden)]


def _compact(store: Store, progress: Progress) -> None:
    contents = store.contents
    overall = {group: contents.latest(group) for group in [*contents.claimed, ANNOTATIONS]}
    for batch in _batches(contents):
        kept = {group: parts for group, latest in overall.items() if (parts := _survivors(latest, set(batch)))}
        count = sum(len(rows) for parts in kept.values() for _, rows in parts)
        if len(batch) == 1 and batch[0].indexed and count == sum(_counts(batch[0])) and not batch[0].metadata_damage():
            continue
        needed = dict.fromkeys(segment for parts in kept.values() for segment, _ in parts)
        with contents.folder().at_hand([f"{live.SEGMENTS}/{segment.name}" for segment in needed]) as folder:
            copies = {segment: segment.copy_in(f"{folder}/{live.SEGMENTS}") for segment in needed}
            kept = {group: [(copies[segment], rows) for segment, rows in parts] for group, parts in kept.items()}
            _merge(store, batch, kept, progress)
        _delete(contents, [segment.stem for segment in batch])
    _delete(contents, contents.snapshot.spent)
    _delete_tickets(contents)


def _merge(store: Store, batch: list[Segment], kept: dict[str, Parts], progress: Progress) -> None:
    """Publish a segment that replaces the batch, with each group's ``kept`` records."""
    contents, stems = store.contents, [segment.stem for segment in batch]
    groups = {}
    for name, parts in kept.items():
        if name == ANNOTATIONS:
            groups[name] = merged_annotations(parts)
        else:
            claim, on_copied = contents.snapshot.claims[name].number, partial(progress, f"merging {name}")
            groups[name] = merged_feature(name, store[name].provenance, claim, parts, on_copied)
    # Withdrawals are kept for ever, in case an older segment comes back from a copy or a rival compaction.
    replaced = {*stems, *(old for one in batch for old in one.replaces)}
    groups[LEDGER] = ledger_table(contents.ledger.rows, replaced, contents.about)
    merged = generations.new_stem(generations.newest_generation(stems))
    write_segment(contents.folder(), f"{live.SEGMENTS}/{merged}", store.format, groups)


def _delete(contents: Contents, stems: list[str]) -> None:
    folder = contents.folder()

    def delete(stem: str) -> None:
        # The index file goes first: alone, it would mean that the segment was lost.
        folder.delete(f"{live.SEGMENTS}/{stem}{INDEX_SUFFIX}")
        folder.delete(f"{live.SEGMENTS}/{stem}{SUFFIXES[contents.format]}")

    _in_threads(delete, stems)


def _delete_tickets(contents: Contents) -> None:
    """Only the tickets of generations without a segment stay, to say that none is missing."""
    folder, snapshot = contents.folder(), contents.snapshot
    found = set(map(generations.generation_of, {segment.stem for segment in snapshot.segments} | snapshot.replaced()))
    begun_at = Manifest.read(folder.files, folder.root).generation or 0
    _in_threads(folder.delete, generations.spent_tickets(folder, found, up_to=begun_at))


def _in_threads(delete: Callable[[str], None], names: list[str]) -> None:
    with ThreadPoolExecutor(_DELETING_THREADS) as pool:  # Each file is a wait on the disk or the network.
        list(pool.map(delete, names))


def _counts(segment: Segment) -> list[int]:
    return [len(segment.column(group, "generations")) for group in segment.groups if group != LEDGER]


def _batches(contents: Contents) -> Iterator[list[Segment]]:
    """A segment whose values cannot be read is left alone, since the rest of it may yet arrive."""
    waiting = {
        segment
        for latest in map(contents.latest, contents.claimed)
        for segment, _ in latest.by_segment(np.sort(np.fromiter(latest.hidden.values(), np.int64)))
    }
    batch: list[Segment] = []
    size = items = 0
    for segment in contents.snapshot.segments:
        if segment in waiting or contents.snapshot.foreign_groups(segment):
            continue
        batch.append(segment)
        size += sum(item_sizes(segment, name, segment.fields(name)).sum() for name in segment.features)
        items += max(_counts(segment), default=0)
        if size >= _FULL_BYTES and items >= _FULL_ITEMS:
            yield batch
            batch, size, items = [], 0, 0
    if batch:
        yield batch


def _survivors(overall: LatestRecords, batch: set[Segment]) -> Parts:
    """The batch's records that nothing beats. A copy outside the batch does not count: it may be deleted next."""
    positions = np.flatnonzero(np.repeat([segment in batch for segment in overall.segments], np.diff(overall.starts)))
    ids = overall.column("ids")[positions]
    rivals = np.fromiter(map(overall.positions.get, ids.tolist(), [-1] * len(ids)), np.int64, len(ids))
    unbeaten = rivals >= 0
    for name in overall.deciding_columns:
        unbeaten &= overall.column(name)[positions] == overall.column(name)[rivals]
    # An index file can outlive its segment, when a compaction takes the segment before its writer has finished.
    unbeaten &= overall.present[positions] | ~overall.present[rivals]
    once = np.unique(rivals[unbeaten], return_index=True)[1]
    return list(overall.by_segment(np.sort(positions[unbeaten][once])))
