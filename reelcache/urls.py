"""Tells a URL from a path, without importing what fetches one."""

import re

_URL = re.compile(r"[a-z][a-z0-9]{1,15}://")


def is_url(place: str) -> bool:
    return "://" in place and _URL.match(place) is not None


def is_web(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def split_query(place: str) -> tuple[str, str]:
    """The path, and a web address's query with its question mark. In a bucket or on a disk, that is part of a name."""
    if not is_web(place):
        return place, ""
    path, mark, query = place.partition("#")[0].partition("?")
    return path, mark + query
