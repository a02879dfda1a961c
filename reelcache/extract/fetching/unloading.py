"""One delivery: takes its files out in order, and turns each into jobs for the readers."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.records import Source
from reelcache.captions.ids import extension_of, id_key
from reelcache.errors import ReelcacheError
from reelcache.extract.corrections import REVISION
from reelcache.extract.fetching.delivery import Delivery, stamp_number
from reelcache.extract.fetching.staging import Staging
from reelcache.extract.fetching.triage import Triage
from reelcache.extract.planning.items import Item, require_one_clip
from reelcache.extract.runtime.outcome import Job, OnSettled, Outcome, Receipt
from reelcache.sources.copies import (
    NO_SUCH_MEMBER,
    Copy,
    NoRoomError,
    holder_key,
    name_in_holder,
    opened,
    why_unreadable,
)
from reelcache.sources.entries import BrokenMember, Entry

# A file's id depends on whether another differs from it only in extension, so a stream's files wait for this many more.
_LOOK_AHEAD_FILES = 16


class StreamedIds:
    """The items that were found in streams so far, of which no two may have one id."""

    def __init__(self) -> None:
        self._extensions: dict[str, set[str]] = defaultdict(set)
        self._paths: dict[str, str] = {}
        self._lock = threading.Lock()

    def note(self, item: Item) -> None:
        with self._lock:
            self._extensions[id_key(item.label)].add(item.extension.lower())

    def named(self, item: Item) -> Item:
        with self._lock:
            item = item.with_extension_kept() if len(self._extensions[id_key(item.label)]) > 1 else item
            first = self._paths.setdefault(item.id, item.clip.path)
        require_one_clip(item, replace(item, clip=replace(item.clip, path=first)))
        return item


@dataclass(frozen=True)
class Dock:
    """What all deliveries of a pipeline share."""

    staging: Staging
    triage: Triage
    ids: StreamedIds
    submit: Callable[[Job], None]
    report: OnSettled


class _Unreadable(Exception):
    """The rest of an archive or a file cannot be had. The message is the reason."""


class _Taken(NamedTuple):
    """``content`` is the file's copy, or why its archive does not give it."""

    items: Sequence[Item]
    content: Copy | str


class Unloading:
    def __init__(self, delivery: Delivery, dock: Dock) -> None:
        self._delivery, self._dock = delivery, dock
        self._wanted: dict[str, list[Item]] = defaultdict(list)
        for item in delivery.items:
            assert item.clip.origin is not None
            self._wanted[name_in_holder(item.clip.origin)].append(item)
        self._waiting: list[_Taken] = []
        self._hashes: dict[str, str] = {}
        self._stamp = ""
        self.files_taken = self.bytes_taken = 0

    def run(self) -> None:
        """A fault of the network or of the archive fails the items that it keeps back, and leaves no record of them."""
        failure = ""
        try:
            self._take_all()
        except _Unreadable as error:
            failure = str(error)
        self._pass_on()
        features, key = self._dock.triage.rules.features, holder_key(self._delivery.holder)
        for items in self._wanted.values():
            for item in items:
                self._dock.submit(Job(item, features, refusal=failure or NO_SUCH_MEMBER))
        shipment = self._delivery.shipment
        failures = dict.fromkeys(features, failure) if failure and shipment else {}
        receipt = Receipt(self._hashes, shipment.prefix if shipment else None)
        self._dock.report(Outcome(key, failures=failures, receipt=receipt))

    def _take_all(self) -> None:
        with ExitStack() as stack:
            with _reading():
                self._stamp, entries = stack.enter_context(opened(self._delivery.holder))
            while self._wanted or self._delivery.shipment:
                with _reading():
                    entry = next(entries, None)
                if entry is None:
                    return
                if items := self._items_of(entry):
                    self._take(entry, items)

    def _items_of(self, entry: Entry) -> list[Item]:
        if self._delivery.shipment is None:
            return self._wanted.get(entry.name, [])
        if not extension_of(entry.name):
            return []
        self._dock.ids.note(item := self._delivery.shipment.item(entry.name))
        return [item]

    def _take(self, entry: Entry, items: list[Item]) -> None:
        content: Copy | str
        try:
            content = self._dock.staging.copy(replace(entry, chunks=lambda: _chunks(entry)), self._pass_on)
        except BrokenMember as error:
            content = str(error)
        self._wanted.pop(entry.name, None)
        content_hash = content.hash if isinstance(content, Copy) else ""
        if entry.name in self._hashes:
            if self._hashes[entry.name] != content_hash:
                raise ReelcacheError(
                    f"There are two different files called {items[0].clip.path}. Make the archive again with one."
                )
            if isinstance(content, Copy):
                self._dock.staging.release(content)
            return
        self._hashes[entry.name] = content_hash
        self.files_taken += 1
        self.bytes_taken += content.size if isinstance(content, Copy) else 0
        self._waiting.append(_Taken(items, content))
        self._pass_on(keep=_LOOK_AHEAD_FILES if self._delivery.shipment else 0)

    def _pass_on(self, keep: int = 0) -> None:
        while len(self._waiting) > keep:
            items, content = self._waiting.pop(0)
            items = list(map(self._dock.ids.named, items)) if self._delivery.shipment else items
            refusal = content if isinstance(content, str) else ""
            jobs = []
            for item in items:
                if isinstance(due := self._dock.triage.sort_out(item, self._source(item, content), refusal), Job):
                    jobs.append(due)
                else:
                    self._dock.report(due)
            for job in jobs if isinstance(content, str) else self._reading_the_copy(jobs, content):
                self._dock.submit(job)

    def _source(self, item: Item, content: Copy | str) -> Source:
        return Source(
            size=content.size if isinstance(content, Copy) else 0,
            mtime_ns=stamp_number(self._stamp),
            hash=old_formats.hash_to_store(content.hash, item.label) if isinstance(content, Copy) else "",
            path=item.label,
            start_seconds=item.clip.start_seconds,
            end_seconds=item.clip.end_seconds,
            folder=self._stamp[:8],
            revision=REVISION,
        )

    def _reading_the_copy(self, jobs: list[Job], copy: Copy) -> list[Job]:
        """The cuts of one file share its copy, which goes once the last is read."""
        staging, unread = self._dock.staging, iter(range(len(jobs) - 1, -1, -1))

        def on_read() -> None:
            if next(unread) == 0:
                staging.release(copy)

        if not jobs:
            staging.release(copy)
        items = (replace(job.item, clip=replace(job.item.clip, path=copy.path, origin=None)) for job in jobs)
        return [replace(job, item=item, on_read=on_read) for job, item in zip(jobs, items, strict=True)]


def _chunks(entry: Entry) -> Iterator[bytes]:
    with _reading():
        yield from entry.chunks()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (BrokenMember, NoRoomError):
        raise
    except (ReelcacheError, OSError) as error:
        raise _Unreadable(why_unreadable(error)) from error
