"""A live store's files in object storage, where a conditional write does what a link does on a disk."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from reelcache import atomic
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.container.lease import Lease
from reelcache.cache_schema.container.remote import RemoteFiles
from reelcache.errors import ReelcacheError
from reelcache.remote.retries import StatusError, status_of

T = TypeVar("T")

_PROBE = ".conditional-writes"
_TAKEN = (409, 412)  # Another write of the name is under way, or was first.
_NOT_IMPLEMENTED = 501
_DOWNLOADS_AT_ONCE = 16


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Named so that the next job on this machine deletes it, if this one is killed."""
    (scratch := atomic.temporary_name(Path(tempfile.gettempdir()))).mkdir(mode=0o700)
    try:
        yield scratch
    finally:
        atomic.delete(scratch)


class BucketFolder:
    """Making one finds out whether the server takes writes, and keeps to their conditions."""

    def __init__(self, files: RemoteFiles, root: str) -> None:
        self.files: Files = files
        self.root, self._server = root, files.server
        self._lease: Lease | None = None
        if all(self.create(_PROBE, uuid.uuid4().hex.encode()) for _ in range(2)):
            self.delete(_PROBE)
            raise self._without_conditions()
        with suppress(OSError):  # Other users' are not ours to delete.
            atomic.clear_leftovers(Path(tempfile.gettempdir()))

    def _without_conditions(self) -> ReelcacheError:
        return ReelcacheError(
            f"The server of {self.root} does not keep to conditional writes (If-None-Match), so jobs could overwrite "
            "each other's work. Upgrade it, or fill a store on a disk, pack it and upload the result."
        )

    def _write(self, name: str, ask: Callable[[Any, str], T]) -> T:
        try:
            return self._server.request(f"{self.root}/{name}", ask)
        except FileNotFoundError as error:
            raise ReelcacheError(
                f"Cannot write to {self.root}, as its bucket does not exist. Make it first."
            ) from error
        except ReelcacheError as error:
            if (cause := error.__cause__) is None:
                raise
            if status_of(cause) == _NOT_IMPLEMENTED:
                raise self._without_conditions() from cause
            raise ReelcacheError(
                f"Cannot write to {self.root}: {(str(cause) or type(cause).__name__).rstrip('.')}. "
                "All that was saved before is intact. Check the server and your right to write there."
            ) from cause

    def create(self, name: str, content: bytes) -> bool:
        def ask(system: Any, url: str) -> bool:
            try:
                system.pipe_file(url, content, mode="create")
                return True
            except OSError as error:
                if not isinstance(error, FileExistsError) and status_of(error) not in _TAKEN:
                    raise
            try:
                return system.cat_file(url) == content  # A write whose answer was lost is repeated, and finds itself.
            except FileNotFoundError:
                raise StatusError(503, {}) from None  # The rival's write has not ended, so ask again.

        return self._write(name, ask)

    def replace(self, name: str, content: bytes) -> None:
        self._write(name, lambda system, url: system.pipe_file(url, content))

    @contextmanager
    def adding(self, name: str) -> Iterator[Path]:
        """The container must be one file, since only a single object appears whole."""
        with _scratch_folder() as scratch:
            yield scratch / "segment"
            if lease := self._lease:
                lease.require_held()
            self._write(name, lambda system, url: system.put_file(str(scratch / "segment"), url))

    @contextmanager
    def at_hand(self, names: Sequence[str]) -> Iterator[str]:
        """Whole files, many at once, come far sooner than their parts would, one request after another."""

        def download(name: str) -> None:
            (path := scratch / name).parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                self._server.request(f"{self.root}/{name}", lambda system, url: system.get_file(url, str(path)))

        with _scratch_folder() as scratch:
            with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
                list(pool.map(download, names))
            yield str(scratch)

    def delete(self, name: str) -> None:
        def ask(system: Any, url: str) -> None:
            with suppress(FileNotFoundError):
                system.rm_file(url)

        self._write(name, ask)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with Lease(self) as self._lease:
            try:
                yield
            finally:
                self._lease = None

    def clear_leftovers(self, part: str) -> int:
        """An upload that is cut off leaves no object."""
        return 0

    def usage(self) -> tuple[int, int]:
        found = self._server.request(self.root, lambda system, url: system.find(url, detail=True))
        return len(found), sum(entry["size"] for entry in found.values())

    def is_writable(self) -> bool:
        return True
