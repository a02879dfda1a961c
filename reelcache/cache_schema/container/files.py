"""Reads byte ranges of local files, and measures them."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
_STALE_RETRIES = 3


class Files(Protocol):
    """Where a store's bytes come from. A missing file raises ``FileNotFoundError``."""

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes: ...

    def names(self, folder: str) -> list[str]: ...

    def open_hdf5(self, path: str) -> Any:
        """A context manager that gives an ``h5py.File``."""


def names_in(files: Files, folder: str) -> list[str]:
    """A folder that is not there is empty, since Git and object stores drop empty folders."""
    try:
        return files.names(folder)
    except FileNotFoundError:
        return []


def _despite_stale_handles(attempt: Callable[[], T]) -> T:
    """NFS refuses to go on with a file that another machine has replaced or deleted. Opening it again tells which."""
    for _ in range(_STALE_RETRIES):
        try:
            return attempt()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return attempt()


class LocalFiles:
    """Keeps no file open between calls, so there is nothing to leak, to share with a fork or to run out of."""

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        def attempt() -> bytes:
            with open(path, "rb") as file:
                file.seek(start)
                return file.read(size)

        return _despite_stale_handles(attempt)

    def names(self, folder: str) -> list[str]:
        return _despite_stale_handles(lambda: os.listdir(folder))

    @contextmanager
    def open_hdf5(self, path: str) -> Iterator[Any]:
        import h5py

        # Given a file object, HDF5 takes no lock and shares no state with the caller's own handles on this file.
        with open(path, "rb") as file, h5py.File(file, "r") as opened:
            yield opened


def disk_usage(path: Path) -> tuple[int, int]:
    """The number of files at or below ``path``, and their bytes."""
    below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    sizes = []
    for file in below if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            sizes.append(os.path.getsize(file))
    return len(sizes), sum(sizes)
