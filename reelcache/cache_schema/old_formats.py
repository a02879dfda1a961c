"""Turns what earlier releases wrote into today's objects. No other module of the store knows how formats differ.

Format 1 has no checksums on its manifest, claims and roots, and its manifest names no files. In formats 1 and 2,
segments have no tickets, captions that came before their videos were never tied to them, and features computed from
annotations have another digest of their input. ``Store.upgrade`` saves what ``annotations`` gives, before the first
write to such a store.
"""

from collections.abc import Callable, Mapping
from typing import Any

import xxhash

from reelcache.cache_schema.identity import Items, items_of_waiting, moved_from, without_own_cut
from reelcache.cache_schema.records import Annotation, Source
from reelcache.seals import unsealed

_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_WHOLE_PHOTO = "+whole"


def manifest_content(saved: Any) -> dict[str, Any]:
    """The checked content of ``reelcache.json``. Raises ``ValueError`` if it does not match its checksum."""
    if dict(saved).keys() == {"reelcache_format", "container"}:
        return {**saved, "generation": None, "segments": [], "claims": {}}
    return {"generation": None} | unsealed(saved)


def claim_content(saved: Any) -> dict[str, Any]:
    """The checked content of a claim's file. Raises ``ValueError`` if it does not match its checksum."""
    return dict(saved) if dict(saved).keys() == {"recipe"} else unsealed(saved)


def has_checksum(root: Mapping[str, Any]) -> bool:
    """Whether a container with these root attributes must have a checksum among them."""
    return root != {"reelcache_format": 1}


def annotations_are_tied(version: int) -> bool:
    """Whether annotations are stored as ``annotations`` would give them."""
    return version >= 3


def annotations(version: int, stored: dict[str, Annotation], items: Callable[[], Items]) -> dict[str, Annotation]:
    """The annotations under their items' ids, in the order in which the release that wrote them read them.

    The digests in that release's runs depend on the order.
    """
    if annotations_are_tied(version) or not stored:
        return stored
    tied, known = dict(stored), items()
    for name, item in items_of_waiting(stored, known, {}).items():
        tied.setdefault(item, moved_from(name, tied.pop(name)))
    return {item: without_own_cut(item, annotation, known) for item, annotation in tied.items()}


def writing_restores(version: int) -> bool:
    """Whether a withdrawn item counts as restored once it has a later record."""
    return version < 3


def is_former_digest(saved: str, annotation: Annotation) -> bool:
    """Whether a record's ``source.hash`` is what formats 1 and 2 stored in place of ``annotation.digest()``."""
    text = (
        f"captions={annotation.captions!r}, split={annotation.split!r}, category={annotation.category!r}, "
        f"source_id={annotation.source_id!r}"
    )
    if annotation.spans:
        text += f", spans={annotation.spans!r}"
    return saved == xxhash.xxh3_128_hexdigest(f"Annotation({text})".encode())


def hash_to_store(content_hash: str, path: str) -> str:
    """The first release stored one tile or the gain map of a HEIF photo, so records of the whole one bear a mark."""
    return content_hash + _WHOLE_PHOTO if _is_heif(path) else content_hash


def may_be_one_tile(source: Source) -> bool:
    """Whether it is of a HEIF photo, and lacks that mark."""
    return _is_heif(source.path) and not source.hash.endswith(_WHOLE_PHOTO)


def _is_heif(path: str) -> bool:
    return path.lower().endswith(_HEIF_SUFFIXES)
