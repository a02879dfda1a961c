"""Decides what a fetched item lacks. Its content is known only as it passes, so this goes item by item."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from reelcache.cache_schema.container.ledger import Ledger
from reelcache.cache_schema.records import Record, Source
from reelcache.cache_schema.store import Store, open_store
from reelcache.extract.corrections import REVISION
from reelcache.extract.planning import clashes
from reelcache.extract.planning.items import Item
from reelcache.extract.runtime.outcome import Job, Outcome


@dataclass(frozen=True, kw_only=True)
class Rules:
    """A failure stands only if it was met with the versions ``failures_stand_for``; with ``None``, none does."""

    features: tuple[str, ...]
    failures_stand_for: str | None
    accept_partial: bool
    overwrite: bool

    def lacking(self, item: Item, records: Mapping[str, Record], now: Source) -> tuple[list[str], dict[str, str]]:
        """The features to extract, and the earlier failures that stand. ``now`` has the file's stamp, hash or both."""
        missing, failures = [], {}
        for name in self.features:
            record = records.get(name)
            if record is None or not _is_of(record.source, item, now):
                missing.append(name)
            elif record.status == "failed" and record.tried_with == self.failures_stand_for:
                failures[name] = record.reason
            elif record.status == "failed" or self._is_outdated(record):
                missing.append(name)
        return missing, failures

    def _is_outdated(self, record: Record) -> bool:
        """The readable part of a damaged file is redone only where it would not be lost."""
        return record.source.revision < REVISION and (self.accept_partial or not record.partial)


def is_withdrawn(ledger: Ledger, item: Item, now: Source, *, is_stored: bool) -> bool:
    """By its id, or as a withdrawn item's file under a new one."""
    if ledger.is_withdrawn(item.id):
        return True
    if is_stored or not (now.hash and ledger.has_traces):
        return False
    return ledger.knows_file(replace(now, start_seconds=item.clip.start_seconds, end_seconds=item.clip.end_seconds))


def _is_of(source: Source, item: Item, now: Source) -> bool:
    if (source.start_seconds, source.end_seconds) != (item.clip.start_seconds, item.clip.end_seconds):
        return False
    if source.hash and now.hash:
        return source.content_hash == now.content_hash
    return (source.mtime_ns, source.path) == (now.mtime_ns, item.label)


class Triage:
    """It may be asked from several threads, and goes by the store as it was at the last ``refresh``."""

    def __init__(self, address: str, rules: Rules) -> None:
        self.rules, self._address, self._lock = rules, address, threading.Lock()
        self._opened: Store | None = None

    def refresh(self) -> None:
        self._opened = None

    def sort_out(self, item: Item, source: Source, refusal: str = "") -> Job | Outcome:
        """The item's job, or its outcome if there is nothing to do. Another file under a stored id is refused.

        ``refusal`` says why its archive does not give it. That is recorded, unless it would hide stored values.
        """
        with self._lock:
            store = self._opened = self._opened if self._opened is not None else open_store(self._address)
            records = {name: record for name in _from_media(store) if (record := store[name].records.get(item.id))}
            if is_withdrawn(store.contents.ledger, item, source, is_stored=bool(records)):
                return Outcome(item.id, withdrawn=True)
            missing, failures = self.rules.lacking(item, records, source)
            if not missing:
                return Outcome(item.id, failures=failures, source_bytes=source.size, failed_before=bool(failures))
            if refusal:
                keeps_values = any(records[name].status != "failed" for name in missing if name in records)
                return Job(replace(item, source=None if keeps_values else source), tuple(missing), refusal=refusal)
            if _is_another_file(source, list(records.values())):
                if not self.rules.overwrite:
                    raise clashes.clash_error([item])
                clashes.forget_other_files(store, [item], self.rules.features)
            return Job(replace(item, source=source), tuple(missing))


def _from_media(store: Store) -> list[str]:
    return [name for name in store if store[name].provenance.reader]


def _is_another_file(source: Source, records: Sequence[Record]) -> bool:
    """Shards are often made anew with the same names for other videos, so only a damaged file may be replaced."""
    known = [record for record in records if record.source.hash]
    if any(record.source.content_hash == source.content_hash for record in known):
        return False
    return any(
        (record.status != "failed" and not record.partial) or record.source.path != source.path for record in known
    )
