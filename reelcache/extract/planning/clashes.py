"""Keeps an id from passing to another file, and a withdrawn file from coming back."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, compress
from pathlib import Path

from reelcache.cache_schema.container.keys import IdList, keys_of
from reelcache.cache_schema.identity import require_unshifted
from reelcache.cache_schema.records import Record, Source
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.planning.identify import folder_digest, identify, size_and_time
from reelcache.extract.planning.settled import are_settled
from reelcache.extract.planning.sources import Item

_SAMPLES_OF_A_MOVE = 3


def withdrawn_among(store: Store, items: Sequence[Item]) -> set[str]:
    """The ids that are withdrawn, and the new ids of withdrawn items' files."""
    ledger = store.contents.ledger
    found = {item.id for item in items if ledger.is_withdrawn(item.id)}
    if ledger.has_traces:
        is_stored = store.are_items(keys_of(item.id for item in items))
        for item in compress(items, ~is_stored):
            if item.id in found or not os.path.exists(item.clip.path):
                continue
            if ledger.knows_size(size_and_time(item.clip.path)[0]) and ledger.knows_file(identify(item)):
                found.add(item.id)
    return found


def require_aligned(store: Store, ids: IdList) -> None:
    """Refuse the first videos of a store if their numbers are off by one against its captions or imported features."""
    if not any(store.contents.latest(name).index.has(ids.index.keys).any() for name in _from_media(store)):
        require_unshifted(
            ids.ids,
            {*store.annotated_ids(), *store.item_sources()},
            advice="Extract into a new store, and then annotate it or import into it with --shift {back}. "
            "If the ids are right as they are, add --overwrite.",
        )


def other_files(store: Store, items: Sequence[Item], all_shards: Sequence[Item]) -> list[Item]:
    """The items whose id the store has from another file, rather than from an earlier state of the same one.

    A changed file counts as edited if it has its old name and place, and is not one of a folder in which all have
    changed, as on a camera's reused card.
    """
    changed, unchanged_folders = _compare(store, items)
    if changed and len(all_shards) > len(items):
        changed, unchanged_folders = _compare(store, all_shards)
    whole_files = defaultdict(set)
    for item, record in changed:
        if record.status != "failed" and not record.partial:
            whole_files[_folder(item)].add(item.clip.path)

    def is_edited(item: Item, source: Source) -> bool:
        if os.path.basename(source.path) != os.path.basename(item.label):
            return False
        if source.folder == folder_digest(folder := _folder(item)):
            return folder in unchanged_folders or len(whole_files[folder]) <= 1
        return not source.folder and folder in unchanged_folders  # Its place was not noted.

    own = {item.id for item in items}
    return [item for item, record in changed if item.id in own and not is_edited(item, record.source)]


def _compare(store: Store, items: Sequence[Item]) -> tuple[list[tuple[Item, Record]], set[str]]:
    """The items whose file no record is of, each with one of its records, and the folders above the other items."""
    settled = are_settled(store, items, _from_media(store)[:1])
    changed, unchanged_folders = [], set(map(_folder, compress(items, settled)))
    items = list(compress(items, ~settled))
    media = [store[name].records.among(item.id for item in items) for name in _from_media(store) if items]
    confirmed: Counter[tuple[str, str]] = Counter()
    for item in items:
        records = (record for held in media if (record := held.get(item.id)) and record.source.hash)
        if (first := next(records, None)) is None or not os.path.exists(item.clip.path):
            continue
        if any(_is_of_file(record.source, item, confirmed) for record in chain([first], records)):
            unchanged_folders.add(_folder(item))
        else:
            changed.append((item, first))
    return changed, unchanged_folders | {str(above) for folder in unchanged_folders for above in Path(folder).parents}


def _from_media(store: Store) -> list[str]:
    return [name for name in store if store[name].provenance.reader]


def _folder(item: Item) -> str:
    return os.path.dirname(item.clip.path)


def clash_error(items: Sequence[Item]) -> ReelcacheError:
    more = f", and so it is with {len(items) - 1:,} more" if len(items) > 1 else ""
    return ReelcacheError(
        f"The store's item {items[0].id!r} was extracted from another file than {items[0].clip.path!r}{more}. "
        "To keep both, extract into another store, or from the folder above, so that the new ids hold their folder. "
        "If these are new versions of the same videos, add --overwrite: they take over the items and their captions."
    )


def forget_other_files(store: Store, items: Sequence[Item], extracted: Sequence[str]) -> None:
    """The features that are not being ``extracted`` must not go on showing the former files."""
    with store.writer() as writer:
        for name in store:
            stale = [item for item in items if item.id in store[name].records]
            made = store[name].provenance
            if stale and (made.reader or made.derived_from) and name not in extracted:
                writer.declare(name, made)
                for item in stale:
                    writer.fail(name, item.id, Source(path=item.label), "its file was replaced; extract it again")


def _is_of_file(source: Source, item: Item, confirmed: Counter[tuple[str, str]]) -> bool:
    """Files that were unpacked in one go can share their size and time, so a moved folder is sampled by content."""
    size, mtime_ns = size_and_time(item.clip.path)
    if size != source.size:
        return False
    move = source.folder, folder_digest(_folder(item))
    in_place = source.folder in ("", move[1]) or confirmed[move] >= _SAMPLES_OF_A_MOVE
    if in_place and mtime_ns == source.mtime_ns:
        return True
    same = identify(item).content_hash == source.content_hash
    confirmed[move] += same
    return same
