"""The HDF5 container. h5py handles the metadata; chunks go in and out as finished bytes."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.container.arrays import ZLIB, Chunking, Extent, StoredArray, encode_chunks, split_text
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.records import DamageError
from reelcache.seals import SEAL, digest

# Text is padded to its longest string, unless that would take more than both of these.
_MOST_PADDED_BYTES, _MOST_PADDING_FACTOR = 16 * 1024 * 1024, 32


class _PatientFile(io.FileIO):
    """Keeps a failed write for later. HDF5 cannot close a file after one, and may then crash the process."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = OSError(error.errno, error.strerror)
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or OSError(error.errno, error.strerror)
            return size or 0

    def raise_error(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def new_hdf5(path: Path, *, libver: Any) -> Iterator[tuple[Any, Callable[[], None]]]:
    """Create an ``h5py.File``. With it comes a function that raises the error of any write that has failed."""
    import h5py

    with _PatientFile(path, "x+") as file:
        try:
            with h5py.File(file, "w", libver=libver) as root:
                yield root, file.raise_error
        finally:
            file.raise_error()


class Hdf5Writer:
    framing = ZLIB

    def __init__(self, root: Any, check_disk: Callable[[], None]) -> None:
        self._root, self._check_disk = root, check_disk

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator["Hdf5Writer"]:
        # The 1.10 format checksums its metadata, and keeps an array's chunk index in one place.
        with new_hdf5(path, libver=("v110", "v110")) as (root, check_disk):
            yield cls(root, check_disk)

    def group(self, name: str, attributes: Mapping[str, Any]) -> None:
        """The root has the empty name."""
        (self._root.create_group(name) if name else self._root).attrs.update(attributes)

    def text(self, path: str, axis: str, texts: list[bytes]) -> None:
        import h5py

        width = max([1, *map(len, texts)])
        if width * len(texts) > max(_MOST_PADDED_BYTES, _MOST_PADDING_FACTOR * sum(map(len, texts))):
            # HDF5 keeps strings of varying length outside the chunks, and with no checksum of its own.
            dataset = self._root.create_dataset(path, data=np.array(texts, object), dtype=h5py.string_dtype())
            dataset.attrs[SEAL] = digest(b"\0".join(texts))
            return
        chunking = Chunking.of_column(np.dtype(f"S{width}"), len(texts))
        starts = range(0, len(texts), chunking.chunk_rows)
        self.array(
            path, chunking, axis, (np.array(texts[at : at + chunking.chunk_rows], chunking.dtype) for at in starts)
        )

    def array(self, path: str, chunking: Chunking, axis: str, pieces: Iterable[np.ndarray | bytes]) -> None:
        import h5py

        options: dict[str, Any] = {"chunks": chunking.chunk_shape} if chunking.shape[0] else {}
        if options and chunking.compressed:
            options |= {"compression": "gzip", "compression_opts": 1}
        dtype = h5py.string_dtype("utf-8", chunking.dtype.itemsize) if chunking.is_text else chunking.dtype
        dataset = self._root.create_dataset(path, chunking.shape, dtype, **options)
        corner = (0,) * (len(chunking.shape) - 1)
        for number, chunk in enumerate(encode_chunks(chunking, pieces, ZLIB)):
            dataset.id.write_direct_chunk((number * chunking.chunk_rows, *corner), chunk)
            self._check_disk()


class Hdf5Reader:
    def __init__(self, files: Files, path: str) -> None:
        self._files, self._path = files, path

    def attributes(self) -> dict[str, dict[str, Any]]:
        """The attributes of each group, with the root's under the empty name."""
        with self._files.open_hdf5(self._path) as root:
            groups = {"": root, **{name: root[name] for name in root}} if "reelcache_format" in root.attrs else {}
            return {
                name: {
                    key: value.item() if isinstance(value, np.generic) else value for key, value in group.attrs.items()
                }
                for name, group in groups.items()
            }

    def arrays(self, paths: Iterable[str]) -> list[StoredArray]:
        with self._files.open_hdf5(self._path) as root:
            return [self._describe(root[path]) for path in paths]

    def columns(self, paths: Iterable[str]) -> list[Callable[[], np.ndarray]]:
        with self._files.open_hdf5(self._path) as root:
            return [
                partial(self._ragged_text, path) if root[path].dtype == object else self._describe(root[path]).column
                for path in paths
            ]

    def copies_damage(self) -> str:
        return ""

    def _ragged_text(self, path: str) -> np.ndarray:
        with self._files.open_hdf5(self._path) as root:
            data = b"\0".join(root[path][:])
            if digest(data) != root[path].attrs[SEAL]:
                raise DamageError(f"{path} does not match its checksum")
            return split_text(data, len(root[path]))

    def _describe(self, dataset: Any) -> StoredArray:
        chunk_rows = dataset.chunks[0] if dataset.chunks else 1
        chunking = Chunking(np.dtype(dataset.dtype.str), dataset.shape, chunk_rows, dataset.compression == "gzip")
        extents = np.zeros((chunking.num_chunks, 2), np.int64)

        def note(chunk: Any) -> None:
            extents[chunk.chunk_offset[0] // chunk_rows] = chunk.byte_offset, chunk.size

        def locate(number: int) -> Extent:
            offset, size = extents[number].tolist()
            return self._path, offset, size

        if dataset.chunks:
            dataset.id.chunk_iter(note)
        return StoredArray(
            self._files, chunking, ZLIB, locate, lambda data: np.frombuffer(data, chunking.dtype).tolist()
        )
