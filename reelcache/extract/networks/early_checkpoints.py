"""Reads the tar format of torch's first checkpoints, which torch itself reads only by running their code."""

import collections
import pickle
import struct
import tarfile
from typing import IO, Any

import torch
from torch import Tensor

_DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}


class _Parameter:
    """Stands in for ``nn.Parameter``, whose state began with its tensor."""

    def __init__(self, data: Any = None, *_: Any) -> None:
        self.data = data

    def __setstate__(self, state: tuple) -> None:
        self.data = state[0]


class _Unpickler(pickle.Unpickler):
    """Builds plain containers. The classes of storages and tensors become their dtypes."""

    def __init__(self, stream: IO[bytes], tensors: dict[int, Tensor] | None = None) -> None:
        super().__init__(stream, encoding="latin1")
        self._tensors = tensors or {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch.nn.parameter", "Parameter"):
            return _Parameter
        if (
            module in ("torch", "torch.cuda")
            and (kind := name.removesuffix("Storage").removesuffix("Tensor")) in _DTYPES
        ):
            return _DTYPES[kind]
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor")

    def persistent_load(self, key: Any) -> Tensor:
        return self._tensors[int(key)]


def read_tar_checkpoint(path: str) -> Any:
    with tarfile.open(path, "r:") as archive:
        storages, tensors, body = (archive.extractfile(name) for name in ("storages", "tensors", "pickle"))
        if storages is None or tensors is None or body is None:
            raise pickle.UnpicklingError("a member is not a file")
        state = _Unpickler(body, _read_tensors(tensors, _read_storages(storages))).load()
    if not isinstance(state, dict):
        return state
    return {key: value.data if isinstance(value, _Parameter) else value for key, value in state.items()}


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
        tensors[key] = storages[storage_key][offset:].as_strided(shape, strides)
    return tensors
