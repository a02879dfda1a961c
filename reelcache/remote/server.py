"""Reads files over http(s) or from a bucket, whole or by byte range."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

import aiohttp
import fsspec
import yarl

from reelcache.errors import ReelcacheError, unknown
from reelcache.privacy import without_secrets, without_secrets_in
from reelcache.remote import buckets
from reelcache.remote.retries import retrying

T = TypeVar("T")
Ask = Callable[..., T]
"""Makes a request, given an fsspec file system, a URL and, for HTTP, any ``headers`` by keyword."""

_PROTOCOLS = ("http", "https", *buckets.PACKAGES)
_HTTP_OPTIONS = {
    # A signature is of the URL exactly as it was spelt, also after a redirect.
    "encoded": True,
    "client_kwargs": {
        "trust_env": True,
        "requote_redirect_url": False,
        "timeout": aiohttp.ClientTimeout(sock_connect=20, sock_read=60),
    },
}


class CutShortError(ReelcacheError):
    """The file ends before the bytes that were asked for."""


async def _require_range(response: Any) -> None:
    """Stop before the body comes: without ranges, each small read would download the whole file."""
    if response.status == 200 and "Range" in response.request_info.headers:
        response.close()
        raise ReelcacheError(
            f"The server of {response.url.with_query(None)} does not support range requests. "
            "Download it, or serve it with one that does, such as nginx."
        )


def _is_past_the_end(error: BaseException) -> bool:
    s3_code = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
    return getattr(error, "status", None) == 416 or s3_code == "InvalidRange"


class Server:
    """Paths are URLs without their query, which is that of ``location`` for all of them.

    A missing file raises ``FileNotFoundError``, and any other trouble a ``ReelcacheError`` that shows no query.
    """

    def __init__(self, location: str) -> None:
        self._protocol = location.partition("://")[0]
        if self._protocol not in _PROTOCOLS:
            raise ReelcacheError(unknown("kind of URL", self._protocol, [*_PROTOCOLS, "hf"]))
        self._is_http = not buckets.is_bucket(location)
        if not self._is_http:
            buckets.require_package(self._protocol)
        self._query = "".join(location.partition("?")[1:])
        self._options: dict[str, Any] = _HTTP_OPTIONS if self._is_http else {}
        self._systems: dict[int, Any] = {}

    def _url(self, path: str) -> str:
        if self._is_http and not re.fullmatch(r"[!-~]*", path):
            path = str(yarl.URL(path))  # Spaces and accents, as typed.
        return path + self._query

    def request(self, path: str, ask: Ask[T]) -> T:
        return self._with_retries(path, lambda: self._ask_once(path, ask))

    def _with_retries(self, path: str, attempt: Callable[[], T]) -> T:
        try:
            return retrying()(attempt)
        except ReelcacheError:
            raise
        except Exception as error:  # aiohttp's and botocore's errors share no other base.
            if isinstance(error, FileNotFoundError) or getattr(error, "status", None) == 404:
                raise FileNotFoundError(without_secrets(path)) from error
            if _is_past_the_end(error):
                raise CutShortError(f"{without_secrets(path)} is cut short") from error
            raise self._refusal(path, error) from error

    def _ask_once(self, path: str, ask: Ask[T]) -> T:
        return self._ask_at(self._url(path), ask)

    def _ask_at(self, url: str, ask: Ask[T], **options: Any) -> T:
        if os.getpid() not in self._systems:  # A fork cannot use its parent's connections.
            self._systems[os.getpid()] = fsspec.filesystem(
                self._protocol, use_listings_cache=False, skip_instance_cache=True, **self._options
            )
        try:
            return ask(self._systems[os.getpid()], url, **options)
        except FileNotFoundError as error:
            # fsspec calls a file missing whatever kept it from learning the size.
            if self._is_http and error.__cause__:
                raise error.__cause__ from None
            raise

    def _refusal(self, path: str, error: BaseException) -> ReelcacheError:
        why = str(error) or type(error).__name__
        if isinstance(error, aiohttp.ClientResponseError):  # Its own text would show the URL's signature.
            why = f"the server answers {error.status} {error.message}"
        why = without_secrets_in(why).rstrip(".")
        return ReelcacheError(f"Cannot fetch {without_secrets(path)}: {why}.{self._hint(error)}")

    def _hint(self, error: BaseException) -> str:
        if self._protocol != "s3":
            return ""
        return " Check your AWS credentials; for a public bucket set FSSPEC_S3_ANON=true."

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        if size is None:
            return self.request(path, lambda system, url, **options: system.cat_file(url, **options))[start:]

        def read_range(system: Any, url: str, **options: Any) -> bytes:
            if self._is_http:
                # A server that compresses its answer would count the range in the compressed bytes.
                headers = options.get("headers", {}) | {"Accept-Encoding": "identity"}
                options = {"headers": headers, "raise_for_status": _require_range}
            return system.cat_file(url, start=start, end=start + size, **options)

        return self.request(path, read_range)

    def names(self, folder: str) -> list[str]:
        if not self._is_http:
            entries = self.request(f"{folder}/", lambda system, url: system.ls(url, detail=False))
        else:
            entries = re.findall(r"""href=["']([^"'?#]+)""", self.read(f"{folder}/").decode(errors="replace"), re.I)
        return [unquote(entry.rstrip("/").rpartition("/")[2]) for entry in entries]

    def size(self, path: str) -> int | None:
        """None if the server does not tell."""
        return self.request(path, lambda system, url, **options: system.info(url, **options)["size"])
