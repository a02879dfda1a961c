"""Reads a store over http(s) or s3, by byte range, so that only the features in use are fetched."""

import gc
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

import aiohttp
import fsspec
import tenacity
import yarl
from fsspec.spec import AbstractBufferedFile

from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError, import_extra, unknown

logger = logging.getLogger(__name__)

T = TypeVar("T")
Ask = Callable[..., T]
"""Makes a request, given an fsspec file system, a URL and, for HTTP, any ``headers`` by keyword."""

_PROTOCOLS = ("http", "https", "s3")
_BLOCK_BYTES = 16 * 1024
_ATTEMPTS = 6
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_LONGEST_QUOTA_SECONDS = 300  # The window in which the Hugging Face Hub counts requests.
_HTTP_OPTIONS = {
    # A signature is of the URL exactly as it was spelt, also after a redirect.
    "encoded": True,
    "client_kwargs": {
        "trust_env": True,
        "requote_redirect_url": False,
        "timeout": aiohttp.ClientTimeout(sock_connect=20, sock_read=60),
    },
}
_hdf5_lock = threading.Lock()


class StatusError(Exception):
    """A server's refusal of a request that was not made through aiohttp, in the form of aiohttp's own."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"the server answers {status}")
        self.status, self.headers = status, headers


async def _require_range(response: Any) -> None:
    """Stop before the body comes: without ranges, each small read would download the whole file."""
    if response.status == 200 and "Range" in response.request_info.headers:
        response.close()
        raise ReelcacheError(
            f"The server of {response.url.with_query(None)} does not support range requests. "
            "Download the store, or serve it with one that does, such as nginx."
        )


def _may_pass(error: BaseException) -> bool:
    """For HTTP. s3fs tries again by itself."""
    if isinstance(error, aiohttp.ClientResponseError | StatusError):
        return error.status in (408, 429, 500, 502, 503, 504)
    lost = isinstance(
        error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError | TimeoutError
    )
    return lost and not isinstance(error, aiohttp.ClientSSLError)


def _pause_seconds(state: tenacity.RetryCallState) -> float:
    """As long as the server asks for, up to a bound, or else twice as long each time."""
    error = state.outcome.exception() if state.outcome else None
    headers = getattr(error, "headers", None) or {}
    if spent := re.search(r";\s*r=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        seconds = min(int(spent[1]), _LONGEST_QUOTA_SECONDS) + _FIRST_PAUSE_SECONDS
        logger.warning("The server's quota of requests is spent. Waiting %d seconds for the next.", seconds)
        return seconds
    if (asked := headers.get("Retry-After", "")).isdigit():
        return min(int(asked), _LONGEST_PAUSE_SECONDS)
    return tenacity.wait_exponential(multiplier=_FIRST_PAUSE_SECONDS)(state)


def _size_of(system: Any, url: str, **options: Any) -> int | None:
    return system.info(url, **options)["size"]


def _is_past_the_end(error: BaseException) -> bool:
    s3_code = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
    return getattr(error, "status", None) == 416 or s3_code == "InvalidRange"


class RemoteFiles:
    """Paths are URLs without their query, which is that of ``location`` for all files of a store."""

    def __init__(self, location: str) -> None:
        self._protocol = location.partition("://")[0]
        if self._protocol not in _PROTOCOLS:
            raise ReelcacheError(unknown("kind of URL", self._protocol, [*_PROTOCOLS, "hf"]))
        self._is_http = self._protocol != "s3"
        if not self._is_http:
            import_extra("s3fs", extra="s3")
        self._query = "".join(location.partition("?")[1:])
        self._options: dict[str, Any] = _HTTP_OPTIONS if self._is_http else {}
        self._systems: dict[int, Any] = {}
        self._metadata_file = lru_cache(1024)(self._open)

    def _url(self, path: str) -> str:
        if self._is_http and not re.fullmatch(r"[!-~]*", path):
            path = str(yarl.URL(path))  # Spaces and accents, as typed.
        return path + self._query

    def _request(self, path: str, ask: Ask[T]) -> T:
        return self._with_retries(path, lambda: self._ask_once(path, ask))

    def _with_retries(self, path: str, attempt: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: self._is_http and _may_pass(error)),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=_pause_seconds,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except ReelcacheError:
            raise
        except Exception as error:  # aiohttp's and botocore's errors share no other base.
            if isinstance(error, FileNotFoundError) or getattr(error, "status", None) == 404:
                raise FileNotFoundError(path) from error
            if _is_past_the_end(error):
                raise DamageError(f"{path} is cut short") from error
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
        return ReelcacheError(f"Cannot fetch {path}: {why.rstrip('.')}.{self._hint(error)}")

    def _hint(self, error: BaseException) -> str:
        return "" if self._is_http else " Check your AWS credentials; for a public bucket set FSSPEC_S3_ANON=true."

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        if size is None:
            return self._request(path, lambda system, url, **options: system.cat_file(url, **options))[start:]

        def read_range(system: Any, url: str, **options: Any) -> bytes:
            if self._is_http:
                # A server that compresses its answer would count the range in the compressed bytes.
                headers = options.get("headers", {}) | {"Accept-Encoding": "identity"}
                options = {"headers": headers, "raise_for_status": _require_range}
            return system.cat_file(url, start=start, end=start + size, **options)

        return self._request(path, read_range)

    def names(self, folder: str) -> list[str]:
        if not self._is_http:
            entries = self._request(f"{folder}/", lambda system, url: system.ls(url, detail=False))
        else:
            try:
                entries = re.findall(r"""href=["']([^"'?#]+)""", self.read(f"{folder}/").decode(errors="replace"), re.I)
            except FileNotFoundError:
                raise ReelcacheError(
                    f"The server does not list {folder}/, as a live store needs. Share the result of `reelcache pack`."
                ) from None
        return [unquote(entry.rstrip("/").rpartition("/")[2]) for entry in entries]

    def _open(self, path: str) -> "_MetadataFile":
        if (size := self._request(path, _size_of)) is None:
            raise ReelcacheError(f"The server does not tell the size of {path}. Download the store.")
        return _MetadataFile(self, path, "rb", _BLOCK_BYTES, cache_type="blockcache", size=size)

    @contextmanager
    def open_hdf5(self, path: str) -> Iterator[Any]:
        import h5py

        # h5py holds its lock while it waits for fsspec's thread. A garbage collection there could free an h5py
        # object, which needs that lock: a deadlock.
        with _hdf5_lock:
            collecting = gc.isenabled()
            gc.disable()
            try:
                with h5py.File(self._metadata_file(path), "r") as opened:
                    yield opened
            finally:
                if collecting:
                    gc.enable()


class _MetadataFile(AbstractBufferedFile):
    """Serves HDF5's many small reads from fsspec's cache of blocks."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs.read(self.path, start, end - start) if end > start else b""
