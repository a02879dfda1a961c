"""The files in a tar, which may be compressed. It is read once, in order."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from reelcache.errors import ReelcacheError
from reelcache.sources.archives import Archive
from reelcache.sources.entries import (
    CHUNK_BYTES,
    EXPANDS_TOO_FAR,
    Entry,
    broken,
    expands_too_far,
    unpacked_name,
)

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, ValueError, RecursionError)


def is_compressed(archive: Archive) -> bool:
    with archive.open() as file:
        return file.read(8).startswith(tuple(_DECOMPRESSORS))


def tar_entries(archive: Archive) -> Iterator[Entry]:
    with archive.open() as file, _naming_damage(archive):
        stream = _Expanded(archive, file)
        opened: Any = tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader, encoding="utf-8")  # type: ignore[arg-type]
        while True:
            while (member := opened.next()) is not None:
                opened.members.clear()  # It would keep them all.
                if member.isdir() or not (name := unpacked_name(member.name)):
                    continue
                if member.isreg() and not member.issparse():
                    yield Entry(name, member.size, partial(_chunks, archive, stream, member))
                else:
                    yield broken(name, "it is a link or a special file in its archive, which is not followed")
            if not stream.skip_padding():
                return
            # Tars that were joined end to end.
            opened = tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader, encoding="utf-8")  # type: ignore[arg-type]


def _chunks(archive: Archive, stream: "_Expanded", member: tarfile.TarInfo) -> Iterator[bytes]:
    with _naming_damage(archive):
        for done in range(0, member.size, CHUNK_BYTES):
            count = min(CHUNK_BYTES, member.size - done)
            if len(chunk := stream.read(count)) < count:
                raise EOFError("it ends in the middle of a file")
            yield chunk


@contextmanager
def _naming_damage(archive: Archive) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ReelcacheError(
            f"{archive.shown} cannot be read to its end as a tar ({error}). Download all of it again."
        ) from None


class _StrictHeader(tarfile.TarInfo):
    """Python takes a damaged or missing header for the end of the archive, and would drop the rest in silence."""

    @classmethod
    def fromtarfile(cls, opened: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(opened)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise ValueError(error) from None


class _Expanded:
    """The tar's own bytes, forwards only, within the limit on expansion."""

    def __init__(self, archive: Archive, file: BinaryIO) -> None:
        start = file.read(8)
        file.seek(0)
        decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        self._archive, self._file, self._stream = archive, file, decompress(file) if decompress else file
        self._position, self._peeked = 0, b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= CHUNK_BYTES:
            raise ValueError(f"a header claims {size:,} bytes")
        content, self._peeked = self._peeked[:size], self._peeked[size:]
        content += self._stream.read(size - len(content))
        self._position += len(content)
        if expands_too_far(self._position, self._file.tell()):
            raise ReelcacheError(f"{self._archive.shown} {EXPANDS_TOO_FAR}.")
        return content

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("a header points backwards")
        if self._stream is self._file and self._archive.is_local:
            self._position, self._peeked = self._file.seek(position), b""
        while self._position < position and self.read(min(position - self._position, CHUNK_BYTES)):
            pass

    def skip_padding(self) -> bool:
        """Whether anything but zeros follows. Reading a compressed stream to its end also checks its checksum."""
        while chunk := self.read(CHUNK_BYTES):
            if rest := len(chunk.lstrip(b"\0")):
                zeros = (len(chunk) - rest) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
                self._peeked = chunk[zeros:] + self._peeked
                self._position -= len(chunk) - zeros
                return True
        return False
