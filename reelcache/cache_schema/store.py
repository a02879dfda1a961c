"""Opens and creates stores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from reelcache.allocator import garbage_collection_paused
from reelcache.cache_schema import old_formats
from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.contents import Contents, NoStoreError
from reelcache.cache_schema.container.location import can_hold_writers, files_at, folder_at
from reelcache.cache_schema.container.publish import begin_store, publish_segment, renew_manifest
from reelcache.cache_schema.container.segments import SUFFIXES, Format
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    FORMAT_VERSION,
    LEDGER,
    WEIGHTS_SUFFIX,
    ledger_table,
    require_feature_name,
)
from reelcache.cache_schema.feature import Feature, MissingKeyError
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import NO_ANNOTATION, Annotation, DamageError, Source
from reelcache.cache_schema.writer import Writer
from reelcache.errors import ReelcacheError, UsageError, unknown

T = TypeVar("T")


class _Sources(Mapping[str, Source]):
    """Each item's source, parsed when it is asked for. A feature that was read from media knows it best."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self._holders: dict[str, Feature] = {}
        for feature in sorted(features, key=lambda feature: bool(feature.provenance.reader)):
            self._holders |= dict.fromkeys(feature.records, feature)

    def __getitem__(self, id: str) -> Source:
        return self._holders[id].records[id].source

    def __contains__(self, id: object) -> bool:
        return id in self._holders

    def keys(self) -> KeysView[str]:
        return self._holders.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)


class Store:
    """A snapshot of a live or packed store: ``store[name][id]`` maps field names to arrays.

    It holds no file open, so it may be shared between threads and inherited by a fork. A pickled store opens its
    location again. ``contents`` is its inside, which is not part of the public API.

    It keeps its index files in memory, as a compaction may delete them. One that reads them ``on_demand`` is for
    short work inside ``despite_compaction``.
    """

    def __init__(self, location: str, *, on_demand: bool = False) -> None:
        self._show(Contents(location, on_demand=on_demand))
        self._lock_holder: int | None = None
        self.location, self.format, self.live = location, self.contents.format, self.contents.live

    def refresh(self) -> None:
        """See what has been published since. A ``Feature`` taken earlier keeps its view."""
        self._show(self.contents.reopened())

    def _show(self, contents: Contents) -> None:
        self.contents = contents.require_complete()
        self._features = {name: Feature(contents, name) for name in contents.claimed}

    @property
    def features(self) -> list[str]:
        """The features' names, sorted."""
        return [name for name in self._features if not name.endswith(WEIGHTS_SUFFIX)]

    @property
    def about(self) -> dict[str, str]:
        """Its ``licence``, ``citation`` and ``description``, as far as it has them."""
        return dict(self.contents.about)

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __contains__(self, name: object) -> bool:
        return name in self._features

    def __getitem__(self, name: str) -> Feature:
        if name not in self._features:
            raise MissingKeyError(unknown("feature", name, self.features))
        return self._features[name]

    def annotations(self) -> dict[str, Annotation]:
        """Each item's captions, split and category, by its id. Those that wait for their video are among them."""
        return old_formats.annotations(
            self.contents.version, self._stored_annotations(), lambda: _Sources(self[name] for name in self)
        )

    def annotation_columns(self, ids: Iterable[str] | None = None) -> AnnotationColumns:
        """What ``annotations`` gives, or only that of ``ids``, with each part read when it is first needed."""
        if not old_formats.annotations_are_tied(self.contents.version):
            every = self.annotations()
            wanted = every.keys() if ids is None else set(ids)
            return AnnotationColumns.of({id: note for id, note in every.items() if id in wanted})
        return self.stored_annotation_columns(ids)

    def stored_annotation_columns(self, ids: Iterable[str] | None = None) -> AnnotationColumns:
        """Under the ids that they are stored under, which in an earlier format may not be their items'."""
        latest = self.contents.latest(ANNOTATIONS)
        positions = latest.in_order() if ids is None else np.unique(latest.find(ids))
        return AnnotationColumns.stored(latest, positions[positions >= 0])

    def _stored_annotations(self) -> dict[str, Annotation]:
        columns = self.stored_annotation_columns()
        with garbage_collection_paused():
            return columns.annotations(columns.in_order())

    def annotated_ids(self) -> set[str]:
        """The ids that annotations are stored under, found without reading any captions."""
        return set(self.stored_annotation_columns().column("ids").tolist())

    def are_items(self, keys: np.ndarray) -> np.ndarray:
        """Whether the id with each key is in ``item_sources``."""
        found = np.zeros(len(keys), bool)
        for name in self:
            if not self[name].provenance.from_annotations:
                found |= self.contents.latest(name).index.has(keys)
        return found

    def item_sources(self) -> Mapping[str, Source]:
        """The file of each item that was extracted or imported, even if that failed. Annotations make no items."""
        return _Sources(self[name] for name in self if not self[name].provenance.from_annotations)

    def require_compatible(self, name: str, provenance: Provenance) -> None:
        """Refuse a name that is unsafe, or that holds a feature with another fingerprint."""
        require_feature_name(name)
        if name in self:
            self[name].provenance.require_same(provenance, name=name)

    def writer(self, segment_seconds: float = 30) -> Writer:
        """Start adding to a live store. What was added is published every ``segment_seconds``, and on closing."""
        self.upgrade()
        return self._writer(segment_seconds)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Take turns with other jobs that write what follows from what they have read, and see what they wrote.

        The thread that holds the lock may take it again.
        """
        if self._lock_holder == threading.get_ident():
            yield
            return
        with self.contents.folder().locked():
            self._lock_holder = threading.get_ident()
            try:
                self.refresh()
                yield
            finally:
                self._lock_holder = None

    def upgrade(self) -> None:
        """Bring a live store to today's format, as must be done before any write."""
        if self.contents.version != FORMAT_VERSION:
            with self.locked():
                annotations = self.annotations()
                self.replace_annotations(annotations, annotations)

    def replace_annotations(self, before: Mapping[str, Annotation], after: Mapping[str, Annotation]) -> None:
        """Write all that differs in one segment. ``before`` is what ``annotations`` gave inside ``locked``."""
        outdated = self.contents.version != FORMAT_VERSION
        stored = self._stored_annotations() if outdated else before
        if outdated and (rows := self.contents.ledger.rows):
            publish_segment(self.contents, lambda _: {LEDGER: ledger_table(rows)})
        with self._writer(float("inf")) as writer:
            for id in sorted({**stored, **after} if stored else after):
                old, new = stored.get(id, NO_ANNOTATION), after.get(id, NO_ANNOTATION)
                if old is not new and (old.origins != new.origins or old != new):
                    writer.annotate(id, new)
        if outdated:  # The manifest comes last, as its version says that the annotations need no translation.
            renew_manifest(self.contents.folder(), self.format)
            self.refresh()

    def _writer(self, segment_seconds: float) -> Writer:
        return Writer(lambda: self.contents, segment_seconds, on_closed=self.refresh)

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Does nothing, as a store holds no file open. It is here for code that closes what it opens."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.contents.address,)

    def __repr__(self) -> str:
        return f"<Store {self.location!r}: {', '.join(self.features) or 'no features'}>"


def despite_compaction(stores: Sequence[Store], work: Callable[[], T]) -> T:
    """Do ``work``, and start it again on refreshed stores if a compaction takes a segment away under it."""
    while True:
        try:
            return work()
        except DamageError:
            if not any(store.contents.was_compacted(store.contents.reopened()) for store in stores):
                raise
            for store in stores:
                store.refresh()


def open_store(location: str | os.PathLike[str]) -> Store:
    """Open a live store's folder, a packed ``.h5`` or ``.zarr``, or the http(s), s3 or hf URL of one."""
    return Store(os.fspath(location))


def create_store(path: str | os.PathLike[str], *, format: Format | None = None) -> Store:
    """Open a live store in a folder or a bucket, making it first if need be. Many jobs may call this at once.

    A new store's ``format`` defaults to HDF5. An existing store keeps its own, and asking for the other is an error.
    """
    if format not in (None, *SUFFIXES):
        raise UsageError(unknown("format", str(format), SUFFIXES))
    store = None
    if can_hold_writers(location := os.fspath(path)):
        with suppress(NoStoreError):
            store = open_store(location)
    if os.path.isfile(os.path.expanduser(location)) or (store and not store.live):
        raise ReelcacheError(
            f"{path} is a file or a packed store, and cannot be added to. "
            "`reelcache unpack` makes a live store of a packed one."
        )
    if store is None:
        begin_store(folder_at(*files_at(location), format or "hdf5"), format or "hdf5")
        store = open_store(location)
    if format not in (None, store.format):
        raise ReelcacheError(
            f"{path} keeps its features as {store.format}, not {format}. "
            "Leave the format out, or convert the store with `reelcache pack`."
        )
    return store
