"""Pairs the ids that a text file uses with the ids of items."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from reelcache.errors import ReelcacheError

_VIDEO = "3gp asf avi dv flv gif h264 h265 hevc m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv rmvb ts vob webm wmv y4m"
_SOUND = "aac ac3 aif aiff flac m4a mka mp3 oga ogg opus wav wma"
_IMAGE = "avif bmp heic jfif jp2 jpeg jpg pgm png ppm tif tiff webp"
MEDIA_EXTENSIONS = frozenset(f".{name}" for name in f"{_VIDEO} {_SOUND} {_IMAGE}".split())


def without_extension(name: str) -> str:
    """Drop a media extension in any letter case. Other dots, as in ``take.2``, are part of the name."""
    dot = name.rfind(".")
    return name[:dot] if dot > 0 and name[dot:].lower() in MEDIA_EXTENSIONS else name


def plain_id(name: str) -> str:
    """The id of the item that a file called ``name`` would become."""
    return without_extension(name.replace("\\", "/").removeprefix("./"))


def some(ids: Iterable[str], limit: int = 3) -> str:
    """The first few ids, for a message."""
    listed = list(ids)
    return ", ".join(map(repr, listed[:limit])) + (", ..." if len(listed) > limit else "")


def match_ids(written: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Map each written id to the known id that it means, leaving out those that mean none.

    Either side may have a media extension, or leading folders that the other lacks. An id that fits two is an error.
    """
    known, written = set(known), list(dict.fromkeys(written))
    found = {name: name for name in written if name in known}
    if len(found) == len(written) or not known:
        return found
    by_base = defaultdict(list)
    for name in known:
        key = _key(name)
        by_base[key.rpartition("/")[2]].append((key, name))
    claims: dict[str, dict[str, str]] = defaultdict(dict)
    for name in written:
        key = _key(name)
        near = [] if name in found else by_base.get(key.rpartition("/")[2], [])
        fits = [found[name]] if name in found else [other for other_key, other in near if other_key == key]
        fits = fits or [other for other_key, other in near if other_key.endswith(key) or key.endswith(other_key)]
        if len(fits) > 1:
            raise ReelcacheError(f"The id {name!r} fits several items: {some(sorted(fits))}. Write it in full.")
        if fits:
            found[name] = fits[0]
            claims[fits[0]][key] = name
    for item, names in claims.items():
        # "train/x" and "test/x" are two videos, and must not both pass for the item "x".
        longest = max(names, key=len)
        if not all(longest.endswith(key) for key in names):
            raise ReelcacheError(
                f"The ids {some(names.values())} all fit the item {item!r}. "
                "Extract from the folder above, so that item ids hold their subfolder."
            )
    return found


def _key(name: str) -> str:
    # macOS stores accents in file names decomposed. The leading slash makes endswith compare whole components.
    return "/" + unicodedata.normalize("NFC", plain_id(name)).lstrip("/")
