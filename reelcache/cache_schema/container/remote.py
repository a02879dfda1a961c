"""Reads a store at a URL by byte range, so that only the features in use are fetched."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from fsspec.spec import AbstractBufferedFile

from reelcache.cache_schema.records import DamageError
from reelcache.errors import ReelcacheError
from reelcache.remote.choice import server_of
from reelcache.remote.server import CutShortError

_BLOCK_BYTES = 16 * 1024
_hdf5_lock = threading.Lock()


class RemoteFiles:
    """Paths are URLs without their query, which is that of ``location`` for all files of a store."""

    def __init__(self, location: str) -> None:
        self.server = server_of(location)
        self._metadata_file = lru_cache(1024)(self._open)

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        try:
            return self.server.read(path, start, size)
        except CutShortError as error:
            raise DamageError(str(error)) from error

    def names(self, folder: str) -> list[str]:
        try:
            return self.server.names(folder)
        except FileNotFoundError:
            if not folder.startswith("http"):
                raise
            raise ReelcacheError(
                f"The server does not list {folder}/, as a live store needs. Share the result of `reelcache pack`."
            ) from None

    def _open(self, path: str) -> "_MetadataFile":
        if (size := self.server.size(path)) is None:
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
