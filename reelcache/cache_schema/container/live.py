"""The folder of a live store: its claims on feature names, and its segments."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from reelcache.atomic import create_once
from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container.files import Files, LocalFiles
from reelcache.cache_schema.container.manifest import Manifest
from reelcache.cache_schema.container.segments import INDEX_SUFFIX, SUFFIXES, Format, Segment, write_segment
from reelcache.cache_schema.container.tables import GroupData, is_safe_name
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError
from reelcache.seals import sealed

CLAIMS, SEGMENTS = "claims", "segments"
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
    """A store at one moment.

    ``lacking`` gives the reason for each file without which it is not known what the store holds. ``spent`` are the
    stems of segments that cannot be read, but that have been merged into others.
    """

    segments: list[Segment] = field(default_factory=list)
    claims: dict[str, Claim] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)
    spent: list[str] = field(default_factory=list)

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
            for name in segment.features:
                attributes = segment.groups[name]
                with segment.reading():
                    if attributes["claim"] > self.claims.get(name, Claim(-1, None)).number:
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


def next_generation(root: Path) -> int:
    return newest_generation(segment_files(LocalFiles(), str(root))) + 1


def stems_of(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in names)


def read_snapshot(files: Files, root: str, manifest: Manifest, known: Iterable[Segment] = ()) -> Snapshot:
    """Read a live store, after its manifest. Segments never change, so the ``known`` ones are not read again."""
    read = {segment.name: segment for segment in known if segment.indexed}
    names, format = segment_files(files, root), manifest.format
    while True:
        snapshot, reasons = Snapshot(), {stem: f"{stem}{SUFFIXES[format]} is missing" for stem in manifest.segments}
        for stem in sorted(stems_of(names)):
            name, path = stem + SUFFIXES[format], f"{root}/{SEGMENTS}/{stem}"
            try:
                if name not in read or read[name].present != (name in names):
                    index = b""
                    with suppress(FileNotFoundError):
                        index = files.read(path + INDEX_SUFFIX)
                    read[name] = Segment(files, path + SUFFIXES[format], format, index=index, present=name in names)
                    if not read[name].indexed:
                        read[name].load_columns()
                if read[name].version is None:
                    raise DamageError(f"{name} is not a segment")
                snapshot.segments.append(read[name])
                reasons.pop(stem, None)
            except DamageError as error:
                read.pop(name, None)
                reasons[stem] = str(error)
        replaced = {stem for segment in snapshot.segments for stem in segment.replaces}
        snapshot.lacking = {f"{SEGMENTS}/{stem}": why for stem, why in sorted(reasons.items()) if stem not in replaced}
        snapshot.spent = sorted(reasons.keys() & replaced & stems_of(names))
        before, names = names, segment_files(files, root) if snapshot.lacking else names
        if before == names:  # Otherwise a compaction may have taken files away meanwhile.
            break
    snapshot.claims = read_claims(files, root)
    snapshot.adopt_provenances()
    for name, number in manifest.claims.items():
        if name not in snapshot.claims or snapshot.claims[name].number < number:
            snapshot.lacking[f"{CLAIMS}/{name}.{number}"] = f"{CLAIMS}/{name}.{number}.json is missing"
    return snapshot


def claim_numbers(files: Files, root: str) -> dict[str, int]:
    matches = filter(None, map(_CLAIM_FILE.fullmatch, _names(files, f"{root}/{CLAIMS}")))
    return dict(sorted((match[1], int(match[2])) for match in matches if is_safe_name(match[1])))


def read_claims(files: Files, root: str) -> dict[str, Claim]:
    """The latest claim on each name."""
    claims = {}
    for name, number in claim_numbers(files, root).items():
        path = f"{root}/{CLAIMS}/{name}.{number}.json"
        try:
            provenance = old_formats.claim_content(json.loads(files.read(path)))["recipe"]
            claims[name] = Claim(number, provenance and Provenance.from_json(provenance))
        except (ValueError, LookupError, TypeError) as error:
            raise damaged_claim(path) from error
    return claims


def damaged_claim(path: str) -> DamageError:
    return DamageError(f"{path} is damaged. Copy it again, or delete it: the segments hold a copy of the provenance.")


def note_files(root: Path, *, gone: Iterable[str] = ()) -> None:
    """Add the folder's files to the manifest. A job whose update a rival may have overwritten with less looks again."""
    files, written = LocalFiles(), None
    while True:
        manifest, stems = Manifest.read(files, str(root)), stems_of(segment_files(files, str(root)))
        claims = dict(sorted([*manifest.claims.items(), *claim_numbers(files, str(root)).items()]))
        wanted = Manifest(manifest.format, manifest.segments.difference(gone) | stems, claims)
        if wanted in (manifest, written):
            return
        wanted.write(root)
        written = wanted


def publish_segment(root: Path, format: Format, generation: int, tables: Mapping[str, GroupData]) -> None:
    (root / SEGMENTS).mkdir(exist_ok=True)
    write_segment(root / SEGMENTS, format, generation, tables)
    note_files(root)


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
        content = json.dumps(sealed({"recipe": provenance and provenance.to_json()}), indent=1).encode()
        if create_once(root / CLAIMS / f"{name}.{latest.number + 1}.json", content):
            note_files(root)
            return Claim(latest.number + 1, provenance)
