"""A store's inside at one moment: what features, writers and the maintenance commands work on."""

import copy
from collections.abc import Sequence
from functools import cache, partial

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container.files import Files, names_in
from reelcache.cache_schema.container.folder import Folder
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.ledger import Ledger, restoration_rows
from reelcache.cache_schema.container.live import CLAIMS, Claim, Snapshot, damaged_claim, read_snapshot, segment_files
from reelcache.cache_schema.container.location import can_hold_writers, files_at, folder_at
from reelcache.cache_schema.container.manifest import HOW_TO_RESTORE, MANIFEST, Manifest
from reelcache.cache_schema.container.segments import Format, Segment
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    LEDGER,
    WEIGHTS_SUFFIX,
    FieldTypes,
    id_digest,
    require_known_format,
)
from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError
from reelcache.privacy import without_secrets


class NoStoreError(ReelcacheError):
    """Nothing at this place is, or was, a store."""


def _has_lost_its_manifest(files: Files, root: str) -> bool:
    """The segments are listed first, as another job may be making the store just now."""
    try:
        return bool(segment_files(files, root)) and MANIFEST not in names_in(files, root)
    except NotADirectoryError:
        return False


class Contents:
    """A fixed view of a store's segments and claims. ``reopened`` gives a newer view.

    A *group* is a feature, its attached weights, or the annotations. ``on_demand`` is as for a ``Store``.
    """

    def __init__(self, location: str, *, on_demand: bool = False) -> None:
        self.location = location
        self.remote = "://" in location
        self._on_demand = on_demand and not self.remote  # There, one request for each file is the least.
        self.files, self.root = files_at(location)
        self.address = location if self.remote else self.root
        self.format, self.live = self._recognise()
        self._folder = cache(partial(folder_at, self.files, self.root, self.format))  # Later views share it.
        self._read(known=[])

    def _recognise(self) -> tuple[Format, bool]:
        def content(path: str, size: int | None = None) -> bytes | None:
            try:
                return self.files.read(path, 0, size)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None

        if self.root.endswith((".h5", ".hdf5")) and content(self.root, 4) == b"\x89HDF":
            return "hdf5", False
        # Going by the name first spares a request that some servers would answer with "forbidden".
        if self.root.endswith(".zarr") and content(f"{self.root}/zarr.json", 1):
            return "zarr", False
        if content(f"{self.root}/{MANIFEST}") is not None:
            return Manifest.read(self.files, self.root).format, True
        if content(f"{self.root}/zarr.json", 1) is not None:
            return "zarr", False
        is_whole_server = self.remote and self.root.count("/") == 2
        if not is_whole_server and content(self.root, 4) == b"\x89HDF":
            return "hdf5", False
        if can_hold_writers(self.root) and _has_lost_its_manifest(self.files, self.root):
            raise DamageError(f"{self.root}/{MANIFEST} is missing. {HOW_TO_RESTORE}")
        raise NoStoreError(
            f"There is no store at {self.location}. "
            "Give a folder made by `reelcache extract`, or an .h5 or .zarr made by `reelcache pack`."
        )

    def _read(self, known: Sequence[Segment]) -> None:
        if self.live:
            manifest = Manifest.read(self.files, self.root)
            self.snapshot = read_snapshot(self.files, self.root, manifest, known, on_demand=self._on_demand)
            self.version = manifest.version
        else:
            segment = Segment(self.files, self.root, self.format)
            if segment.version is None:
                raise ReelcacheError(
                    f"{self.location} is not a reelcache store. `reelcache import` reads other tools' feature files."
                )
            require_known_format(segment.version, self.location)
            self.snapshot, self.version = Snapshot([segment]), segment.version
            self.snapshot.adopt_provenances()
        claims = sorted(self.snapshot.claims.items())
        self.claimed = {name: claim.provenance for name, claim in claims if claim.provenance}
        self.about = next((segment.about for segment in self.snapshot.segments if segment.about), {})
        self._latest: dict[str, LatestRecords] = {}
        self.ledger = self._read_ledger()
        for name in {name for segment in self.snapshot.segments for name in self.snapshot.foreign_groups(segment)}:
            if not self.holders(name):  # No segment has the claim's fingerprint, so the claim must have changed.
                raise damaged_claim(f"{self.location}/{CLAIMS}/{name}.{self.snapshot.claims[name].number}.json")

    def _read_ledger(self) -> Ledger:
        latest = LatestRecords(LEDGER, self.holders(LEDGER), {})
        rows = {key: latest.column("generations").item(at) for key, at in latest.positions.items()}
        if rows and old_formats.writing_restores(self.version):
            for group in [*self.claimed, ANNOTATIONS]:
                for id in LatestRecords(group, self.holders(group), rows).positions:
                    if (generation := rows.get(id_digest(id))) is not None:
                        rows |= restoration_rows(id, generation)
        return Ledger(rows)

    def require_complete(self) -> "Contents":
        """Raise ``DamageError`` if a listed file is missing, as older values, captions or splits might then show."""
        if lacking := list(self.snapshot.lacking.values()):
            more = f", and at least {len(lacking) - 1:,} more files are missing or damaged" if len(lacking) > 1 else ""
            raise DamageError(
                f"{self.location} is not whole: {lacking[0]}{more}. Finish copying the store. "
                "If there is no other copy, `reelcache verify --accept-loss` goes on with what is left."
            )
        return self

    def reopened(self) -> "Contents":
        later = copy.copy(self)
        later._read(known=self.snapshot.segments)
        if later.ledger.rows == self.ledger.rows:
            for group, latest in list(self._latest.items()):
                is_there = group == ANNOTATIONS or group in later.claimed
                if is_there and not latest.has_marks and later.holders(group) == latest.segments:
                    later._latest[group] = latest
        return later

    def reopened_to_last(self) -> "Contents":
        """A newer view, which keeps its index files even if this one does not."""
        return Contents(self.address) if self._on_demand else self.reopened()

    def was_compacted(self, later: "Contents") -> bool:
        """Whether segments have been merged away since, so that a failed read need not mean damage."""
        remaining = {segment.name for segment in later.snapshot.segments}
        return not later.snapshot.lacking and any(segment.name not in remaining for segment in self.snapshot.segments)

    def holders(self, group: str, claim: Claim | None = None) -> list[Segment]:
        """The segments that have records of the group, as its name is used now or was under ``claim``."""
        holders = [segment for segment in self.snapshot.segments if group in segment.groups]
        if group in (ANNOTATIONS, LEDGER):
            return holders
        claim = claim or self.snapshot.claims[group]
        wanted = claim.number, claim.fingerprint
        return [one for one in holders if (one.groups[group]["claim"], one.groups[group]["fingerprint"]) == wanted]

    def latest(self, group: str) -> LatestRecords:
        if group not in self._latest:
            void_until = {} if group.endswith(WEIGHTS_SUFFIX) else self.ledger.void_until
            self._latest[group] = LatestRecords(group, self.holders(group), void_until)
        return self._latest[group]

    def fields(self, group: str) -> FieldTypes:
        return next(filter(None, (segment.fields(group) for segment in reversed(self.holders(group)))), {})

    def folder(self) -> Folder:
        """The folder to write in."""
        if not self.live:
            raise ReelcacheError(
                f"{without_secrets(self.location)} is a packed store, and cannot be changed. "
                "`reelcache unpack` makes a live store of it."
            )
        return self._folder()

    def is_writable(self) -> bool:
        try:
            return self.folder().is_writable()
        except ReelcacheError:
            return False
