"""Gives a clip that lies in an archive, at a URL or in memory as a file, for as long as it is needed."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.sources.copies import (
    NO_SUCH_MEMBER,
    Holder,
    NoRoomError,
    copy_of,
    holder_key,
    holder_of,
    name_in_holder,
    opened,
    why_unreadable,
)
from reelcache.sources.entries import BrokenMember

K = TypeVar("K")


@contextmanager
def local_copy(clip: Clip) -> Iterator[Clip]:
    """A file of this machine is given as it is. One that cannot be had raises ``ReelcacheError``."""
    with closing(local_copies({0: clip})) as copies:
        _, copy = next(copies)
        if isinstance(copy, str):
            raise ReelcacheError(f"{clip.path}: {copy}")
        yield copy


def local_copies(clips: Mapping[K, Clip]) -> Generator[tuple[K, Clip | str], None, None]:
    """Each clip as a file that lasts until the next is asked for, or why there is none. An archive is read once."""
    holders: dict[str, Holder] = {}
    wanted: dict[str, dict[str, dict[K, Clip]]] = defaultdict(lambda: defaultdict(dict))
    for key, clip in clips.items():
        if clip.origin is None:
            yield key, clip
        else:
            holders[place := holder_key(holder_of(clip.origin))] = holder_of(clip.origin)
            wanted[place][name_in_holder(clip.origin)][key] = clip
    for place, by_name in wanted.items():
        reason = NO_SUCH_MEMBER
        try:
            yield from _take_out(holders[place], by_name)
        except NoRoomError:
            raise
        except (ReelcacheError, OSError) as error:
            reason = why_unreadable(error)
        yield from ((key, reason) for left in by_name.values() for key in left)


def _take_out(holder: Holder, by_name: dict[str, dict[K, Clip]]) -> Iterator[tuple[K, Clip | str]]:
    """Each name leaves ``by_name`` as it is given."""
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder, opened(holder) as (_, entries):
        for entry in (entry for entry in entries if entry.name in by_name):
            try:
                path = copy_of(entry, folder).path
            except BrokenMember as error:
                yield from ((key, str(error)) for key in by_name.pop(entry.name))
            else:
                for key, clip in by_name.pop(entry.name).items():
                    yield key, replace(clip, path=path, origin=None)
                os.unlink(path)
            if not by_name:
                return
