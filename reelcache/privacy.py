"""Takes the folders of this machine, and the secrets in URLs, out of what is meant to be given away."""

import re
from typing import Any

_URL = re.compile(r"\b[a-z][a-z0-9+]{0,15}://[^\s'\"]+")
_FOLDERS = re.compile(r"(?:(?<![\w<./)~])(?:~|\.\.?)?)/(?=\S)(?:[^/'\":\n]+/)+|\b[A-Za-z]:\\+(?:[^\\'\":\n]+\\+)+")
_PLACE = re.compile(r"[a-z][a-z0-9+]{0,15}://|(~\w*|\.\.)?[/\\]|[A-Za-z]:[/\\]")


def last_part(place: str) -> str:
    """The name at the end of a path or a URL. What goes may hold a user's name, a password or a signature."""
    if _URL.match(place):
        return re.split("[?#]", place)[0].rstrip("/").rpartition("/")[2].rpartition("@")[2]
    return place.replace("\\", "/").rstrip("/").rpartition("/")[2]


def without_secrets(url: str) -> str:
    """The URL without a user's name and password, and a web address without its query."""
    return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", url)[0] if url.startswith("http") else url, count=1)


def shown_place(place: str) -> str:
    """A path as it is, or a URL without its secrets. Unlike one within a sentence, it may hold spaces and quotes."""
    return without_secrets(place) if _URL.match(place) else place


def without_secrets_in(text: str) -> str:
    return _URL.sub(lambda url: without_secrets(url[0]), text)


def without_paths(text: str) -> str:
    """A sentence, such as an error's, with only the last part of each URL and of each path that is not relative."""
    return _FOLDERS.sub("", _URL.sub(lambda url: last_part(url[0]), text))


def without_places(value: Any) -> Any:
    """A JSON value with only the last part of each string that is a URL, or a path outside the working folder."""
    if isinstance(value, dict):
        return {without_places(key): without_places(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(without_places, value))
    return last_part(value) if isinstance(value, str) and _PLACE.match(value) else value
