"""Numbers a live store's segments without gaps, so that a copy that lacks one is noticed though no file lists them.

A writer takes the next number by creating its *ticket*, and says there when the segment is published. The name of the
one file in ``head`` tells how far the numbers go. None of this costs more as the store grows.
"""

import json
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from reelcache.cache_schema.container.files import Files, names_in
from reelcache.cache_schema.container.folder import Folder
from reelcache.seals import sealed, unsealed

HEAD, TICKETS = "head", "tickets"
TAKEN, CLEARED = "taken", "cleared"  # The marks in ``head``: up to where tickets were created, and were deleted.
_MARK = re.compile(rf"(\d{{10}})\.({TAKEN}|{CLEARED})")
_TICKET = re.compile(r"\d{10}\.json")


def new_stem(generation: int) -> str:
    return f"{generation:010d}-{uuid.uuid4().hex}"


def generation_of(name: str) -> int:
    """Of a segment's stem, or of the name of its files or its ticket."""
    return int(name[:10])


def newest_generation(names: Iterable[str]) -> int:
    return max(map(generation_of, names), default=0)


def mark_name(kind: str, generation: int) -> str:
    return f"{HEAD}/{generation:010d}.{kind}"


def _ticket_name(generation: int) -> str:
    return f"{TICKETS}/{generation:010d}.json"


def _marks(files: Files, root: str) -> list[tuple[str, int]]:
    matches = filter(None, map(_MARK.fullmatch, names_in(files, f"{root}/{HEAD}")))
    return sorted((match[2], int(match[1])) for match in matches)


def read_head(files: Files, root: str) -> dict[str, int]:
    """The highest mark of each kind."""
    return dict(_marks(files, root))


def raise_head(folder: Folder, kind: str, generation: int) -> dict[str, int]:
    """Add a mark, delete all but the highest of each kind, and give those. So a slow writer cannot lower one."""
    folder.replace(mark_name(kind, generation), b"")
    marks = _marks(folder.files, folder.root)
    highest = dict(marks)
    for mark in set(marks) - highest.items():
        folder.delete(mark_name(*mark))
    return highest


@contextmanager
def next_segment(folder: Folder, *, after: int) -> Iterator[str]:
    """Give the stem of a segment to write, in a generation above ``after`` and above all that has been published."""
    generation = max(after, read_head(folder.files, folder.root).get(TAKEN, 0))
    while True:
        generation += 1
        stem = new_stem(generation)
        if folder.create(_ticket_name(generation), _ticket(stem, published=False)):
            head = raise_head(folder, TAKEN, generation)
            if generation > head.get(CLEARED, 0):
                break
            generation = max(head.values())  # The ticket may have been free only because a compaction deleted it.
    yield stem
    folder.replace(_ticket_name(generation), _ticket(stem, published=True))


def _ticket(stem: str, *, published: bool) -> bytes:
    return json.dumps(sealed({"segment": stem, "published": published})).encode()


def why_owed(files: Files, root: str, generation: int) -> str | None:
    """What is missing when a generation has no segment. Nothing is, if its writer is still at work or has died."""
    try:
        ticket = unsealed(json.loads(files.read(f"{root}/{_ticket_name(generation)}")))
        return f"the segment {ticket['segment']!r} is missing" if ticket["published"] else None
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return f"the segment {generation:010d}-* is missing, or else {_ticket_name(generation)} is missing or damaged"


def spent_tickets(folder: Folder, found: Collection[int], *, up_to: int) -> list[str]:
    """The tickets that may now be deleted: those of the generations that were ``found``, and all ``up_to`` one."""
    listed = map(generation_of, filter(_TICKET.fullmatch, names_in(folder.files, f"{folder.root}/{TICKETS}")))
    spent = [generation for generation in listed if generation <= up_to or generation in found]
    if spent:
        raise_head(folder, CLEARED, max(spent))
    return list(map(_ticket_name, spent))
