"""Works out which features of which items a store lacks."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from reelcache.cache_schema.records import DAMAGED, Record, Source
from reelcache.cache_schema.store import Store
from reelcache.extract.identify import identify
from reelcache.extract.outcome import Job, Outcome
from reelcache.extract.sources import Item

_HASHING_THREADS = 8


@dataclass(frozen=True)
class Copy:
    """A feature of a renamed or duplicated file, which another id already holds."""

    feature: str
    from_id: str
    to_id: str
    source: Source


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    failed_before: list[Outcome] = field(default_factory=list)


def records_of(store: Store | None, name: str) -> Mapping[str, Record]:
    return store[name].records if store is not None and name in store else {}


def is_repairable(record: Record) -> bool:
    """Whether the failure was the store's and not the file's, so that it is retried unasked."""
    return record.reason.startswith(DAMAGED)


def plan_media(store: Store | None, items: Sequence[Item], names: Sequence[str], *, retry_failed: bool) -> Plan:
    """A record stands when its file has the same size and time or, failing that, the same content."""
    stored = {name: dict(records_of(store, name).items()) for name in names}
    sizes = {record.source.size for records in stored.values() for record in records.values()}
    plan = Plan()
    doubtful: list[tuple[Item, list[str]]] = []
    for item in items:
        try:
            status = os.stat(item.clip.path)
        except OSError:
            plan.jobs.append(Job(item, tuple(names)))
            continue
        looks = (status.st_size, status.st_mtime_ns, item.clip.start_seconds, item.clip.end_seconds)
        if all(_is_current(stored[name].get(item.id), looks) for name in names):
            continue
        if status.st_size in sizes:
            doubtful.append((item, [name for name in names if not _looks_like(stored[name].get(item.id), looks)]))
        else:
            plan.jobs.append(Job(item, tuple(names)))
    if doubtful:
        _settle_by_content(plan, doubtful, stored, retry_failed)
    plan.jobs.sort(key=lambda job: job.item.id)
    return plan


def _looks_like(record: Record | None, looks: tuple) -> bool:
    if record is None:
        return False
    source = record.source
    return (source.size, source.mtime_ns, source.start_seconds, source.end_seconds) == looks


def _is_current(record: Record | None, looks: tuple) -> bool:
    return record is not None and record.status != "failed" and _looks_like(record, looks)


def _content(source: Source) -> tuple:
    return (source.size, source.hash, source.start_seconds, source.end_seconds)


def _settle_by_content(
    plan: Plan, doubtful: list[tuple[Item, list[str]]], stored: dict[str, dict[str, Record]], retry_failed: bool
) -> None:
    holders: dict[str, dict[tuple, str]] = defaultdict(dict)
    sizes: dict[str, set[int]] = defaultdict(set)
    for name, records in stored.items():
        for item_id, record in records.items():
            sizes[name].add(record.source.size)
            if record.status == "ok" and not record.partial:
                holders[name][_content(record.source)] = item_id

    def source_if_it_matters(entry: tuple[Item, list[str]]) -> Source | None:
        item, unsure = entry
        try:
            size = os.path.getsize(item.clip.path)
            return identify(item) if any(size in sizes[name] for name in unsure) else None
        except OSError:
            return None

    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        sources = list(pool.map(source_if_it_matters, doubtful))
    for (item, unsure), source in zip(doubtful, sources, strict=True):
        missing, failures = [], {}
        content = source and _content(source)
        for name, records in stored.items():
            known = records.get(item.id)
            if known is None or (name in unsure and _content(known.source) != content):
                if source is not None and content in holders[name]:
                    plan.copies.append(Copy(name, holders[name][_content(source)], item.id, source))
                else:
                    missing.append(name)
            elif known.status == "failed":
                if retry_failed or is_repairable(known):
                    missing.append(name)
                else:
                    failures[name] = known.reason
        if missing:
            plan.jobs.append(Job(item, tuple(missing)))
        if failures:
            plan.failed_before.append(Outcome(item.id, failures=failures))
