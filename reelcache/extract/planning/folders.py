"""The items and archives below a folder, here or at a URL."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from reelcache.captions.ids import without_extension
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.items import Candidates, Item, Shipment
from reelcache.sources.archives import archives_among, is_archive, not_unpacked
from reelcache.sources.files import File, names_below, printable

_NAMES_AT_ONCE = 4096


def local_folder(folder: str, left_out: list[str]) -> Candidates:
    return _candidates(names_below(folder), _LocalFiles(folder), left_out)


def remote_folder(files: Mapping[str, File], left_out: list[str]) -> Candidates:
    return _candidates(files, files, left_out)


class _LocalFiles(dict[str, File]):
    def __init__(self, folder: str) -> None:
        self._prefix = os.path.join(folder, "")

    def __missing__(self, name: str) -> File:
        return File(self._prefix + name)


def _after_the_usual(names: Iterable[str], found: Candidates) -> Iterator[str]:
    """Add to ``found`` in bulk the plain names that end as the first media file does, and give the others."""
    remaining = iter(names)
    while batch := list(islice(remaining, _NAMES_AT_ONCE)):
        ending = next((name[name.rfind(".") :] for name in batch if without_extension(name) != name), "\0")
        stems = [name.removesuffix(ending) for name in batch if name.endswith(ending) and name.isascii()]
        found.ids += stems
        found.extensions += [sys.intern(ending)] * len(stems)
        if len(stems) < len(batch):
            yield from (name for name in batch if not (name.endswith(ending) and name.isascii()))


def _candidates(names: Iterable[str], files: Mapping[str, File], left_out: list[str]) -> Candidates:
    found, others = Candidates(), []
    unprintable: dict[str, str] = {}
    for name in _after_the_usual(names, found):
        if (label := printable(name)) != name:
            unprintable[label] = name
        if (item_id := without_extension(label)) != label:
            found.ids.append(item_id)
            found.extensions.append(sys.intern(label[len(item_id) :]))
        else:
            others.append(name)

    def build(index: int) -> Item:
        label = found.ids[index] + found.extensions[index]
        return Item(found.ids[index], Clip.of(files[unprintable.get(label, label)]), label, found.extensions[index])

    found.build = build
    packed = not_unpacked([name for name in others if is_archive(name.rpartition("/")[2])], found.ids)
    for name, archive in archives_among({name: files[name] for name in packed}).items():
        found.shipments.append(Shipment(archive, printable(name[: name.rfind("/") + 1])))
    left_out += map(printable, sorted(set(others).difference(packed)))
    return found
