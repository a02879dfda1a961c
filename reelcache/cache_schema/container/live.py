"""The folder of a live store: its marker, its claims on feature names, and its segments."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from reelcache.cache_schema.container.files import Files, LocalFiles, create_once
from reelcache.cache_schema.container.segments import INDEX_SUFFIX, SUFFIXES, Format, Segment
from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError

MARKER, CLAIMS, SEGMENTS = "reelcache.json", "claims", "segments"
_SEGMENT_FILE = re.compile(r"\d{10}-[0-9a-f]{32}\.(h5|zarr|index)")
_CLAIM_FILE = re.compile(r"(\w.*)\.(\d+)\.json")


@dataclass(frozen=True)
class Claim:
    """The ``number``-th use of a feature name. One without a provenance is a removal."""

    number: int
    provenance: Provenance | None

    @cached_property
    def fingerprint(self) -> str | None:
        return self.provenance.fingerprint if self.provenance else None


@dataclass
class Snapshot:
    """A store at one moment. ``unreadable`` gives the reason for each segment whose items cannot even be named."""

    segments: list[Segment] = field(default_factory=list)
    claims: dict[str, Claim] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)

    def foreign_groups(self, segment: Segment) -> list[str]:
        """Features that are neither current nor removed, which happens when a segment is copied from another store."""
        return [
            name
            for name, group in segment.groups.items()
            if (claim := self.claims.get(name))
            and group["claim"] == claim.number
            and group["fingerprint"] != claim.fingerprint
        ]

    def adopt_provenances(self) -> None:
        """Take from the segments the claims that no file gives, which in a packed store is all of them."""
        for segment in self.segments:
            for name, attributes in segment.groups.items():
                with segment.reading():
                    if name != ANNOTATIONS and attributes["claim"] > self.claims.get(name, Claim(-1, None)).number:
                        provenance = Provenance.from_json(json.loads(attributes["recipe"]))
                        if provenance.fingerprint != attributes["fingerprint"]:
                            raise DamageError(f"the provenance of {name!r} does not match its fingerprint")
                        self.claims[name] = Claim(attributes["claim"], provenance)


def _names(files: Files, folder: str) -> list[str]:
    try:
        return files.names(folder)
    except FileNotFoundError:  # Git and object stores drop empty folders.
        return []


def segment_files(files: Files, root: str) -> set[str]:
    """List the segments and index files. A listing is not atomic, so list until nothing vanishes meanwhile."""
    before = None
    while True:
        names = set(filter(_SEGMENT_FILE.fullmatch, _names(files, f"{root}/{SEGMENTS}")))
        if before is not None and before <= names:
            return names
        before = names


def newest_generation(names: Iterable[str]) -> int:
    return max((int(name[:10]) for name in names), default=0)


def read_snapshot(files: Files, root: str, format: Format, known: Iterable[Segment] = ()) -> Snapshot:
    """Read a live store. Segments never change, so the ``known`` ones are not read again."""
    read = {segment.name: segment for segment in known if segment.indexed}
    names = segment_files(files, root)
    while True:
        snapshot = Snapshot()
        for stem in sorted({name.partition(".")[0] for name in names}):
            name, path = stem + SUFFIXES[format], f"{root}/{SEGMENTS}/{stem}"
            try:
                if name not in read or read[name].present != (name in names):
                    index = b""
                    with suppress(FileNotFoundError):
                        index = files.read(path + INDEX_SUFFIX)
                    read[name] = Segment(files, path + SUFFIXES[format], format, index=index, present=name in names)
                    if not read[name].indexed:
                        read[name].load_columns()
                snapshot.segments.append(read[name])
            except DamageError as error:
                read.pop(name, None)
                snapshot.unreadable[name] = str(error)
        before, names = names, segment_files(files, root) if snapshot.unreadable else names
        if before <= names:  # Otherwise a compaction took files away meanwhile.
            break
    snapshot.claims = read_claims(files, root)
    snapshot.adopt_provenances()
    return snapshot


def read_claims(files: Files, root: str) -> dict[str, Claim]:
    """The latest claim on each name."""
    matches = filter(None, map(_CLAIM_FILE.fullmatch, _names(files, f"{root}/{CLAIMS}")))
    claims = {}
    for name, number in dict(sorted((match[1], int(match[2])) for match in matches)).items():
        path = f"{root}/{CLAIMS}/{name}.{number}.json"
        try:
            provenance = json.loads(files.read(path))["recipe"]
            claims[name] = Claim(number, provenance and Provenance.from_json(provenance))
        except (ValueError, LookupError, TypeError) as error:
            raise DamageError(f"{path} is damaged. Delete it: the segments hold a copy of the provenance.") from error
    return claims


def claim_name(root: Path, name: str, provenance: Provenance | None, known: dict[str, Claim]) -> Claim:
    """Make ``name`` stand for ``provenance``, or with ``None`` for nothing. Of two rivals, one is refused."""
    (root / CLAIMS).mkdir(exist_ok=True)
    while True:
        claims = read_claims(LocalFiles(), str(root))
        for other in claims:
            if other != name and other.lower() == name.lower():
                raise ReelcacheError(f"{name!r} and the store's {other!r} differ only in case. Choose another name.")
        nobody = Claim(-1, None)
        latest = max(claims.get(name, nobody), known.get(name, nobody), key=lambda claim: claim.number)
        if latest.provenance and provenance:
            latest.provenance.require_same(provenance, name=name)
            return latest
        content = json.dumps({"recipe": provenance and provenance.to_json()}, indent=1).encode()
        if create_once(root / CLAIMS / f"{name}.{latest.number + 1}.json", content):
            return Claim(latest.number + 1, provenance)
