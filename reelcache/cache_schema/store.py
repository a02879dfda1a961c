"""Opens and creates stores."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcache.cache_schema.container.contents import Contents, require_manifest_if_filled
from reelcache.cache_schema.container.live import CLAIMS, SEGMENTS
from reelcache.cache_schema.container.manifest import MANIFEST, Manifest
from reelcache.cache_schema.container.segments import SUFFIXES, Format
from reelcache.cache_schema.container.tables import ANNOTATIONS, WEIGHTS_SUFFIX, require_feature_name
from reelcache.cache_schema.feature import Feature, MissingKeyError
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.writer import Writer
from reelcache.errors import ReelcacheError, UsageError, unknown


class Store:
    """A snapshot of a live or packed store: ``store[name][id]`` maps field names to arrays.

    It holds no file open, so it may be shared between threads and inherited by a fork. A pickled store opens its
    location again. ``contents`` is its inside, which is not part of the public API.
    """

    def __init__(self, location: str) -> None:
        self._show(Contents(location))
        self.location, self.format, self.live = location, self.contents.format, self.contents.live

    def refresh(self) -> None:
        """See what has been published since. A ``Feature`` taken earlier keeps its view."""
        self._show(self.contents.reopened())

    def _show(self, contents: Contents) -> None:
        self.contents, self._features = (
            contents.require_complete(),
            {name: Feature(contents, name) for name in contents.claimed},
        )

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
        """Each annotated item's captions, split and category, sorted by id."""
        latest = self.contents.latest(ANNOTATIONS)
        found: dict[str, Annotation] = {}
        for segment, rows in latest.by_segment(latest.in_order()):
            found |= segment.annotations(rows)
        return {id: found[id] for id in sorted(found)}

    def require_compatible(self, name: str, provenance: Provenance) -> None:
        """Refuse a name that is unsafe, or that holds a feature with another fingerprint."""
        require_feature_name(name)
        if name in self:
            self[name].provenance.require_same(provenance, name=name)

    def writer(self, segment_seconds: float = 30) -> Writer:
        """Start adding to a live store. What was added is published every ``segment_seconds``, and on closing."""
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


def open_store(location: str | os.PathLike[str]) -> Store:
    """Open a live store's folder, a packed ``.h5`` or ``.zarr``, or the http(s), s3 or hf URL of one."""
    return Store(os.fspath(location))


def create_store(path: str | os.PathLike[str], *, format: Format | None = None) -> Store:
    """Open a live store, making it first if need be. Any number of jobs may call this at once.

    A new store's ``format`` defaults to HDF5. An existing store keeps its own, and asking for the other is an error.
    """
    if format not in (None, *SUFFIXES):
        raise UsageError(unknown("format", str(format), SUFFIXES))
    if "://" in os.fspath(path):
        raise ReelcacheError(f"Cannot write to {path}. Fill a local store, pack it, and upload the result.")
    folder = Path(path).expanduser()
    if folder.is_file() or (folder / "zarr.json").exists():
        raise ReelcacheError(
            f"{path} is a file or a packed store, and cannot be added to. "
            "`reelcache unpack` makes a live store of a packed one."
        )
    require_manifest_if_filled(str(folder))
    if not (folder / MANIFEST).exists():
        for part in (CLAIMS, SEGMENTS):
            (folder / part).mkdir(parents=True, exist_ok=True)
        Manifest(format or "hdf5").create(folder)
    store = open_store(path)
    if format not in (None, store.format):
        raise ReelcacheError(
            f"{path} keeps its features as {store.format}, not {format}. "
            "Leave the format out, or convert the store with `reelcache pack`."
        )
    return store
