"""Adds segments and claims to a live store, and writes its manifest."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace

from reelcache.cache_schema.container import generations
from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.folder import Folder
from reelcache.cache_schema.container.live import (
    CLAIMS,
    SEGMENTS,
    Claim,
    claim_numbers,
    read_claims,
    segment_files,
    stems_of,
)
from reelcache.cache_schema.container.manifest import MANIFEST, Manifest
from reelcache.cache_schema.container.segments import Format, write_segment
from reelcache.cache_schema.container.tables import GroupData
from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import ReelcacheError
from reelcache.seals import sealed


def publish_segment(contents: Contents, tables_in: Callable[[int], Mapping[str, GroupData]]) -> None:
    """Add a segment in a new generation. ``tables_in`` is told the generation, and gives the segment's groups."""
    folder = contents.folder()
    with generations.next_segment(folder, after=contents.snapshot.generation) as stem:
        write_segment(folder, f"{SEGMENTS}/{stem}", contents.format, tables_in(generations.generation_of(stem)))


def claim_name(folder: Folder, name: str, provenance: Provenance | None, known: dict[str, Claim]) -> Claim:
    """Make ``name`` stand for ``provenance``, or with ``None`` for nothing. Of two rivals, one is refused."""
    while True:
        claims = read_claims(folder.files, folder.root)
        for other in claims:
            if other != name and other.lower() == name.lower():
                raise ReelcacheError(f"{name!r} and the store's {other!r} differ only in case. Choose another name.")
        nobody = Claim(-1, None)
        claim = max(claims.get(name, nobody), known.get(name, nobody), key=lambda claim: claim.number)
        if claim.provenance and provenance:
            claim.provenance.require_same(provenance, name=name)
            break
        claim = Claim(claim.number + 1, provenance)
        content = json.dumps(sealed({"recipe": provenance and provenance.to_json()}), indent=1).encode()
        if folder.create(f"{CLAIMS}/{name}.{claim.number}.json", content):
            break
    _note_claims(folder)  # Also for another job's claim, as that job may have been killed before it got here.
    return claim


def _note_claims(folder: Folder) -> None:
    """Bring the manifest up to date. A job whose update a rival may have overwritten with less looks again."""
    while True:
        manifest = Manifest.read(folder.files, folder.root)
        claims = dict(sorted([*manifest.claims.items(), *claim_numbers(folder.files, folder.root).items()]))
        if claims == manifest.claims:
            return
        folder.replace(MANIFEST, replace(manifest, claims=claims).to_bytes())


def begin_store(folder: Folder, format: Format) -> None:
    """Make an empty store, unless another job is first."""
    generations.raise_head(folder, generations.TAKEN, 0)
    folder.create(MANIFEST, Manifest(format).to_bytes())


def renew_manifest(folder: Folder, format: Format) -> None:
    """Write a manifest of today's format, which takes the files that are there for the whole store."""
    stems = stems_of(segment_files(folder.files, folder.root))
    head = generations.raise_head(folder, generations.TAKEN, generations.newest_generation(stems))
    manifest = Manifest(format, head[generations.TAKEN], stems, claim_numbers(folder.files, folder.root))
    folder.replace(MANIFEST, manifest.to_bytes())
