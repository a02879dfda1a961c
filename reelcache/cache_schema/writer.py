"""Adds records to a live store, a segment at a time."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from reelcache.cache_schema.container import live, tables
from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.publish import claim_name, publish_segment
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import ABSENT, FAILED, OK, TRIED_WITH, Annotation, Source
from reelcache.errors import ReelcacheError, unknown

logger = logging.getLogger(__name__)

SEGMENT_BYTES = 256 * 1024 * 1024
_RECORD_BYTES = 2048  # What a waiting record takes in memory beside its arrays, roughly.
_REASON_LENGTH = 1000
_FOLDERS = re.compile(r"""(?<=['"])/[^'"\n]*/|(?<![^\s(=])/(?:[^\s/][^/:\n]*/)+""")


@dataclass(frozen=True)
class _PendingRecord:
    status: int
    source: str
    reason: str = ""
    partial: bool = False
    checksum: int = 0
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)


@dataclass
class _Pending:
    """A declared feature, and its records that await the next segment."""

    provenance: Provenance
    claim: int
    fields: tables.FieldTypes
    entries: dict[str, _PendingRecord] = field(default_factory=dict)

    def table(self, generation: int) -> tables.GroupData:
        entries = list(self.entries.values())
        rows = [
            (id, entry.status, entry.partial, generation, entry.checksum, entry.source, entry.reason)
            for id, entry in self.entries.items()
        ]
        described = zip(tables.RECORD_COLUMNS.items(), zip(*rows, strict=True), strict=True)
        columns = {name: np.array(values, dtype) for (name, dtype), values in described}
        for name in self.fields:
            columns[f"{name}_offsets"] = tables.offsets_of([len(entry.arrays.get(name, ())) for entry in entries])
            columns[f"{name}_checksums"] = np.array([entry.checksums.get(name, 0) for entry in entries], np.uint64)
        return tables.GroupData(
            tables.feature_attributes(self.provenance, self.fields, self.claim),
            columns,
            self.fields,
            lambda name, *_: (entry.arrays[name] for entry in entries if entry.arrays),
        )


class Writer:
    """Gathers records in memory and publishes them as immutable segments. Threads may share it.

    Leaving its ``with`` block publishes what was added, after an exception too.
    """

    def __init__(
        self, contents: Callable[[], Contents], segment_seconds: float, *, on_closed: Callable[[], None]
    ) -> None:
        self._contents, self._on_closed = contents, on_closed
        self._folder = contents().folder()
        self._segment_seconds = segment_seconds
        self._lock = threading.RLock()
        self._features: dict[str, _Pending] = {}
        self._annotations: dict[str, Annotation] = {}
        self._bytes = 0
        self._published_at = time.monotonic()
        self._closed = False

    def declare(self, name: str, provenance: Provenance) -> None:
        """Claim ``name`` for ``provenance``. It is refused if any job has claimed it for another fingerprint."""
        tables.require_safe_name(name)
        with self._lock:
            self._require_open()
            claim = claim_name(self._folder, name, provenance, self._contents().snapshot.claims)
            if name not in self._features or self._features[name].claim != claim.number:
                stored = self._contents().snapshot.claims.get(name)
                fields = self._contents().fields(name) if stored and stored.number == claim.number else {}
                self._features[name] = _Pending(provenance, claim.number, fields)

    def note(self, name: str, **notes: str) -> None:
        """Say how the items that are added from now on were computed. Each segment keeps its own notes."""
        with self._lock:
            self._require_open()
            pending = self._declared(name)
            pending.provenance = replace(pending.provenance, notes=pending.provenance.notes | notes)

    def add(self, name: str, id: str, arrays: Mapping[str, np.ndarray], source: Source, partial: bool = False) -> None:
        """Store a copy of an item's arrays. All items of a feature share their fields, dtypes and shapes of a row."""
        with self._lock:
            self._require_open()
            copies = {key: _own_copy(value) for key, value in arrays.items()}
            pending = self._declared(name)
            if not (pending.fields and tables.has_fields(copies, pending.fields)):
                fields = tables.fields_of(copies, what=f"Item {id!r} of {name!r}")
                if pending.fields:
                    raise ReelcacheError(
                        f"Item {id!r} has {tables.show_fields(fields)}, but the other items of {name!r} have "
                        f"{tables.show_fields(pending.fields)}. Only the number of rows may differ between items."
                    )
                pending.fields = fields
            checksums = {key: tables.field_checksum(value) for key, value in copies.items()}
            checksum = tables.item_checksum(copies, checksums)
            self._put(name, id, _PendingRecord(OK, _source_text(source), "", partial, checksum, copies, checksums))

    def absent(self, name: str, id: str, source: Source, reason: str) -> None:
        """Record that the source has nothing for this feature."""
        with self._lock:
            self._require_open()
            self._put(name, id, _PendingRecord(ABSENT, _source_text(source), _reason_text(reason)))

    def fail(self, name: str, id: str, source: Source, reason: str, *, tried_with: str = "") -> None:
        """Record a failure, which hides any values that the item had."""
        stamp = TRIED_WITH + tried_with if tried_with else ""
        with self._lock:
            self._require_open()
            self._put(name, id, _PendingRecord(FAILED, _source_text(source), _reason_text(reason) + stamp))

    def annotate(self, id: str, annotation: Annotation) -> None:
        """Replace an item's captions, split and category."""
        _require_id(id)
        if "\0" in "".join([*annotation.captions, annotation.split or "", str(annotation.category)]):
            raise ReelcacheError(f"The annotation of {id!r} holds a NUL character. Is its file UTF-16, or not text?")
        if annotation.spans and len(annotation.spans) != len(annotation.captions):
            raise ReelcacheError(f"The annotation of {id!r} must have a span, or None, for each of its captions.")
        with self._lock:
            self._require_open()
            self._annotations[id] = annotation

    def remove_feature(self, name: str) -> None:
        """Hide all items of ``name`` at once, and free the name. Compaction frees the space."""
        tables.require_safe_name(name)
        with self._lock:
            self._require_open()
            claim_name(self._folder, name, None, self._contents().snapshot.claims)
            self._features.pop(name, None)

    def tick(self) -> None:
        """Publish, if ``segment_seconds`` have passed."""
        with self._lock:
            self._require_open()
            self._publish_if_due()

    def flush(self) -> None:
        """Publish all that was added. If that fails, it is kept for the next try."""
        with self._lock:
            self._require_open()
            self._publish()

    def close(self) -> None:
        """Publish, and refresh the store that this writer came from."""
        with self._lock:
            if not self._closed:
                self.flush()
                self._closed = True
                self._on_closed()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except (ReelcacheError, OSError) as second:
            if error is None:
                raise
            if str(second) != str(error):
                logger.error("The last items could not be saved: %s", second)

    def _require_open(self) -> None:
        if self._closed:
            raise ReelcacheError("This writer is closed. Take a new one from store.writer().")

    def _declared(self, name: str) -> _Pending:
        if name not in self._features:
            raise ReelcacheError(f"{unknown('feature', name, self._features)} Call writer.declare first.")
        return self._features[name]

    def _put(self, name: str, id: str, entry: _PendingRecord) -> None:
        _require_id(id)
        self._declared(name).entries[id] = entry
        self._bytes += _RECORD_BYTES + sum(array.nbytes for array in entry.arrays.values())
        self._publish_if_due()

    def _publish_if_due(self) -> None:
        if self._bytes >= SEGMENT_BYTES or time.monotonic() - self._published_at >= self._segment_seconds:
            self._publish()

    def _publish(self) -> None:
        waiting = {name: pending for name, pending in self._features.items() if pending.entries}

        def groups_in(generation: int) -> dict[str, tables.GroupData]:
            groups = {name: pending.table(generation) for name, pending in waiting.items()}
            if self._annotations:
                generations = [generation] * len(self._annotations)
                groups[tables.ANNOTATIONS] = tables.annotation_table(self._annotations, generations)
            return groups

        if waiting or self._annotations:
            publish_segment(self._contents(), groups_in)
            for pending in waiting.values():
                pending.entries = {}
            self._annotations, self._bytes = {}, 0
            for name, number in live.claim_numbers(self._folder.files, self._folder.root).items():
                if name in waiting and number > waiting[name].claim:
                    raise ReelcacheError(f"Feature {name!r} was removed from the store while this job was writing it.")
        self._published_at = time.monotonic()


def _own_copy(value: np.ndarray) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind in "UTO" and array.ndim == 1 and all(isinstance(text, str) for text in array.tolist()):
        texts = (text.replace("\0", " ") + "\0" for text in array.tolist())
        return np.frombuffer("".join(texts).encode(errors="replace"), tables.TEXT)
    return array.astype(array.dtype.newbyteorder("<"), order="C")


def _require_id(id: str) -> None:
    if not isinstance(id, str) or not id or "\0" in id:
        raise ReelcacheError(f"{id!r} cannot be an item's id, which is text that is not empty and has no NUL.")


def _source_text(source: Source) -> str:
    # A store is shared, and must not tell where its maker kept things.
    if source.path.startswith("/"):
        source = replace(source, path=PurePath(source.path).name)
    return tables.source_text(source)


def _reason_text(reason: str) -> str:
    return _FOLDERS.sub("", reason[:_REASON_LENGTH]).replace("\0", " ")
