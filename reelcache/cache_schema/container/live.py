"""Reads the folder of a live store: its claims on feature names, and its segments."""

import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container import generations
from reelcache.cache_schema.container.files import Files, names_in
from reelcache.cache_schema.container.index_file import IndexFile
from reelcache.cache_schema.container.manifest import Manifest
from reelcache.cache_schema.container.segments import INDEX_SUFFIX, SUFFIXES, Format, Segment
from reelcache.cache_schema.container.tables import KEYS, LEDGER, is_safe_name
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import DamageError

CLAIMS, SEGMENTS = "claims", "segments"
_STEM = re.compile(r"\d{10}-[0-9a-f]{32}")
_SEGMENT_FILE = re.compile(rf"{_STEM.pattern}\.(h5|zarr|index)")
_CLAIM_FILE = re.compile(r"(\w.*)\.(\d+)\.json")
_REQUESTS_AT_ONCE = 16
_MOST_GAPS = 1000  # Looking for more would tell nothing new, and a name may claim any generation.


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
    stems of segments that cannot be read, but that have been merged into others. ``generation`` is the highest
    that had been taken.
    """

    segments: list[Segment] = field(default_factory=list)
    claims: dict[str, Claim] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)
    spent: list[str] = field(default_factory=list)
    generation: int = 0

    def replaced(self) -> set[str]:
        """The stems of all segments that have been merged into others."""
        return {stem for segment in self.segments for stem in segment.replaces if _STEM.fullmatch(stem)}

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


def segment_files(files: Files, root: str) -> set[str]:
    """List the segments and index files. A listing is not atomic, so list until nothing vanishes meanwhile."""
    before = None
    while True:
        names = set(filter(_SEGMENT_FILE.fullmatch, names_in(files, f"{root}/{SEGMENTS}")))
        if before is not None and before <= names:
            return names
        before = names


def stems_of(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in names)


def read_snapshot(
    files: Files, root: str, manifest: Manifest, known: Iterable[Segment] = (), *, on_demand: bool = False
) -> Snapshot:
    """Read a live store, after its manifest. Segments never change, so the ``known`` ones are not read again."""
    read = {segment.name: segment for segment in known if segment.indexed}
    head = generations.read_head(files, root) if manifest.generation is not None else {}
    names = segment_files(files, root)
    newest = max([generations.newest_generation(names), *head.values()])
    expected = range(0) if manifest.generation is None else range(manifest.generation + 1, newest + 1)
    unpublished: set[int] = set()
    lacked_before = None
    while True:
        segments, unreadable = _read_segments(files, root, manifest.format, names, read, on_demand)
        snapshot = Snapshot(segments, generation=max(newest, generations.newest_generation(names)))
        listed, replaced = stems_of(names), snapshot.replaced()
        reasons = {stem: f"{stem}{SUFFIXES[manifest.format]} is missing" for stem in manifest.segments - listed}
        for stem, why in sorted((reasons | unreadable).items()):
            if stem not in replaced:
                snapshot.lacking[f"{SEGMENTS}/{stem}"] = why
        snapshot.lacking |= _gaps(files, root, expected, listed | replaced, unpublished)
        snapshot.spent = sorted(unreadable.keys() & replaced)
        if not snapshot.lacking or snapshot.lacking == lacked_before:
            break
        # A compaction may have taken files away meanwhile, or a writer may have finished.
        lacked_before, names = snapshot.lacking, segment_files(files, root)
    if manifest.generation is not None and generations.TAKEN not in head:
        mark = generations.mark_name(generations.TAKEN, newest)
        snapshot.lacking[mark] = f"{mark} is missing, or a later one is"
    snapshot.claims = read_claims(files, root)
    snapshot.adopt_provenances()
    for name, number in manifest.claims.items():
        if name not in snapshot.claims or snapshot.claims[name].number < number:
            snapshot.lacking[f"{CLAIMS}/{name}.{number}"] = f"{CLAIMS}/{name}.{number}.json is missing"
    return snapshot


def _read_segments(
    files: Files, root: str, format: Format, names: set[str], read: dict[str, Segment], on_demand: bool
) -> tuple[list[Segment], dict[str, str]]:
    """The listed segments, and by stem why the others cannot be read. ``read`` keeps them for the next call."""
    unreadable = {}

    def segment_of(stem: str) -> Segment | None:
        name = stem + SUFFIXES[format]
        try:
            if name not in read or read[name].present != (name in names):
                read[name] = _read_segment(
                    files, f"{root}/{SEGMENTS}/{stem}", format, present=name in names, on_demand=on_demand
                )
        except DamageError as error:
            read.pop(name, None)
            unreadable[stem] = str(error)
        return read.get(name)

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        found = (pool.map if "://" in root else map)(segment_of, sorted(stems_of(names)))
        return [segment for segment in found if segment is not None], unreadable


def _read_segment(files: Files, path: str, format: Format, *, present: bool, on_demand: bool) -> Segment:
    index = IndexFile(files, path + INDEX_SUFFIX, on_demand=on_demand)
    segment = Segment(files, path + SUFFIXES[format], format, index=index, present=present)
    if not segment.indexed:
        segment.load_columns()
    elif LEDGER in segment.groups:  # Every opening reads it, and here a compaction is allowed for.
        for name in (KEYS, *segment.column_names(LEDGER)):
            segment.column(LEDGER, name)
    if segment.version is None:
        raise DamageError(f"{segment.name} is not a segment")
    return segment


def _gaps(files: Files, root: str, expected: range, stems: Iterable[str], unpublished: set[int]) -> dict[str, str]:
    """What is missing of the ``expected`` generations. ``unpublished`` keeps those that turn out to owe nothing."""
    found, gaps = set(map(generations.generation_of, stems)) | unpublished, {}
    for generation in expected:
        if generation not in found:
            if why := generations.why_owed(files, root, generation):
                gaps[f"{SEGMENTS}/{generation:010d}"] = why
            else:
                unpublished.add(generation)
            if len(gaps) == _MOST_GAPS:
                break
    return gaps


def claim_numbers(files: Files, root: str) -> dict[str, int]:
    matches = filter(None, map(_CLAIM_FILE.fullmatch, names_in(files, f"{root}/{CLAIMS}")))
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
