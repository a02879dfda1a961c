"""Checks that stores mean the same by their ids, before they are merged."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from reelcache.cache_schema.container.ledger import Ledger
from reelcache.cache_schema.identity import require_unshifted, tie
from reelcache.cache_schema.records import NO_ANNOTATION, Annotation, Source
from reelcache.cache_schema.store import Store
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError


def require_made_alike(name: str, stores: Sequence[Store]) -> None:
    first, *others = [store for store in stores if name in store]
    for other in others:
        if first[name].provenance.fingerprint != other[name].provenance.fingerprint:
            lines = "".join(f"\n  {line}" for line in first[name].provenance.differences(other[name].provenance))
            raise ReelcacheError(
                f"{name!r} was made in different ways ({first.location} -> {other.location}):{lines}\n"
                "One name cannot hold both. Leave it out with --feature, or extract one of them again."
            )


def superseded_items(stores: Sequence[Store], ledger: Ledger, *, last_wins: bool) -> list[set[str]]:
    """For each store, the ids that a later one has from another file. Without ``last_wins`` they are refused."""
    superseded: list[set[str]] = [set() for _ in stores]
    if len(stores) < 2:
        return superseded
    if not last_wins:
        _require_numbered_alike(stores)
    files = [_files_of(store) for store in stores]
    for later, store in enumerate(stores):
        for earlier in range(later):
            shared = files[earlier].keys() & files[later].keys()
            ids = {id for id in shared if files[earlier][id].isdisjoint(files[later][id])}
            ids = {id for id in ids if not ledger.is_withdrawn(id)}
            if ids and not last_wins:
                raise ReelcacheError(
                    f"{len(ids):,} ids ({some(sorted(ids))}) are of other files in {store.location} than in "
                    f"{stores[earlier].location}. To keep both, extract from the folder above, so that ids hold their "
                    "folder. If the later files are new versions of the same videos, add --last-wins."
                )
            superseded[earlier] |= ids
    return superseded


def joined_annotations(stores: Sequence[Store], ledger: Ledger, *, last_wins: bool) -> dict[str, Annotation]:
    """A later store may add to an item's annotation. Without ``last_wins`` it may change nothing in it."""
    if len(stores) == 1:
        return stores[0].annotations()
    items = {id: source for store in stores for id, source in store.item_sources().items()}
    joined: dict[str, Annotation] = {}
    for store in stores:
        own = {id: note for id, note in store.annotations().items() if not _is_withdrawn(id, items, ledger)}
        newer = tie(own, items, {})  # One store's captions may have waited for another's items.
        newer = {id: note for id, note in newer.items() if not ledger.is_withdrawn(id)}
        disputed = [id for id in newer if id in joined and not _only_adds(joined[id], newer[id])]
        if disputed and not last_wins:
            raise ReelcacheError(
                f"{len(disputed):,} items ({some(disputed)}) have other captions, splits or categories in "
                f"{store.location} than in an earlier store. Add --last-wins to take the later ones."
            )
        joined |= {id: joined.get(id, NO_ANNOTATION).updated_by(note) for id, note in newer.items()}
    return joined


def _require_numbered_alike(stores: Sequence[Store]) -> None:
    """Stores with files in common are compared by those. Others have only their ids to go by."""
    ids = [set(store.item_sources()) or store.annotated_ids() for store in stores]
    has_media = [any(store[name].provenance.reader for name in store) for store in stores]
    for earlier, later in combinations(range(len(stores)), 2):
        if not (has_media[earlier] and has_media[later]):
            advice = (
                f"Put what {stores[later].location} holds into the other store with `annotate` or `import` and "
                "--shift {step}. If the ids are right as they are, add --last-wins."
            )
            require_unshifted(ids[later], ids[earlier], advice=advice)


def _is_withdrawn(name: str, items: Mapping[str, Source], ledger: Ledger) -> bool:
    return ledger.is_withdrawn(name) or (name not in items and ledger.knows_name(name))


def _files_of(store: Store) -> dict[str, set[tuple]]:
    """Each item's files by their content. Other features' sources are checksums of values, not files."""
    files: dict[str, set[tuple]] = {}
    for name in store:
        made = store[name].provenance
        if made.kind != "imported" and not made.derived_from and not made.from_annotations:
            for id, source in store[name].records.sources().items():
                if source.hash:
                    files.setdefault(id, set()).add(source.content)
    return files


def _only_adds(earlier: Annotation, later: Annotation) -> bool:
    merged = earlier.updated_by(later)
    return (
        set(earlier.timed()) <= set(merged.timed())
        and earlier.split in (None, merged.split)
        and earlier.category in (None, merged.category)
    )
