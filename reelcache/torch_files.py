"""Reads what ``torch.save`` wrote, without running code from the file.

torch itself reads the two formats from before its version 1.6 only by running their code, so they are read here.
"""

import argparse
import collections
import os
import pickle
import struct
import tarfile
from typing import IO, Any

import torch
from torch import Tensor

_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_ZIP_START = b"PK\x03\x04"
_MALFORMED = (
    tarfile.TarError,
    struct.error,
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
)


def read_torch_file(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Tensors on the CPU, in plain containers. Raises ``UnpicklingError`` for any other content, and for damage.

    ``mmap`` leaves the tensors on the disk until they are used, where the format allows it.
    """
    with open(path, "rb") as stream:
        is_zip = stream.read(len(_ZIP_START)) == _ZIP_START
    try:
        if is_zip:
            with torch.serialization.safe_globals([argparse.Namespace]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        return _read_tar(os.fspath(path)) if tarfile.is_tarfile(path) else _read_stream(os.fspath(path))
    except _MALFORMED as error:
        raise pickle.UnpicklingError(str(error)) from error


class _Parameter:
    """Stands in for ``nn.Parameter``, whose state began with its tensor."""

    def __init__(self, data: Any = None, *_: Any) -> None:
        self.data = data

    def __setstate__(self, state: tuple) -> None:
        self.data = state[0]


class _Arguments:
    """Stands in for the ``argparse.Namespace`` that training scripts save beside their weights."""


def _tensor_of(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    return storage[offset:].as_strided(shape, strides)


_STAND_INS = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("argparse", "Namespace"): _Arguments,
    ("torch.nn.parameter", "Parameter"): _Parameter,
    ("torch._utils", "_rebuild_parameter"): _Parameter,
    ("torch._utils", "_rebuild_tensor"): _tensor_of,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor_of,
}


class _Unpickler(pickle.Unpickler):
    """Builds plain containers. The classes of storages and tensors become their dtypes."""

    def __init__(self, stream: IO[bytes], tensors: dict[int, Tensor] | None = None) -> None:
        super().__init__(stream, encoding="latin1")
        self._tensors = tensors or {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _STAND_INS:
            return _STAND_INS[module, name]
        if (
            module in ("torch", "torch.cuda")
            and (kind := name.removesuffix("Storage").removesuffix("Tensor")) in _DTYPES
        ):
            return _DTYPES[kind]
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor")

    def persistent_load(self, key: Any) -> Tensor:
        return self._tensors[int(key)]


class _StreamUnpickler(_Unpickler):
    """Its pickle only names the storages, whose bytes follow it. Together they may take ``free_bytes``."""

    def __init__(self, stream: IO[bytes], free_bytes: int) -> None:
        super().__init__(stream)
        self.storages: dict[str, Tensor] = {}
        self._free_bytes = free_bytes

    def persistent_load(self, key: Any) -> Tensor:
        _, dtype, name, _, count, view = key
        if name not in self.storages:
            self._free_bytes -= count * dtype.itemsize
            if self._free_bytes < 0:
                raise pickle.UnpicklingError("its tensors are larger than the file")
            self.storages[name] = torch.empty(count, dtype=dtype)
        return self.storages[name] if view is None else self.storages[name][view[1] : view[1] + view[2]]


def _read_stream(path: str) -> Any:
    """The format of torch 0.1.10 to 1.5: five pickles in a row, and then each storage's length and bytes."""
    with open(path, "rb") as stream:
        if _Unpickler(stream).load() != _MAGIC_NUMBER:
            raise pickle.UnpicklingError("it does not begin as a checkpoint does")
        _version, _system = _Unpickler(stream).load(), _Unpickler(stream).load()
        unpickler = _StreamUnpickler(stream, os.path.getsize(path))
        state = unpickler.load()
        for name in _Unpickler(stream).load():
            storage = unpickler.storages.pop(name)
            (count,), content = _numbers(stream, 1), storage.view(torch.uint8).numpy().data
            if count != len(storage) or stream.readinto(content) < storage.nbytes:
                raise EOFError
    if unpickler.storages:
        raise EOFError
    return _with_plain_tensors(state)


def _read_tar(path: str) -> Any:
    with tarfile.open(path, "r:") as archive:
        storages, tensors, body = (archive.extractfile(name) for name in ("storages", "tensors", "pickle"))
        if storages is None or tensors is None or body is None:
            raise pickle.UnpicklingError("a member is not a file")
        state = _Unpickler(body, _read_tensors(tensors, _read_storages(storages))).load()
    return _with_plain_tensors(state)


def _with_plain_tensors(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_plain_tensors(value) for key, value in state.items()}
    return state.data if isinstance(state, _Parameter) else state


def _numbers(stream: IO[bytes], count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", stream.read(8 * count))


def _read_storages(stream: IO[bytes]) -> dict[int, Tensor]:
    storages = {}
    for _ in range(_Unpickler(stream).load()):
        key, _, dtype = _Unpickler(stream).load()
        storages[key] = torch.frombuffer(bytearray(stream.read(_numbers(stream, 1)[0] * dtype.itemsize)), dtype=dtype)
    for key, whole, offset, count in _Unpickler(stream).load():
        storages[key] = storages[whole][offset : offset + count]
    return storages


def _read_tensors(stream: IO[bytes], storages: dict[int, Tensor]) -> dict[int, Tensor]:
    tensors = {}
    for _ in range(_Unpickler(stream).load()):
        key, storage_key, _ = _Unpickler(stream).load()
        axes, _ = struct.unpack("<ii", stream.read(8))
        shape, strides, (offset,) = _numbers(stream, axes), _numbers(stream, axes), _numbers(stream, 1)
        tensors[key] = _tensor_of(storages[storage_key], offset, shape, strides)
    return tensors
