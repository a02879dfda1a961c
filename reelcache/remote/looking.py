"""Learns a file's size and version, and a folder's files, without fetching them."""

import functools
import html
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

import aiohttp
from fsspec.asyn import sync

from reelcache.errors import ReelcacheError
from reelcache.privacy import without_secrets
from reelcache.remote.choice import server_of
from reelcache.remote.server import Server
from reelcache.urls import is_web, split_query

_MAX_FOLDER_DEPTH = 16
_TAGS_OF_OBJECTS = ("ETag", "etag", "LastModified", "mtime")


class Status(NamedTuple):
    """``version`` is whatever the server says that changes with the content, and may be empty."""

    size: int | None
    version: str

    @classmethod
    def of_object(cls, details: Mapping[str, Any]) -> "Status":
        return cls(details["size"], next((str(details[tag]) for tag in _TAGS_OF_OBJECTS if details.get(tag)), ""))


Listed = tuple[str, str, Status | None]
"""A file's path from a folder, its URL, and its status if the folder's listing tells it."""


def server_for(url: str) -> Server:
    """One for all URLs of a kind, so that they share connections. It takes each URL with its own query."""
    return _server_for_all(url.partition("://")[0])


@functools.cache
def _server_for_all(protocol: str) -> Server:
    return server_of(f"{protocol}://")


def speaks_http(url: str) -> bool:
    return is_web(url) or url.startswith("hf://")


async def answer_to(method: str, system: Any, url: str, headers: Mapping[str, str]) -> Any:
    """The response, once its headers have come. Its body is the file's own bytes, never a compressed form."""
    session = await system.set_session()
    plain = {**headers, "Accept-Encoding": "identity"}
    return await session.request(
        method, system.encode_url(url), headers=plain, raise_for_status=True, auto_decompress=False
    )


def version_in(headers: Mapping[str, str], url: str) -> str:
    if url.startswith("hf://"):
        return _hub(url).version(url)
    return headers.get("ETag") or headers.get("Last-Modified") or ""


def look_afresh(url: str) -> None:
    if url.startswith("hf://"):
        _hub(url).forget(url)


def status_at(url: str) -> Status:
    """A missing file raises ``FileNotFoundError``."""
    if not speaks_http(url):
        return Status.of_object(server_for(url).request(url, lambda system, address: system.info(address)))
    look_afresh(url)
    response = _head(url)
    return Status(response.content_length, version_in(response.headers, url))


def files_below(url: str, *, deep: bool) -> list[Listed] | None:
    """The files in a folder, and if ``deep`` in its subfolders. This gives ``None`` if the URL is of a file."""
    path, query = split_query(url)
    folder = path.rstrip("/")
    if is_web(url):
        is_page = _head(url).content_type == "text/html"
        return list(_linked_files(f"{folder}/", query, _MAX_FOLDER_DEPTH if deep else None)) if is_page else None
    if url.startswith("hf://"):
        found = [(name, Status(size, version)) for name, size, version in _hub(url).files_below(folder, deep=deep)]
    else:
        found = server_for(url).request(folder, functools.partial(_objects_below, deep))
    if not found:
        status_at(folder)
    return [(name, f"{folder}/{name}", status) for name, status in found] or None


def _hub(url: str) -> Any:
    return server_for(url)


def _head(url: str) -> Any:
    async def ask_for_headers(system: Any, address: str, headers: Mapping[str, str]) -> Any:
        with suppress(aiohttp.ClientResponseError):  # A signature holds for one method, and not all servers know this.
            async with await answer_to("HEAD", system, address, headers) as response:
                return response
        async with await answer_to("GET", system, address, headers) as response:
            return response

    def ask(system: Any, address: str, **options: Any) -> Any:
        return sync(system.loop, ask_for_headers, system, address, options.get("headers", {}))

    return server_for(url).request(url, ask)


def _objects_below(deep: bool, system: Any, folder: str) -> list[tuple[str, Status]]:
    objects = system.find(folder, detail=True).values() if deep else system.ls(folder, detail=True)
    start = len(folder.partition("://")[2]) + 1
    files = (one for one in objects if one["type"] == "file" and not one["name"].endswith("/"))
    return [(one["name"][start:], Status.of_object(one)) for one in files if one["name"][start:]]


def _linked_files(folder: str, query: str, levels_left: int | None) -> Iterator[Listed]:
    """Of a web server's index page. Links that do not lead straight down from the folder are passed over."""
    if levels_left == 0:
        raise ReelcacheError(f"{without_secrets(folder)} lies over {_MAX_FOLDER_DEPTH} folders deep. Name a lower one.")
    page = server_for(folder).read(folder + query).decode(errors="replace")
    here = without_secrets(folder)
    links = re.findall(r"""href=(["'])([^?#]*?)(?:\1|\?)""", page, re.IGNORECASE)
    for target in sorted({urljoin(here, html.unescape(link)) for _, link in links}):
        above, _, step = target.rstrip("/").rpartition("/")
        if unquote(f"{above}/") != unquote(here) or step.startswith("."):
            continue
        if not target.endswith("/"):
            yield unquote(step), folder + step + query, None
        elif levels_left:
            below = _linked_files(f"{folder}{step}/", query, levels_left - 1)
            yield from ((f"{unquote(step)}/{name}", place, None) for name, place, _ in below)
