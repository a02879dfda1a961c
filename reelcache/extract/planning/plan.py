"""Works out which features of which items a store lacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import product

from reelcache.cache_schema.records import Record, Source
from reelcache.cache_schema.store import Store
from reelcache.extract.corrections import REVISION
from reelcache.extract.planning.identify import identify, size_and_time
from reelcache.extract.planning.sources import Item
from reelcache.extract.runtime.outcome import Job, Outcome

_HASHING_THREADS = 8


@dataclass(frozen=True)
class Copy:
    """A feature of a renamed or duplicated file, which another id already holds."""

    feature: str
    from_id: str
    to_id: str
    source: Source


@dataclass(frozen=True)
class EarlierRecord:
    """An item's feature as an earlier revision of the code stored it, under the item's id or that of a copy."""

    item: Item
    feature: str
    stored_id: str


@dataclass
class Plan:
    first_id: str = ""
    jobs: list[Job] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    failed_before: list[Outcome] = field(default_factory=list)
    earlier: list[EarlierRecord] = field(default_factory=list)


def records_of(store: Store | None, name: str) -> Mapping[str, Record]:
    return store[name].records if store is not None and name in store else {}


def plan_media(
    store: Store | None, items: Sequence[Item], names: Sequence[str], *, failures_stand_for: str | None
) -> Plan:
    """A record stands when its file has the same size and time or, failing that, the same content.

    A failure stands only if it was met with the versions ``failures_stand_for``; with ``None``, all are tried again.
    """
    parsed: dict[str, Source] = {}
    sources: dict[str, dict[str, Source]] = {name: {} for name in names}
    failed: set[str] = set()
    for name in names:
        if store is not None and name in store:
            sources[name] = store[name].records.sources(parsed)
            failed |= store[name].records.failed_ids()
    sizes = {source.size for source in parsed.values()}
    plan = Plan(items[0].id if items else "")
    doubtful: list[tuple[Item, list[str]]] = []
    for item in items:
        try:
            size, mtime_ns = size_and_time(item.clip.path)
        except OSError:
            plan.jobs.append(Job(item, tuple(names)))
            continue
        looks = (size, mtime_ns, item.clip.start_seconds, item.clip.end_seconds, item.clip.frame_rate)
        unsure = [name for name in names if not _looks_like(sources[name].get(item.id), looks)]
        if not unsure and item.id not in failed:
            continue
        if size in sizes:
            doubtful.append((item, unsure))
        else:
            plan.jobs.append(Job(item, tuple(names)))
    if doubtful:
        stored = {name: records_of(store, name) for name in names}
        _settle_by_content(plan, doubtful, stored, sources, failures_stand_for)
    plan.jobs.sort(key=lambda job: job.item.id)
    if any(source.revision < REVISION for source in parsed.values()):
        plan.earlier = list(_earlier_records(plan, items, sources))
    return plan


def _earlier_records(
    plan: Plan, items: Sequence[Item], sources: dict[str, dict[str, Source]]
) -> Iterator[EarlierRecord]:
    """Of the records that the plan leaves as they are or copies."""
    settled = {(job.item.id, name) for job in plan.jobs for name in job.features}
    originals = {(copy.to_id, copy.feature): copy.from_id for copy in plan.copies}
    for item, name in product(items, sources):
        stored_id = originals.get((item.id, name), item.id)
        if (item.id, name) not in settled and sources[name][stored_id].revision < REVISION:
            yield EarlierRecord(item, name, stored_id)


def _looks_like(source: Source | None, looks: tuple) -> bool:
    if source is None:
        return False
    return (source.size, source.mtime_ns, source.start_seconds, source.end_seconds, source.frame_rate) == looks


def _content(source: Source) -> tuple:
    return (source.size, source.hash, source.start_seconds, source.end_seconds, source.frame_rate)


def _settle_by_content(
    plan: Plan,
    doubtful: list[tuple[Item, list[str]]],
    stored: dict[str, Mapping[str, Record]],
    stored_sources: dict[str, dict[str, Source]],
    failures_stand_for: str | None,
) -> None:
    sizes = {name: {source.size for source in sources.values()} for name, sources in stored_sources.items()}

    def source_if_it_matters(entry: tuple[Item, list[str]]) -> Source | None:
        item, unsure = entry
        try:
            size, _ = size_and_time(item.clip.path)
            return identify(item) if any(size in sizes[name] for name in unsure) else None
        except OSError:
            return None

    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        sources = list(pool.map(source_if_it_matters, doubtful))
    hashes = {source.hash for source in sources if source is not None}
    holders: dict[str, dict[tuple, str]] = defaultdict(dict)
    for name, records in stored.items():
        for item_id, held in stored_sources[name].items():
            if held.hash in hashes and (record := records[item_id]).status == "ok" and not record.partial:
                holders[name][_content(held)] = item_id
    for (item, unsure), source in zip(doubtful, sources, strict=True):
        missing, failures = [], {}
        content = source and _content(source)
        for name, records in stored.items():
            known = records.get(item.id)
            if known is None or (name in unsure and _content(known.source) != content):
                if source is not None and content in holders[name]:
                    holder = holders[name][_content(source)]
                    as_old = replace(source, revision=stored_sources[name][holder].revision)
                    plan.copies.append(Copy(name, holder, item.id, as_old))
                else:
                    missing.append(name)
            elif known.status == "failed":
                # Damage in the store bears no stamp either.
                if known.tried_with != failures_stand_for or known.source.revision < REVISION:
                    missing.append(name)
                else:
                    failures[name] = known.reason
        if missing:
            plan.jobs.append(Job(item, tuple(missing)))
        if failures:
            plan.failed_before.append(Outcome(item.id, failures=failures))
