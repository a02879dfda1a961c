"""The few ways in which a live store's files are changed, and how a disk does them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from reelcache import atomic
from reelcache.cache_schema.container.files import Files, LocalFiles, disk_usage


class Folder(Protocol):
    """Where a live store is written. A ``name`` is a path below ``root``, and each file appears whole or not at all."""

    files: Files
    root: str

    def create(self, name: str, content: bytes) -> bool:
        """Write a small file unless it exists. Of racing callers with different contents, one gets ``True``."""

    def replace(self, name: str, content: bytes) -> None:
        """Write a file, whether or not it exists."""

    def adding(self, name: str) -> AbstractContextManager[Path]:
        """Give a local path at which to publish a container, which then has this name in the store."""

    def at_hand(self, names: Sequence[str]) -> AbstractContextManager[str]:
        """Give a local folder in which those of the files that exist can be read under their names."""

    def delete(self, name: str) -> None:
        """Delete a file or a container, if it is there."""

    def locked(self) -> AbstractContextManager[None]:
        """Wait for other jobs that hold the store. A job that has died does not hold it for good."""

    def clear_leftovers(self, part: str) -> int:
        """Delete and count what dead writers have left unfinished in one of the store's folders."""

    def usage(self) -> tuple[int, int]:
        """The number of the store's files, and their bytes."""

    def is_writable(self) -> bool: ...


class DiskFolder:
    """Uses links and renames, which are atomic on network file systems too."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.files: Files = LocalFiles()
        self.root = os.fspath(root)

    def _new_path(self, name: str) -> Path:
        path = Path(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def create(self, name: str, content: bytes) -> bool:
        return atomic.create_once(self._new_path(name), content)

    def replace(self, name: str, content: bytes) -> None:
        atomic.replace_file(self._new_path(name), content)

    @contextmanager
    def adding(self, name: str) -> Iterator[Path]:
        yield self._new_path(name)

    @contextmanager
    def at_hand(self, names: Sequence[str]) -> Iterator[str]:
        yield self.root

    def delete(self, name: str) -> None:
        path = Path(self.root, name)
        if path.is_dir():
            atomic.discard(path)
        else:
            path.unlink(missing_ok=True)

    def locked(self) -> AbstractContextManager[None]:
        return atomic.alone_in(Path(self.root))

    def clear_leftovers(self, part: str) -> int:
        return atomic.clear_leftovers(Path(self.root, part))

    def usage(self) -> tuple[int, int]:
        return disk_usage(Path(self.root))

    def is_writable(self) -> bool:
        return os.access(self.root, os.W_OK)
