"""Opens and creates stores."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcache.cache_schema.container.files import Files, LocalFiles, create_once
from reelcache.cache_schema.container.live import CLAIMS, MARKER, SEGMENTS, Snapshot, read_snapshot
from reelcache.cache_schema.container.segments import SUFFIXES, Format, Segment, Winners
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    FORMAT_VERSION,
    WEIGHTS_SUFFIX,
    require_feature_name,
    require_known_format,
)
from reelcache.cache_schema.feature import Feature, MissingKeyError
from reelcache.cache_schema.provenance import Recipe
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.cache_schema.writer import Writer
from reelcache.errors import ReelcacheError, UsageError, unknown

logger = logging.getLogger(__name__)


class Store:
    """A snapshot of a live or packed store: ``store[name][id]`` maps field names to arrays.

    It holds no file open, so it may be shared between threads and inherited by a fork. A pickled store opens its
    location again.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self._files: Files
        if "://" in location:
            from reelcache.cache_schema.container.remote import RemoteFiles

            self._files, self._root = RemoteFiles(location), location.rstrip("/")
        else:
            self._files, self._root = LocalFiles(), os.path.abspath(os.path.expanduser(location))
        self.format, self.live = self._recognise()
        self._snapshot = Snapshot()
        self.refresh()
        for reason in self._snapshot.unreadable.values():
            logger.warning(
                "%s: %s. Its items are missing, or show older values than they should. Run `reelcache verify`.",
                location,
                reason,
            )

    def _recognise(self) -> tuple[Format, bool]:
        def content(path: str, size: int | None = None) -> bytes | None:
            try:
                return self._files.read(path, 0, size)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None

        if self._root.partition("?")[0].endswith((".h5", ".hdf5")) and content(self._root, 4) == b"\x89HDF":
            return "hdf5", False
        # Going by the name first spares a request that some servers would answer with "forbidden".
        if self._root.endswith(".zarr") and content(f"{self._root}/zarr.json", 1):
            return "zarr", False
        if (marker := content(f"{self._root}/{MARKER}")) is not None:
            try:
                settings = json.loads(marker)
                require_known_format(settings["reelcache_format"], self.location)
                return {format: format for format in SUFFIXES}[settings["container"]], True
            except (ValueError, LookupError, TypeError) as error:
                raise DamageError(f"{self.location}/{MARKER} is damaged. Copy it from another live store.") from error
        if content(f"{self._root}/zarr.json", 1) is not None:
            return "zarr", False
        if content(self._root, 4) == b"\x89HDF":
            return "hdf5", False
        raise ReelcacheError(
            f"There is no store at {self.location}. "
            "Give a folder made by `reelcache extract`, or an .h5 or .zarr made by `reelcache pack`."
        )

    def refresh(self) -> None:
        """See what has been published since. A ``Feature`` taken earlier keeps its view."""
        if self.live:
            snapshot = read_snapshot(self._files, self._root, self.format, self._snapshot.segments)
        else:
            segment = Segment(self._files, self._root, self.format)
            if segment.version is None:
                raise ReelcacheError(
                    f"{self.location} is not a reelcache store. `reelcache import` reads other tools' feature files."
                )
            require_known_format(segment.version, self.location)
            snapshot = Snapshot([segment])
            snapshot.adopt_recipes()
        features = {}
        for name, claim in sorted(snapshot.claims.items()):
            if claim.recipe:
                wanted = claim.number, claim.fingerprint
                holders = [
                    segment
                    for segment in snapshot.segments
                    if (group := segment.groups.get(name)) and (group["claim"], group["fingerprint"]) == wanted
                ]
                features[name] = Feature(self, name, claim.recipe, holders)
        self._snapshot, self._features = snapshot, features

    def _reopened(self) -> "Store":
        """A fresh snapshot, leaving this one as it is."""
        store = object.__new__(Store)
        vars(store).update(vars(self))
        store.refresh()
        return store

    def _was_compacted(self, later: "Store") -> bool:
        """Whether segments were merged away since this snapshot, so that a failed read need not mean damage."""
        remaining = {segment.name for segment in later._snapshot.segments} | later._snapshot.unreadable.keys()
        return any(segment.name not in remaining for segment in self._snapshot.segments)

    @property
    def features(self) -> list[str]:
        """The features' names, sorted."""
        return [name for name in self._features if not name.endswith(WEIGHTS_SUFFIX)]

    @property
    def _groups(self) -> list[str]:
        """The features, and the weights that are attached to them."""
        return list(self._features)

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
        winners = self._winners(ANNOTATIONS)
        found: dict[str, Annotation] = {}
        for segment, rows in winners.by_segment(winners.in_order()):
            found |= segment.annotations(rows)
        return {id: found[id] for id in sorted(found)}

    def _winners(self, group: str) -> Winners:
        if group != ANNOTATIONS:
            return self[group]._winners
        return Winners(group, [segment for segment in self._snapshot.segments if group in segment.groups])

    def require_compatible(self, name: str, recipe: Recipe) -> None:
        """Refuse a name that is unsafe, or that holds a feature with another fingerprint."""
        require_feature_name(name)
        if name in self:
            self[name].recipe.require_same(recipe, name=name)

    def writer(self, segment_seconds: float = 30) -> Writer:
        """Start adding to a live store. What was added is published every ``segment_seconds``, and on closing."""
        return Writer(self, segment_seconds)

    def _folder(self) -> Path:
        """The folder to write in."""
        if not self.live or "://" in self.location:
            raise ReelcacheError(
                f"{self.location} is {'remote' if self.live else 'a packed store'}, and cannot be changed. "
                "Write to a local live store; `reelcache pack` can then merge the two."
            )
        return Path(self._root)

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Does nothing, as a store holds no file open. It is here for code that closes what it opens."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._root,)

    def __repr__(self) -> str:
        return f"<Store {self.location!r}: {', '.join(self.features) or 'no features'}>"


def open_store(location: str | os.PathLike[str]) -> Store:
    """Open a live store's folder, a packed ``.h5`` or ``.zarr``, or the http(s) or s3 URL of one."""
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
            "Write to a new folder; `reelcache pack` can then merge the two."
        )
    if not (folder / MARKER).exists():
        for part in (CLAIMS, SEGMENTS):
            (folder / part).mkdir(parents=True, exist_ok=True)
        marker = {"reelcache_format": FORMAT_VERSION, "container": format or "hdf5"}
        create_once(folder / MARKER, json.dumps(marker).encode())
    store = open_store(path)
    if format not in (None, store.format):
        raise ReelcacheError(
            f"{path} keeps its features as {store.format}, not {format}. "
            "Leave the format out, or convert the store with `reelcache pack`."
        )
    return store
