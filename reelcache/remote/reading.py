"""A file at a URL as a file object, which goes on where it was when its connection is cut."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from fsspec.asyn import sync

from reelcache.errors import ReelcacheError
from reelcache.privacy import without_secrets
from reelcache.remote.looking import Status, answer_to, look_afresh, server_for, speaks_http, version_in

_HTTP_BLOCK_BYTES = 1 << 20
_BUCKET_BLOCK_BYTES = 8 << 20
_TAIL_BYTES = 1 << 16  # Zip and Parquet begin with a few small reads at the end, which one request then serves.


class RemoteFile(io.RawIOBase):
    """Reading in order takes one HTTP request, so a server without ranges will do.

    With ``needs_ranges`` such a server is refused. A file that is read ``in_pieces`` fetches only what is asked for.
    ``status`` is what is known of the file. Without one, it is learnt from the first request.
    """

    def __init__(
        self, url: str, status: Status | None = None, *, needs_ranges: bool = False, in_pieces: bool = False
    ) -> None:
        self._needs_ranges = needs_ranges
        self._server, self._url, self._in_pieces = server_for(url), url, in_pieces
        self._position = self._block_start = 0
        self._block = b""
        self._response: Any = None
        self._object: Any = None
        self._loop: Any = None
        self._received = 0  # Where in the file the response has got to.
        self._version = ""
        self.status = status or Status(None, "")
        if status is None:
            look_afresh(url)
            self._server.request(url, self._request_from(0, None) if speaks_http(url) else self._open_object)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self.status.size is None:
            raise self._refusal("does not tell its size")
        self._position = max(0, offset + (0, self._position, self.status.size or 0)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop = None if size is None or size < 0 else self._position + size
        pieces = []
        while stop is None or self._position < stop:
            if 0 <= (offset := self._position - self._block_start) < len(self._block):
                pieces.append(self._block[offset : stop and stop - self._block_start])
                self._position += len(pieces[-1])
            elif not self._load_block(stop):
                break
        return b"".join(pieces)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _load_block(self, wanted_stop: int | None) -> bool:
        """False at the end of the file."""
        start, size = self._position, self.status.size
        if size is not None and start >= size:
            return False
        stop = wanted_stop if self._in_pieces else None
        if self._needs_ranges and size and start > size - _TAIL_BYTES and not self._block:
            start, stop = max(0, size - _TAIL_BYTES), size
        fetch = self._http_block if speaks_http(self._url) else self._bucket_block
        self._block_start, self._block = start, self._server.request(self._url, partial(fetch, start, stop))
        return bool(self._block)

    def _response_reaches(self, start: int) -> bool:
        return self._response is not None and 0 <= start - self._received <= _HTTP_BLOCK_BYTES

    def _http_block(self, start: int, stop: int | None, system: Any, url: str, **options: Any) -> bytes:
        try:
            if not self._response_reaches(start):
                self._request_from(start, stop)(system, url, **options)
            while self._received < start:
                if not self._receive(min(start - self._received, _HTTP_BLOCK_BYTES)):
                    return b""
            block = self._receive(stop - start if stop else _HTTP_BLOCK_BYTES)
        except BaseException:
            self._hang_up()
            raise
        if stop:
            self._hang_up()
        return block

    def _request_from(self, start: int, stop: int | None) -> Callable[..., None]:
        def ask(system: Any, url: str, **options: Any) -> None:
            self._hang_up()
            headers, end = dict(options.get("headers", {})), min(filter(None, [stop, self.status.size]), default=None)
            if start or stop:
                headers["Range"] = f"bytes={start}-{end - 1 if end else ''}"
            self._loop, self._response = system.loop, sync(system.loop, answer_to, "GET", system, url, headers)
            if self._response.status == 206:
                self._received = start
                total = self._response.headers.get("Content-Range", "").rpartition("/")[2]
                size = int(total) if total.isdigit() else self.status.size
            elif (start or stop) and self._needs_ranges:
                self._hang_up()
                raise self._refusal("does not support range requests, which a zip or Parquet file needs")
            else:
                self._received, size = 0, self._response.content_length
            self._note(Status(size, version_in(self._response.headers, self._url)))

        return ask

    def _receive(self, count: int) -> bytes:
        block = sync(self._loop, _read_up_to, self._response, count)
        self._received += len(block)
        if not block and self._received < (self.status.size or 0):
            raise ConnectionError("the answer ended too soon")
        return block

    def _open_object(self, system: Any, url: str) -> None:
        self._object = system.open(url, "rb", cache_type="none")
        self._note(Status.of_object(self._object.details))

    def _bucket_block(self, start: int, stop: int | None, system: Any, url: str) -> bytes:
        """A bucket's own file object asks for each range on the condition that the file is still the same."""
        if self._object is None:
            self._open_object(system, url)
        self._object.seek(start)
        return self._object.read(stop - start if stop else _BUCKET_BLOCK_BYTES)

    def _note(self, status: Status) -> None:
        sizes = {size for size in (self.status.size, status.size) if size is not None}
        if len(sizes) > 1 or (self._version and status.version and self._version != status.version):
            raise ReelcacheError(f"{without_secrets(self._url)} has changed while it was read. Run the command again.")
        self.status, self._version = Status(min(sizes, default=None), status.version), status.version or self._version

    def _hang_up(self) -> None:
        if self._response is not None:
            self._loop.call_soon_threadsafe(self._response.release)
            self._response = None

    def _refusal(self, problem: str) -> ReelcacheError:
        return ReelcacheError(f"The server of {without_secrets(self._url)} {problem}. Download the file.")


async def _read_up_to(response: Any, count: int) -> bytes:
    """What has come before a fault is handed over first, so that each attempt gets further than the last."""
    pieces: list[bytes] = []
    try:
        while count and (piece := await response.content.read(count)):
            pieces.append(piece)
            count -= len(piece)
    except Exception:
        if not pieces:
            raise
    return b"".join(pieces)
