"""What each archive that a live store was filled from holds, so that resuming need not read it again.

A listing only saves time. One that is missing or damaged is made anew, and packs have none.
"""

import json
from contextlib import suppress

from pydantic import BaseModel

from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.tables import id_digest
from reelcache.captions.ids import twins_among, without_extension
from reelcache.seals import sealed, unsealed

LISTINGS = "listings"

Listing = dict[str, str]
"""The path of each media file as its item's label, with the hash of its content, or "" where that is not known."""


class _Saved(BaseModel):
    """A withdrawn item is named only by its digest, as in the ledger."""

    media: Listing
    withdrawn: list[str]


def read_listing(contents: Contents, key: str) -> Listing | None:
    """``key`` stands for one version of one archive. A listing is void once an item that it leaves out is restored."""
    saved = _read(contents, f"{key}.json")
    if saved is None or (saved.withdrawn and not contents.ledger.standing_rows().keys() >= set(saved.withdrawn)):
        return None
    return saved.media


def save_listing(contents: Contents, key: str, listing: Listing) -> None:
    _write(contents, f"{key}.json", _without_withdrawn(contents, _Saved(media=listing, withdrawn=[])))


def erase_withdrawn_names(contents: Contents) -> None:
    names = []
    with suppress(FileNotFoundError):
        names = contents.files.names(f"{contents.root}/{LISTINGS}")
    for name in names:
        if (saved := _read(contents, name)) and (erased := _without_withdrawn(contents, saved)) != saved:
            _write(contents, name, erased)


def _without_withdrawn(contents: Contents, saved: _Saved) -> _Saved:
    """Files that differ only in extension stay, as each decides the other's id, which has the same name in it."""
    if not contents.ledger.rows:
        return saved
    alone = saved.media.keys() - twins_among(saved.media)
    gone = {label for label in alone if contents.ledger.is_withdrawn(without_extension(label))}
    return _Saved(
        media={label: content_hash for label, content_hash in saved.media.items() if label not in gone},
        withdrawn=sorted({*saved.withdrawn, *(id_digest(without_extension(label)) for label in gone)}),
    )


def _read(contents: Contents, name: str) -> _Saved | None:
    with suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
        return _Saved(**unsealed(json.loads(contents.files.read(f"{contents.root}/{LISTINGS}/{name}"))))
    return None


def _write(contents: Contents, name: str, saved: _Saved) -> None:
    contents.folder().replace(f"{LISTINGS}/{name}", json.dumps(sealed(saved.model_dump())).encode())
