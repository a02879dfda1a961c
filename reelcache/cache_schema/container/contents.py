"""A store's inside at one moment: what features, writers and the maintenance commands work on."""

import copy
import json
import os
from collections.abc import Sequence
from pathlib import Path

from reelcache.cache_schema.container.files import Files, LocalFiles
from reelcache.cache_schema.container.live import MARKER, Snapshot, read_snapshot
from reelcache.cache_schema.container.segments import SUFFIXES, Format, LatestRecords, Segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, FieldTypes, require_known_format
from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError


class Contents:
    """It never changes; ``reopened`` gives a later one. A *group* is a feature, attached weights or the annotations."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.remote = "://" in location
        self.files: Files
        if self.remote:
            from reelcache.cache_schema.container.remote import RemoteFiles

            self.files, self.root = RemoteFiles(location), location.rstrip("/")
        else:
            self.files, self.root = LocalFiles(), os.path.abspath(os.path.expanduser(location))
        self.format, self.live = self._recognise()
        self._read(known=[])

    def _recognise(self) -> tuple[Format, bool]:
        def content(path: str, size: int | None = None) -> bytes | None:
            try:
                return self.files.read(path, 0, size)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None

        if self.root.partition("?")[0].endswith((".h5", ".hdf5")) and content(self.root, 4) == b"\x89HDF":
            return "hdf5", False
        # Going by the name first spares a request that some servers would answer with "forbidden".
        if self.root.endswith(".zarr") and content(f"{self.root}/zarr.json", 1):
            return "zarr", False
        if (marker := content(f"{self.root}/{MARKER}")) is not None:
            try:
                settings = json.loads(marker)
                require_known_format(settings["reelcache_format"], self.location)
                return {format: format for format in SUFFIXES}[settings["container"]], True
            except (ValueError, LookupError, TypeError) as error:
                raise DamageError(f"{self.location}/{MARKER} is damaged. Copy it from another live store.") from error
        if content(f"{self.root}/zarr.json", 1) is not None:
            return "zarr", False
        if content(self.root, 4) == b"\x89HDF":
            return "hdf5", False
        raise ReelcacheError(
            f"There is no store at {self.location}. "
            "Give a folder made by `reelcache extract`, or an .h5 or .zarr made by `reelcache pack`."
        )

    def _read(self, known: Sequence[Segment]) -> None:
        if self.live:
            self.snapshot = read_snapshot(self.files, self.root, self.format, known)
        else:
            segment = Segment(self.files, self.root, self.format)
            if segment.version is None:
                raise ReelcacheError(
                    f"{self.location} is not a reelcache store. `reelcache import` reads other tools' feature files."
                )
            require_known_format(segment.version, self.location)
            self.snapshot = Snapshot([segment])
            self.snapshot.adopt_provenances()
        claims = sorted(self.snapshot.claims.items())
        self.claimed = {name: claim.provenance for name, claim in claims if claim.provenance}
        self._latest: dict[str, LatestRecords] = {}

    def reopened(self) -> "Contents":
        later = copy.copy(self)
        later._read(known=self.snapshot.segments)
        return later

    def was_compacted(self, later: "Contents") -> bool:
        """Whether segments have been merged away since, so that a failed read need not mean damage."""
        remaining = {segment.name for segment in later.snapshot.segments} | later.snapshot.unreadable.keys()
        return any(segment.name not in remaining for segment in self.snapshot.segments)

    def holders(self, group: str) -> list[Segment]:
        """The segments that have records of the group, as its name is used now."""
        holders = [segment for segment in self.snapshot.segments if group in segment.groups]
        if group == ANNOTATIONS:
            return holders
        claim = self.snapshot.claims[group]
        wanted = claim.number, claim.fingerprint
        return [one for one in holders if (one.groups[group]["claim"], one.groups[group]["fingerprint"]) == wanted]

    def latest(self, group: str) -> LatestRecords:
        if group not in self._latest:
            self._latest[group] = LatestRecords(group, self.holders(group))
        return self._latest[group]

    def fields(self, group: str) -> FieldTypes:
        return next(filter(None, (segment.fields(group) for segment in reversed(self.holders(group)))), {})

    def folder(self) -> Path:
        """The folder to write in."""
        if not self.live or self.remote:
            raise ReelcacheError(
                f"{self.location} is {'remote' if self.live else 'a packed store'}, and cannot be changed. "
                "Write to a local live store; `reelcache pack` can then merge the two."
            )
        return Path(self.root)
