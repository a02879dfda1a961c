"""Reads a whole store against its checksums, and marks what is lost for extraction."""

import os
from dataclasses import dataclass, field

from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.live import SEGMENTS
from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.feature import Records, scan
from reelcache.cache_schema.records import DAMAGED, FAILED, Annotation, DamageError
from reelcache.cache_schema.store import Store, open_store
from reelcache.progress import Progress, silent


@dataclass(frozen=True)
class Damage:
    """A lost item. It is ``recorded`` once the store lists it as failed, which makes `extract` redo it."""

    feature: str
    id: str
    reason: str
    recorded: bool = False


@dataclass
class Verification:
    """``checked`` counts each item once for each of its features. ``problems`` is damage that is not one item's."""

    checked: int = 0
    damaged: list[Damage] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.damaged or self.problems)


def verify_store(location: str | os.PathLike[str], *, record: bool = True, progress: Progress = silent) -> Verification:
    """Check every item. With ``record``, a writable live store notes each damaged one as failed; nothing is deleted."""
    store = open_store(location)
    while True:
        result, endangered = _check(store.contents, progress)
        if result.ok or not store.live:
            return result
        checked = store.contents
        store.refresh()
        if not checked.was_compacted(store.contents):
            break
    if record and not checked.remote and os.access(checked.folder() / SEGMENTS, os.W_OK):
        _record(result, endangered, checked, store)
    return result


def _check(contents: Contents, progress: Progress) -> tuple[Verification, dict[str, Annotation]]:
    """Also gives the annotations that survive only in an index file."""
    result, in_use = Verification(), set()
    total = sum(len(contents.latest(name).stored) for name in contents.claimed)
    for name in contents.claimed:
        latest = contents.latest(name)
        for id, item in scan(latest, latest.stored):
            if isinstance(item, DamageError):
                result.damaged.append(Damage(name, id, f"{DAMAGED}: {item}"))
            result.checked += 1
            if result.checked % 64 == 0 or result.checked == total:
                progress("verifying", result.checked, total)
        in_use |= {segment for segment, _ in latest.by_segment(latest.stored)}
        failed = latest.with_status(FAILED)
        for id, reason in zip(latest.column("ids")[failed], latest.column("reasons")[failed], strict=True):
            if reason.startswith(DAMAGED):
                result.damaged.append(Damage(name, id, reason, recorded=True))
    latest = contents.latest(ANNOTATIONS)
    annotated = dict(latest.by_segment(latest.in_order()))
    endangered: dict[str, Annotation] = {}
    for segment in contents.snapshot.segments:
        if not contents.live:
            segment.load_columns()
        elif (segment in in_use or segment in annotated) and (damage := segment.metadata_damage()):
            result.problems.append(f"{damage}. `reelcache compact` rewrites what is intact.")
            endangered |= segment.annotations(annotated[segment]) if segment in annotated else {}
        for name in contents.snapshot.foreign_groups(segment):
            result.problems.append(
                f"{segment.name} holds {name!r} with other settings than this store's, which is ignored. "
                "Move it back to the store that it came from."
            )
    for reason in contents.snapshot.unreadable.values():
        result.problems.append(
            f"{reason}. Its index file is lost too, so its items cannot be named. "
            f"Run `extract` and `annotate` again, then delete it from {SEGMENTS}/."
        )
    return result, endangered


def _record(result: Verification, endangered: dict[str, Annotation], checked: Contents, fresh: Store) -> None:
    current = fresh.annotations() if endangered else {}
    declared, seen = set(), {name: Records(checked.latest(name)) for name in checked.claimed}
    with fresh.writer() as writer:
        for at, damage in enumerate(result.damaged):
            name, id = damage.feature, damage.id
            record = seen[name][id]
            # Another job may have replaced or removed the item since it was checked.
            if not damage.recorded and name in fresh and fresh[name].records.get(id) == record:
                if name not in declared:
                    writer.declare(name, fresh[name].provenance)
                    declared.add(name)
                writer.fail(name, id, record.source, damage.reason)
                result.damaged[at] = Damage(name, id, damage.reason, recorded=True)
        for id in endangered:
            writer.annotate(id, current[id])
