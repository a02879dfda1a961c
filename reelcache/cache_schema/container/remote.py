"""Reads a store over http(s) or s3, by byte range, so that only the features in use are fetched."""

import errno
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.spec import AbstractBufferedFile

from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError, import_extra, unknown

_PROTOCOLS = ("http", "https", "s3")
_BLOCK_BYTES = 16 * 1024
_hdf5_lock = threading.Lock()


async def _require_range(response: Any) -> None:
    """Stop before the body comes: without ranges, each small read would download the whole file."""
    if response.status == 200 and "Range" in response.request_info.headers:
        response.close()
        raise ReelcacheError(
            f"The server of {response.url} does not support range requests. "
            "Download the store, or serve it with one that does, such as nginx."
        )


class RemoteFiles:
    def __init__(self, location: str) -> None:
        self._protocol = location.partition("://")[0]
        if self._protocol not in _PROTOCOLS:
            raise ReelcacheError(unknown("kind of URL", self._protocol, _PROTOCOLS))
        self._is_http = self._protocol != "s3"
        if not self._is_http:
            import_extra("s3fs", extra="s3")
        self._systems: dict[int, Any] = {}
        self._metadata_file = lru_cache(1024)(self._open)

    @contextmanager
    def _request(self, path: str) -> Iterator[Any]:
        try:
            if os.getpid() not in self._systems:  # A fork cannot use its parent's connections.
                system = fsspec.filesystem(self._protocol, use_listings_cache=False, skip_instance_cache=True)
                self._systems[os.getpid()] = system
            yield self._systems[os.getpid()]
        except (FileNotFoundError, ReelcacheError):
            raise
        except Exception as error:  # aiohttp's and botocore's errors share no other base.
            if getattr(error, "status", None) == 416 or getattr(error, "errno", None) == errno.EINVAL:
                raise DamageError(f"{path} is cut short") from error
            hint = "" if self._is_http else " Check your AWS credentials; for a public bucket set FSSPEC_S3_ANON=true."
            raise ReelcacheError(f"Cannot fetch {path}: {error or type(error).__name__}.{hint}") from error

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        with self._request(path) as system:
            if size is None:
                return system.cat_file(path)[start:]
            options = {"raise_for_status": _require_range} if self._is_http else {}
            return system.cat_file(path, start=start, end=start + size, **options)

    def names(self, folder: str) -> list[str]:
        try:
            with self._request(folder) as system:
                entries = system.ls(f"{folder}/", detail=False)
        except FileNotFoundError:
            if not self._is_http:
                raise
            raise ReelcacheError(
                f"The server does not list {folder}/, as a live store needs. Share the result of `reelcache pack`."
            ) from None
        return [unquote(entry.rstrip("/").rpartition("/")[2]) for entry in entries]

    def _open(self, path: str) -> "_MetadataFile":
        with self._request(path) as system:
            if (size := system.size(path)) is None:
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
