"""Opens a file of named arrays: NumPy's, PyTorch's, safetensors or HDF5. None of them can run code."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.errors import ReelcacheError

UNNAMED = "arr_0"
"""The name of the only array of a file that names none, as NumPy has it."""

PICKLES = (".pkl", ".pickle", ".p", ".joblib")
_CONVERT = "If you trust its maker, load it yourself and save its arrays with numpy.savez('features.npz', **arrays)."
_UNREADABLE = (ValueError, MemoryError, EOFError, OSError, RuntimeError, LookupError, zipfile.BadZipFile, zlib.error)


@dataclass
class ArrayFile:
    """``get`` gives an array, or an HDF5 dataset that is read when it is indexed."""

    path: Path
    names: list[str]
    get: Callable[[str], Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    _last: tuple[str, Any] | None = None

    def peek(self, name: str) -> Any:
        """Has the ``shape`` and ``dtype``. The last is kept, as a stack is read row by row."""
        if self._last is None or self._last[0] != name:
            with _reading(self.path):
                self._last = name, self.get(name)
        return self._last[1]

    def load(self, name: str, row: Any = ()) -> np.ndarray:
        array = self.peek(name)
        with _reading(self.path):
            return np.asarray(array[row])


def open_arrays(path: Path, stack: ExitStack) -> ArrayFile:
    """It goes by the extension, and takes any other file for HDF5."""
    if path.suffix.lower() in PICKLES:
        raise ReelcacheError(f"{path} is a pickle, and reading one can run any code. {_CONVERT}")
    with _reading(path):
        return READERS.get(path.suffix.lower(), _hdf5)(path, stack)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        kind = f"{path.suffix} file of numbers" if path.suffix.lower() in READERS else "HDF5 file"
        why = f"it holds pickled objects. {_CONVERT}" if "allow_pickle" in str(error) else error
        raise ReelcacheError(f"{path} is not a whole {kind}: {why}") from error


def _npy(path: Path, stack: ExitStack) -> ArrayFile:
    def get(name: str) -> np.ndarray:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return ArrayFile(path, [UNNAMED], get)


def _npz(path: Path, stack: ExitStack) -> ArrayFile:
    archive = stack.enter_context(np.lib.npyio.NpzFile(stack.enter_context(path.open("rb")), allow_pickle=False))
    return ArrayFile(path, archive.files, lambda name: np.asarray(archive[name]))


def _pt(path: Path, stack: ExitStack) -> ArrayFile:
    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise ReelcacheError(
            f"{path} is damaged, or holds more than tensors, which could run code. {_CONVERT}"
        ) from None
    values = {str(name): value for name, value in saved.items()} if isinstance(saved, dict) else {UNNAMED: saved}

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


def _hdf5(path: Path, stack: ExitStack) -> ArrayFile:
    import h5py

    names: list[str] = []
    try:
        root = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
    except OSError as error:
        raise ReelcacheError(f"{path} is not a whole HDF5 file, nor named {', '.join(READERS)}: {error}") from error
    root.visititems(lambda name, node: names.append(name) if isinstance(node, h5py.Dataset) else None)
    return ArrayFile(path, names, root.__getitem__, root.attrs)


READERS = {".npy": _npy, ".npz": _npz, ".pt": _pt, ".pth": _pt, ".safetensors": _safetensors}
