"""Opens a file of named arrays: NumPy's, PyTorch's, safetensors, Parquet or HDF5. None of them can run code."""

import math
import pickle
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.exchange import parquet_table
from reelcache.errors import ReelcacheError

UNNAMED = "arr_0"
"""The name of the only array of a file that names none, as NumPy has it."""

KEYS_ATTRIBUTE = "reelcache_keys"
"""Set to "ids" on a file whose keys are item ids, so that the id "7" does not come back as "video7"."""

PICKLES = (".pkl", ".pickle", ".p", ".joblib")
HDF5_SUFFIXES = (".h5", ".hdf5")
SAVED_AT_ONCE = (".npz", ".pt", ".pth", ".safetensors")
"""Unlike HDF5 and memory-mapped .npy files, these are not made first and filled later."""

# Features shrink a few times at most. A small file that declares far more would fill the memory, and then the disk.
_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION = 256 * 1024**2, 100
_CONVERT = "If you trust its maker, load it yourself and save its arrays with numpy.savez('features.npz', **arrays)."
_UNREADABLE = (ValueError, MemoryError, EOFError, OSError, RuntimeError, LookupError, zipfile.BadZipFile, zlib.error)


@dataclass
class ArrayFile:
    """``get`` gives an array, or an HDF5 dataset that is read when it is indexed.

    ``unwritten_rows`` gives the indices along an array's first axis of which a part was never written.
    """

    path: Path
    names: list[str]
    get: Callable[[str], Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    unwritten_rows: Callable[[str], Collection[int]] = lambda name: ()
    _recent: dict[str, Any] = field(default_factory=dict)

    def peek(self, name: str) -> Any:
        """Has the ``shape`` and ``dtype``. The last two are kept, as a stack and its times are read row by row."""
        if name not in self._recent:
            self._recent = dict(list(self._recent.items())[-1:])
            with _reading(self.path):
                self._recent[name] = self.get(name)
        return self._recent[name]

    def load(self, name: str, row: Any = ()) -> np.ndarray:
        array = self.peek(name)
        with _reading(self.path):
            return np.asarray(array[row])


def open_arrays(path: Path, stack: ExitStack) -> ArrayFile:
    """It goes by the extension, and takes any other file for HDF5."""
    if path.suffix.lower() in PICKLES:
        raise ReelcacheError(f"{path} is a pickle, and reading one can run any code. {_CONVERT}")
    with _reading(path):
        if path.suffix.lower() == parquet_table.SUFFIX:
            return _parquet(path, stack)
        return READERS.get(path.suffix.lower(), _hdf5)(path, stack)


class OneOpenFile:
    """Keeps only the file that was last asked for open, as shards may outnumber the files that a process may open."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._file: ArrayFile | None = None

    def get(self, path: Path) -> ArrayFile:
        if self._file is None or self._file.path != path:
            self.close()
            self._file = open_arrays(path, self._stack)
        return self._file

    def close(self) -> None:
        self._file = None
        self._stack.close()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        kind = f"{path.suffix} file of numbers" if path.suffix.lower() in _NOT_HDF5 else "HDF5 file"
        why = f"it holds pickled objects. {_CONVERT}" if "allow_pickle" in str(error) else error
        raise ReelcacheError(f"{path} is not a whole {kind}: {why}") from error


def _require_plausible_size(path: Path, declared_bytes: int) -> None:
    if declared_bytes > max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * (size := path.stat().st_size)):
        raise ReelcacheError(
            f"{path} has {size:,} bytes, but declares arrays of {declared_bytes:,}. If they were all written and "
            "really are that large, save them without compression."
        )


def _npy(path: Path, stack: ExitStack) -> ArrayFile:
    def get(name: str) -> np.ndarray:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return ArrayFile(path, [UNNAMED], get)


def _npz(path: Path, stack: ExitStack) -> ArrayFile:
    with zipfile.ZipFile(path) as members:
        _require_plausible_size(path, sum(member.file_size for member in members.infolist()))
    archive = stack.enter_context(np.lib.npyio.NpzFile(stack.enter_context(path.open("rb")), allow_pickle=False))
    return ArrayFile(path, archive.files, lambda name: np.asarray(archive[name]))


def _pt(path: Path, stack: ExitStack) -> ArrayFile:
    import torch

    from reelcache.torch_files import read_torch_file

    try:
        saved = read_torch_file(path, mmap=True)
    except pickle.UnpicklingError:
        raise ReelcacheError(
            f"{path} is damaged, or holds more than tensors, which could run code. {_CONVERT}"
        ) from None
    values = {str(name): value for name, value in saved.items()} if isinstance(saved, dict) else {UNNAMED: saved}
    _require_plausible_size(path, sum(value.nbytes for value in values.values() if isinstance(value, torch.Tensor)))

    def get(name: str) -> np.ndarray:
        value = values[name]
        if isinstance(value, str) or (
            isinstance(value, list | tuple) and all(type(one) in (str, int) for one in value)
        ):
            return np.array(value)
        if not isinstance(value, torch.Tensor):
            raise ValueError(f"it holds a {type(value).__name__} where a tensor was expected.")
        return _to_numpy(value)

    return ArrayFile(path, list(values), get)


def _safetensors(path: Path, stack: ExitStack) -> ArrayFile:
    from safetensors import SafetensorError, safe_open

    try:
        file = stack.enter_context(safe_open(path, framework="pt"))  # NumPy has no bfloat16.
    except SafetensorError as error:
        raise ValueError(str(error)) from error
    return ArrayFile(path, file.keys(), lambda name: _to_numpy(file.get_tensor(name)))


def _to_numpy(tensor: Any) -> np.ndarray:
    """bfloat16 and float8 become float32, which holds them exactly."""
    if tensor.is_floating_point() and not str(tensor.dtype).endswith((".float16", ".float64")):
        tensor = tensor.float()
    try:
        return tensor.numpy(force=True)
    except TypeError as error:
        raise ValueError(str(error)) from error


def _parquet(path: Path, stack: ExitStack) -> ArrayFile:
    columns, num_values = parquet_table.open_table(path, stack)
    _require_plausible_size(path, 4 * num_values)
    return ArrayFile(path, list(columns), columns.__getitem__, {KEYS_ATTRIBUTE: "ids"})


def _hdf5(path: Path, stack: ExitStack) -> ArrayFile:
    import h5py

    try:
        root = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
    except OSError as error:
        raise ReelcacheError(f"{path} is not a whole HDF5 file, nor named {', '.join(READERS)}: {error}") from error
    sizes = dict(_dataset_sizes(path, root, "", ()))
    _require_plausible_size(path, sum(sizes.values()))
    return ArrayFile(path, list(sizes), root.__getitem__, root.attrs, cache(lambda name: _unwritten_rows(root[name])))


def _dataset_sizes(path: Path, group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, int]]:
    """Each dataset under each of its names. h5py's own visit passes over all but the first, and over links."""
    import h5py

    for name in group:
        node = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group[name]
        if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
            raise ReelcacheError(f"{path} keeps {prefix + name!r} in another file. Import that file itself.")
        if isinstance(node, h5py.Dataset):
            yield prefix + name, math.prod(node.shape or ()) * node.dtype.itemsize
        elif isinstance(node, h5py.Group) and node not in (*above, group):
            yield from _dataset_sizes(path, node, f"{prefix}{name}/", (*above, group))


def _unwritten_rows(dataset: Any) -> Collection[int]:
    """HDF5 gives room only to the chunks that are written to, and reads the others as zeros."""
    if not dataset.shape or not dataset.size:
        return ()
    if dataset.chunks is None:
        return () if dataset.id.get_storage_size() else range(len(dataset))
    across = math.prod(math.ceil(size / step) for size, step in zip(dataset.shape[1:], dataset.chunks[1:], strict=True))
    written: Counter[int] = Counter()
    dataset.id.chunk_iter(lambda chunk: written.update(chunk.chunk_offset[:1]))
    return {row for row in range(len(dataset)) if written[row - row % dataset.chunks[0]] < across}


READERS = {".npy": _npy, ".npz": _npz, ".pt": _pt, ".pth": _pt, ".safetensors": _safetensors}
_NOT_HDF5 = (*READERS, parquet_table.SUFFIX)
