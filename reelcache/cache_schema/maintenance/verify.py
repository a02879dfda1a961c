"""Reads a whole store against its checksums, and marks what is lost for extraction."""

import os
from dataclasses import dataclass, field

from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.live import SEGMENTS, read_snapshot, segment_files
from reelcache.cache_schema.container.location import files_at, folder_at
from reelcache.cache_schema.container.manifest import Manifest
from reelcache.cache_schema.container.publish import renew_manifest
from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.feature import Records
from reelcache.cache_schema.identity import tie
from reelcache.cache_schema.records import DAMAGED, FAILED, DamageError
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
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


def verify_store(
    location: str | os.PathLike[str], *, record: bool = True, accept_loss: bool = False, progress: Progress = silent
) -> Verification:
    """Check every file and item. With ``record``, a writable live store marks each damaged item for extraction.

    A mark lapses if the item becomes readable, as when a copy finishes. Nothing is deleted, unless ``accept_loss``
    gives up for good the files that a live store cannot be opened without.
    """
    if accept_loss:
        _give_up_lacking_files(os.fspath(location))
    contents = Contents(os.fspath(location))
    while True:
        result = _check(contents, progress)
        if result.ok or not contents.live:
            return result
        checked, contents = contents, contents.reopened()
        if not checked.was_compacted(contents):
            break
    whole = not (checked.snapshot.lacking or contents.snapshot.lacking)
    if record and whole and checked.is_writable():
        _record(result, checked, open_store(location))
    return result


def _check(contents: Contents, progress: Progress) -> Verification:
    result, in_use = Verification(), set()
    total = sum(len(contents.latest(name).stored) for name in contents.claimed)
    for name in contents.claimed:
        latest = contents.latest(name)
        for id, item in latest.scan(latest.stored):
            if isinstance(item, DamageError):
                result.damaged.append(Damage(name, id, f"{DAMAGED}: {item}"))
                if len(result.damaged) == 1 and contents.live and contents.was_compacted(contents.reopened()):
                    return result  # The caller starts again, which is sooner than failing on every item.
            result.checked += 1
            if result.checked % 64 == 0 or result.checked == total:
                progress("verifying", result.checked, total)
        in_use |= {segment for segment, _ in latest.by_segment(latest.stored)}
        failed = latest.with_status(FAILED)
        for id, reason in zip(latest.column("ids")[failed], latest.column("reasons")[failed], strict=True):
            if reason.startswith(DAMAGED):
                result.damaged.append(Damage(name, id, reason, recorded=True))
    latest = contents.latest(ANNOTATIONS)
    annotated = {segment for segment, _ in latest.by_segment(latest.in_order())}
    # A segment whose values have all been made again is no loss, if its index file still has the rest.
    in_use |= {segment for segment in annotated if not (segment.indexed and segment.features)}
    remedy = "Finish copying the store, or run `reelcache compact`." if contents.live else "Get the store again."
    for segment in contents.snapshot.segments:
        if (segment in in_use or not contents.live) and (damage := segment.metadata_damage()):
            result.problems.append(f"{damage}. {remedy}")
        for name in contents.snapshot.foreign_groups(segment):
            result.problems.append(
                f"{segment.name} holds {name!r} with other settings than this store's, which is ignored. "
                "Move it back to the store that it came from."
            )
    for reason in contents.snapshot.lacking.values():
        result.problems.append(
            f"{reason}, so it is not known what the store should hold. Finish copying the store. "
            "If there is no other copy, `reelcache verify --accept-loss` goes on with what is left."
        )
    return result


def _record(result: Verification, checked: Contents, fresh: Store) -> None:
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


def _give_up_lacking_files(location: str) -> None:
    """Make the manifest anew from the files that can be read, and delete the segments that cannot."""
    files, root = files_at(location)
    names = set() if os.path.isfile(root) else segment_files(files, root)
    try:
        format = Manifest.read(files, root).format
    except (DamageError, FileNotFoundError, NotADirectoryError):
        if not names:
            raise ReelcacheError(f"--accept-loss is for a live store with segments, not {root}.") from None
        format = "zarr" if any(name.endswith(".zarr") for name in names) else "hdf5"
    folder = folder_at(files, root, format)
    lacking = read_snapshot(files, root, Manifest(format, generation=None)).lacking
    for name in names:
        if f"{SEGMENTS}/{name.partition('.')[0]}" in lacking:
            folder.delete(f"{SEGMENTS}/{name}")
    renew_manifest(folder, format)
    # The new manifest is of today's format, whatever the old one was, and so promises that captions are tied.
    store = open_store(root)
    with store.locked():
        annotations = store.annotations()
        store.replace_annotations(annotations, tie(annotations, store.item_sources(), {}))
