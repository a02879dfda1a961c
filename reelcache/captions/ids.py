"""Pairs the ids that a text file uses with the ids of items."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property

from reelcache.errors import ReelcacheError

_VIDEO = (
    "3g2 3gp apng asf avi divx dv f4v flv gif h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts "
    "mxf ogv qt rm rmvb ts vob webm wmv y4m"
)
_SOUND = "aac ac3 aif aiff amr au caf eac3 flac m4a m4b mka mp2 mp3 oga ogg opus wav weba wma wv"
_IMAGE = "avif bmp heic heif hif jfif jp2 jpeg jpg pgm png ppm tif tiff webp"
IMAGE_EXTENSIONS = frozenset(f".{name}" for name in _IMAGE.split())
VIDEO_EXTENSIONS = frozenset(f".{name}" for name in _VIDEO.split())
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,18}$")
MEDIA_EXTENSIONS = frozenset(f".{name}" for name in f"{_VIDEO} {_SOUND} {_IMAGE}".split())


def without_extension(name: str) -> str:
    """Drop a media extension in any letter case. Other dots, as in ``take.2``, are part of the name."""
    dot = name.rfind(".")
    return name[:dot] if dot > 0 and name[dot:].lower() in MEDIA_EXTENSIONS else name


def extension_of(name: str) -> str:
    """The media extension in lower case, or none."""
    return name[len(without_extension(name)) :].lower()


def twins_among(names: Iterable[str]) -> set[str]:
    """The names that differ from another only in their extension, as kite.jpg and kite.png do."""
    files = [(name, id_key(name), extension) for name in names if "." in name and (extension := extension_of(name))]
    kinds = Counter(key for key, _ in {(key, extension) for _, key, extension in files})
    return {name for name, key, _ in files if kinds[key] > 1}


def plain_id(name: str) -> str:
    """The id of the item that a file called ``name`` would become."""
    return without_extension(name.replace("\\", "/").removeprefix("./"))


def apply_id_map(written: Collection[str], id_map: Mapping[str, str]) -> dict[str, str]:
    """Map each written id through ``id_map``, or to itself if it is not in there."""
    aliases = match_ids(written, id_map) if id_map else {}
    return {name: id_map[aliases[name]] if name in aliases else name for name in written}


def some(ids: Iterable[str], limit: int = 3) -> str:
    """The first few ids, for a message."""
    listed = list(ids)
    return ", ".join(map(repr, listed[:limit])) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def match_ids(written: Iterable[str], known: Iterable[str], *, strict: bool = True) -> dict[str, str]:
    """Map each written id to the known id that it means, leaving out those that mean none.

    Either side may have a media extension, or leading folders that the other lacks. What is ambiguous is an error, or
    without ``strict`` is left out. Files that differ only in extension never mean one item.
    """
    return KnownIds(known).match(written, strict=strict)


class KnownIds:
    """Ids that are indexed once, for matching those of many files against them."""

    def __init__(self, known: Iterable[str]) -> None:
        self._ids = known

    @cached_property
    def _known(self) -> set[str]:
        return set(self._ids)

    @cached_property
    def by_key(self) -> Mapping[str, list[str]]:
        """The ids by their ``id_key``."""
        by_key = defaultdict(list)
        for item in self._known:
            by_key[id_key(item)].append(item)
        return by_key

    @cached_property
    def _by_ending(self) -> Mapping[str, list[str]]:
        by_ending: dict[str, list[str]] = defaultdict(list)
        for key, items in self.by_key.items():
            for ending in endings_of(key):
                by_ending[ending] += items
        return by_ending

    @cached_property
    def _twins(self) -> set[str]:
        return twins_among(self._known)

    def match(self, written: Iterable[str], *, strict: bool = True) -> dict[str, str]:
        """As ``match_ids``."""
        known, written = self._known, list(dict.fromkeys(written))
        found = {name: name for name in written if name in known}
        if len(found) == len(written) or not known:
            return found
        by_key, by_ending, known_twins = self.by_key, self._by_ending, self._twins
        partial, twins = defaultdict(list), twins_among(written)
        for name in (name for name in written if name not in known):
            same, longer = by_key.get(key := id_key(name), []), by_ending.get(key, [])
            shorter = [item for ending in endings_of(key) for item in by_key.get(ending, ())]
            if name in twins or (extension_of(name) and not known_twins.isdisjoint([*same, *longer[:2], *shorter])):
                same, longer, shorter = (
                    [item for item in items if extension_of(item) == extension_of(name)]
                    for items in (same, longer, shorter)
                )
            fits = same or [*longer[:2], *shorter]
            if len(fits) > 1 and strict:
                fits = sorted(same or longer + shorter)
                raise ReelcacheError(f"The id {name!r} fits several items: {some(fits)}. Write it in full.")
            if len(same) == 1:
                found[name] = same[0]
            elif len(fits) == 1:
                partial[fits[0]].append(name)
        # "train/x" and "test/x" are two videos, so they must not both pass for the item "x".
        taken = set(found.values())
        for item, names in partial.items():
            if item not in taken and len(set(map(id_key, names))) == 1:
                found |= dict.fromkeys(names, item)
            elif item not in taken and strict:
                raise ReelcacheError(
                    f"The ids {some(names)} all fit the item {item!r}. "
                    "Extract from the folder above, so that item ids hold their subfolder."
                )
        return found


def match_with_aliases(
    written: Collection[str], known: Iterable[str], aliases: Mapping[str, str], *, prefer_aliases: bool = False
) -> dict[str, str]:
    """Match ids that may also be written as aliases, such as COCO's numbers.

    A number can be one item's id and another's alias, so the reading that fits more of ``written`` comes first.
    """
    first = match_ids(written, known)
    second = {name: aliases[name] for name in written if name in aliases}
    if (len(second), prefer_aliases) > (len(first), False):
        first, second = second, first
    taken = set(first.values())
    return {name: item for name, item in second.items() if item not in taken} | first


def shifted(names: Collection[str], step: int) -> list[str]:
    """With ``step`` added to the number that ends each. Numbers that are padded with zeros stay so."""
    stems = [without_extension(name) for name in names]
    numbers = (match[0] for stem in stems if (match := _LAST_NUMBER.search(stem)))
    width = max((len(number) for number in numbers if number[0] == "0"), default=0)
    return [
        _LAST_NUMBER.sub(lambda number: str(int(number[0]) + step).zfill(width), stem) + name[len(stem) :]
        for name, stem in zip(names, stems, strict=True)
    ]


def likely_shift(names: Collection[str], others: int, count_fitting: Callable[[list[str]], int]) -> int:
    """1 or -1 if the names fit some of so many ``others``, but fit more and nearly all with that added. Else 0."""
    fitting = count_fitting(list(names))
    if 0 < fitting < min(len(names), others):
        for step in (1, -1):
            if (better := count_fitting(shifted(names, step))) > fitting:
                return step if better >= 0.9 * min(len(names), others) else 0
    return 0


def id_key(name: str) -> str:
    """Equal for the spellings of one id. macOS stores accents in file names decomposed."""
    return unicodedata.normalize("NFC", plain_id(name)).lstrip("/")


def endings_of(key: str) -> list[str]:
    """The key without one or more of its leading folders."""
    parts = key.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]
