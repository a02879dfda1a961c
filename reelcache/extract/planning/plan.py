"""Works out which features of which items a store lacks."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from reelcache.cache_schema.container.keys import IdList
from reelcache.cache_schema.container.tables import SIZES, parse_sources
from reelcache.cache_schema.feature import Records
from reelcache.cache_schema.records import Source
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


def plan_media(
    store: Store | None, items: Sequence[Item], names: Sequence[str], *, failures_stand_for: str | None
) -> Plan:
    """A record stands when its file has the same size and time or, failing that, the same content.

    A failure stands only if it was met with the versions ``failures_stand_for``; with ``None``, all are tried again.
    """
    plan = Plan()
    if not items:
        return plan
    stored = {name: _Stored(store, name, items) for name in names}
    sources = {name: {id: record.source for id, record in stored[name].records.items()} for name in names}
    failed = {id for one in stored.values() for id, record in one.records.items() if record.status == "failed"}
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
        if any(one.has_size(size) for one in stored.values()):
            doubtful.append((item, unsure))
        else:
            plan.jobs.append(Job(item, tuple(names)))
    if doubtful:
        _settle_by_content(plan, doubtful, stored, failures_stand_for)
    plan.jobs.sort(key=lambda job: job.item.id)
    plan.earlier = list(_earlier_records(plan, items, sources))
    return plan


class _Stored:
    """One feature's ``records`` of the items in hand. Those of other items are looked for by their files' sizes."""

    def __init__(self, store: Store | None, name: str, items: Sequence[Item]) -> None:
        self._latest = store.contents.latest(name) if store is not None and name in store else None
        self.records = Records(self._latest).among(item.id for item in items) if self._latest else {}

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.unique(self._latest.column(SIZES)[self._latest.index.values]) if self._latest else np.empty(0)

    def has_size(self, size: int) -> bool:
        at = self._sizes.searchsorted(size)
        return bool(at < len(self._sizes) and self._sizes[at] == size)

    def holders(self, files: Sequence[Source]) -> dict[tuple, tuple[str, Source]]:
        """By content, the id and source of an item that was read whole from one of these files."""
        if not (latest := self._latest) or not files:
            return {}
        whole = latest.stored[latest.column("partial")[latest.stored] == 0]
        alike = whole[np.isin(latest.column(SIZES)[whole], [file.size for file in files])]
        hashes, sources = {file.hash for file in files}, parse_sources(latest.take("sources", alike))
        found = {at: one for at, one in zip(alike.tolist(), sources, strict=True) if one.hash in hashes}
        ids = latest.take("ids", np.array(list(found), np.int64)).tolist()
        return {_content(source): (id, source) for id, source in zip(ids, found.values(), strict=True)}


def _earlier_records(
    plan: Plan, items: Sequence[Item], sources: dict[str, dict[str, Source]]
) -> Iterator[EarlierRecord]:
    """Of the records that the plan leaves as they are or copies."""
    settled = {(job.item.id, name) for job in plan.jobs for name in job.features}
    copies = {(copy.to_id, copy.feature): copy for copy in plan.copies}
    for item, name in product(items, sources):
        if (item.id, name) not in settled:
            copy = copies.get((item.id, name))
            if (copy.source if copy else sources[name][item.id]).revision < REVISION:
                yield EarlierRecord(item, name, copy.from_id if copy else item.id)


def _looks_like(source: Source | None, looks: tuple) -> bool:
    if source is None:
        return False
    return (source.size, source.mtime_ns, source.start_seconds, source.end_seconds, source.frame_rate) == looks


def _content(source: Source) -> tuple:
    return (source.size, source.hash, source.start_seconds, source.end_seconds, source.frame_rate)


def _settle_by_content(
    plan: Plan,
    doubtful: list[tuple[Item, list[str]]],
    stored: dict[str, _Stored],
    failures_stand_for: str | None,
) -> None:
    def source_if_it_matters(entry: tuple[Item, list[str]]) -> Source | None:
        item, unsure = entry
        try:
            size, _ = size_and_time(item.clip.path)
            return identify(item) if any(stored[name].has_size(size) for name in unsure) else None
        except OSError:
            return None

    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        sources = list(pool.map(source_if_it_matters, doubtful))
    holders = {name: one.holders(list(filter(None, sources))) for name, one in stored.items()}
    for (item, unsure), source in zip(doubtful, sources, strict=True):
        missing, failures = [], {}
        content = source and _content(source)
        for name, one in stored.items():
            known = one.records.get(item.id)
            if known is None or (name in unsure and _content(known.source) != content):
                if source is not None and content in holders[name]:
                    holder, held = holders[name][_content(source)]
                    as_old = replace(source, revision=held.revision)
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


def vanished_ids(store: Store, names: Sequence[str], found: IdList, *, has_copies: bool) -> list[str]:
    """The features' ids that were not ``found``. Sources that share nothing with the store say nothing of it."""
    features = [store.contents.latest(name) for name in names if name in store]
    are_found = [found.index.has(latest.index.keys) for latest in features]
    vanished: set[str] = set()
    if has_copies or any(flags.any() for flags in are_found):
        for latest, is_found in zip(features, are_found, strict=True):
            vanished.update(latest.take("ids", latest.index.values[~is_found]).tolist())
    return sorted(vanished)
