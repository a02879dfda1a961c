"""Takes items and features out of a live store, restores items, and renames features."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from reelcache.cache_schema.container import live, tables
from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.ledger import restoration_rows, withdrawal_rows
from reelcache.cache_schema.container.publish import claim_name, publish_segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, LEDGER, WEIGHTS_SUFFIX
from reelcache.cache_schema.copies.splitting import keeping_the_draw
from reelcache.cache_schema.identity import items_to_withdraw
from reelcache.cache_schema.listings import erase_withdrawn_names
from reelcache.cache_schema.maintenance.merge import merged_feature
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, despite_compaction, open_store
from reelcache.captions.files import read_id_list
from reelcache.captions.ids import id_key, match_ids, plain_id, some
from reelcache.errors import ReelcacheError, UsageError
from reelcache.progress import Progress, silent

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Removal:
    """The ids of the items that were withdrawn, and the listed ids that the store does not have."""

    removed: list[str]
    unknown: list[str]


def remove_feature(location: PathLike, name: str) -> int:
    """Remove a feature, freeing its name, and give its number of items. Compaction frees the space."""
    store = open_store(location)
    with store.writer() as writer:
        count = len(store[name])
        writer.remove_feature(name)
        if name + WEIGHTS_SUFFIX in store:
            writer.remove_feature(name + WEIGHTS_SUFFIX)
    return count


def remove_items(location: PathLike, items: PathLike | Iterable[str]) -> Removal:
    """Withdraw items from every feature and from the captions, all at once. Compaction then erases their bytes.

    ``items`` are ids, or a file with one on each line. An id may have its file's extension, but not other folders.
    The items stay out, whatever is extracted, annotated or merged, until ``restore_items``.
    """
    listed = read_id_list(items) if isinstance(items, str | os.PathLike) else list(items)
    store = open_store(location)
    with store.locked():
        annotations = store.annotations()
        known = {*annotations, *(id for name in store for id in store[name].records)}
        removed = items_to_withdraw(listed, known)
        keys = set(map(id_key, removed))
        unknown = [name for name in dict.fromkeys(listed) if id_key(name) not in keys]
        if not removed:
            raise ReelcacheError(
                f"None of the ids ({some(listed) or 'there are none'}) is in {location} ({some(sorted(known))})."
            )
        store.upgrade()
        # The name that a caption once waited under would otherwise stay in the store for good.
        deleted = store.contents.latest(ANNOTATIONS).positions.keys() - known
        former_names = match_ids(deleted, removed, strict=False).keys()
        media = [store[name].records for name in store if store[name].provenance.reader]

        def ledger_in(generation: int) -> dict[str, tables.GroupData]:
            rows: dict[str, int] = {}
            for name in sorted(former_names):
                rows |= {tables.id_digest(name): generation} | restoration_rows(name, generation)
            for id in sorted(removed):
                alias = annotations[id].source_id if id in annotations else None
                files = [source for records in media if id in records and (source := records[id].source).hash]
                rows |= withdrawal_rows(id, [] if alias is None else [str(alias)], files, generation)
            return {LEDGER: tables.ledger_table(rows)}

        with keeping_the_draw(store, annotations, removed):
            publish_segment(store.contents, ledger_in)
            erase_withdrawn_names(store.contents.reopened())
    return Removal(sorted(removed), unknown)


def restore_items(location: PathLike, items: PathLike | Iterable[str]) -> list[str]:
    """Let withdrawn items be extracted and annotated again, and give their ids. ``items`` is as in ``remove_items``."""
    listed = read_id_list(items) if isinstance(items, str | os.PathLike) else list(items)
    store = open_store(location)
    with store.locked():
        spellings = {spelling for name in listed for spelling in (name, plain_id(name), id_key(name))}
        restored = sorted(filter(store.contents.ledger.is_withdrawn, spellings))
        if not restored:
            raise ReelcacheError(f"None of the ids ({some(listed) or 'there are none'}) is withdrawn from {location}.")
        store.upgrade()

        def ledger_in(generation: int) -> dict[str, tables.GroupData]:
            rows = {key: at for id in restored for key, at in restoration_rows(id, generation).items()}
            return {LEDGER: tables.ledger_table(rows)}

        publish_segment(store.contents, ledger_in)
    return restored


def rename_feature(location: PathLike, old: str, new: str, *, progress: Progress = silent) -> int:
    """Give a feature another name, and give its number of items. It is copied; compaction frees the old copy."""
    tables.require_feature_name(new)
    if new.lower() == old.lower():
        raise UsageError(f"{new!r} must differ from {old!r} in more than letter case.")
    store = open_store(location)
    with store.locked():
        _require_free(store, old, new)
        store.upgrade()
        count, claims, folder = len(store[old]), store.contents.snapshot.claims, store.contents.folder()
        pairs = {old + end: new + end for end in ("", WEIGHTS_SUFFIX) if old + end in store}
        made = {source: _renamed(store[source].provenance, new) for source in pairs}
        numbers = {name: _number_to_claim(claims.get(name)) for name in pairs.values()}

        def copy(records: dict[str, LatestRecords]) -> None:
            groups = {
                pairs[source]: merged_feature(
                    source,
                    made[source],
                    numbers[pairs[source]],
                    list(latest.by_segment(latest.in_order())),
                    partial(progress, f"copying {source}"),
                )
                for source, latest in records.items()
            }
            publish_segment(store.contents, lambda _: groups)

        def copy_all() -> Contents:
            copy({source: store.contents.latest(source) for source in pairs})
            return store.contents

        def copy_late() -> None:
            if late := [segment for segment in store.contents.holders(old, claims[old]) if segment.name not in seen]:
                copy({old: LatestRecords(old, late, store.contents.ledger.void_until)})

        # The segment comes before its claim, so that a kill never leaves the new name empty.
        seen = {segment.name for segment in despite_compaction([store], copy_all).snapshot.segments}
        for source, name in pairs.items():
            claim_name(folder, name, made[source], claims)
        for source in pairs:
            claim_name(folder, source, None, claims)
        # From now on a job that adds to the old name is stopped. What it has published meanwhile goes along.
        store.refresh()
        despite_compaction([store], copy_late)
    return count


def _number_to_claim(latest: live.Claim | None) -> int:
    """A name that is in use keeps its number, and one that was removed gets the next."""
    if latest is None:
        return 0
    return latest.number if latest.provenance else latest.number + 1


def _require_free(store: Store, old: str, new: str) -> None:
    store[old].require_undamaged()
    if readers := [name for name in store if old in store[name].provenance.derived_from]:
        raise ReelcacheError(
            f"{', '.join(readers)} is computed from {old!r} under that name. Remove it first, and extract it again."
        )
    for other in store.contents.snapshot.claims:
        if other != new and other.lower() == new.lower():
            raise ReelcacheError(f"{new!r} and the store's {other!r} differ only in case. Choose another name.")
    # A renaming that was killed half-way has left the same records under both names.
    if new in store and not (
        store[new].provenance.fingerprint == store[old].provenance.fingerprint
        and len(store[new].records)
        and store[new].records.items() <= store[old].records.items()
    ):
        raise ReelcacheError(f"The store already holds {new!r}. Choose another name, or remove that feature first.")


def _renamed(provenance: Provenance, name: str) -> Provenance:
    if "spec" not in provenance.notes:
        return provenance
    head, comma, options = provenance.notes["spec"].partition(",")
    return replace(provenance, notes=provenance.notes | {"spec": f"{name}={head.rpartition('=')[2]}{comma}{options}"})
