"""Tells whether a new pack may take the place of what is there."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reelcache.cache_schema.container.ledger import Ledger
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import NO_ANNOTATION, Annotation
from reelcache.cache_schema.store import Store, open_store
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError


@dataclass(frozen=True)
class PackPlan:
    """What a pack is going to hold. ``owners`` has for each feature and id the store that its record comes from."""

    owners: Mapping[str, Mapping[str, Store]]
    annotations: Mapping[str, Annotation]
    about: Mapping[str, str]
    ledger: Ledger


def objection_to_replacing(target: Path, plan: PackPlan) -> str | None:
    """What would be lost, apart from withdrawn items. A folder that holds anything but a pack is refused outright."""
    if not target.exists():
        return None
    try:
        old = open_store(target)
    except ReelcacheError:
        old = None
    if target.is_dir() and not (old and _holds_only(target, old)):
        raise ReelcacheError(f"{target} is not a packed store, or holds other files too. Choose another name.")
    if old is None:
        return "it is not a packed store"
    for name in old:
        if lost := _lost_values(old[name], plan):
            return lost
    if ids := [id for id, note in old.annotations().items() if _has_less(id, note, plan)]:
        return f"the new pack would lack captions, splits or categories of {some(ids)}"
    if keys := sorted(old.about.keys() - plan.about.keys()):
        return f"the new pack would lack its {' and '.join(keys)}"
    return None


def _holds_only(folder: Path, pack: Store) -> bool:
    names = {path.name for path in folder.iterdir()}
    return not pack.live and names <= {"zarr.json", *pack.contents.snapshot.segments[0].groups}


def _lost_values(old: Feature, plan: PackPlan) -> str | None:
    owners = plan.owners.get(old.name, {})
    ids = [id for id in old.ids if not plan.ledger.is_withdrawn(id)]
    if lost := [id for id in ids if id not in owners or id not in owners[id][old.name]]:
        return f"the new pack would lack {old.name!r} of {some(lost)}"
    if ids and owners[ids[0]][old.name].provenance.fingerprint != old.provenance.fingerprint:
        return f"its {old.name!r} was made in another way"
    if ids and old.provenance.reader:
        same = sum(old.records[id].source.content == owners[id][old.name].records[id].source.content for id in ids)
        if 2 * same < len(ids):  # A few edited files do not make another data set.
            return f"its {old.name!r} is of other files"
    return None


def _has_less(id: str, old: Annotation, plan: PackPlan) -> bool:
    new = plan.annotations.get(id, NO_ANNOTATION)
    lost_label = bool((old.split and not new.split) or (old.category and not new.category))
    return (len(new.captions) < len(old.captions) or lost_label) and not plan.ledger.is_withdrawn(id)
