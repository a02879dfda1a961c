"""The Zarr v3 container: sharded arrays with consolidated metadata.

The files are written and read directly. zarr-python returns zeros for a lost shard, and takes 2 to 12 times as long
in ``benchmarks/stores/zarr_codec.py``.
"""

import itertools
import json
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.container.arrays import GZIP, Chunking, Extent, StoredArray, encode_chunks
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.records import DamageError

_SHARD_BYTES = 256 * 1024 * 1024
_TEXTS_IN_A_CHUNK = 16384
_NO_CHUNK = 2**64 - 1
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_TEXT = {"name": "vlen-utf8", "configuration": {}}
_GZIP = {"name": "gzip", "configuration": {"level": 1}}


def _pack_text(texts: list[bytes], rows: int) -> bytes:
    padded = itertools.chain(texts, [b""] * (rows - len(texts)))
    packed = struct.pack("<I", rows) + b"".join(struct.pack("<I", len(text)) + text for text in padded)
    return zlib.compress(packed, 1, GZIP)


def _unpack_text(data: bytes) -> list[bytes]:
    texts, end = [], 4
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        texts.append(data[start:end])
    return texts


def _shard_name(number: int, chunking: Chunking) -> str:
    return f"c.{number}" + ".0" * (len(chunking.shape) - 1)


def _group(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": dict(attributes)}


class ZarrWriter:
    framing = GZIP

    def __init__(self, root: Path) -> None:
        self._root = root
        self._attributes: Mapping[str, Any] = {}
        self._nodes: dict[str, dict[str, Any]] = {}

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator["ZarrWriter"]:
        path.mkdir()
        writer = cls(path)
        yield writer
        consolidated = {"kind": "inline", "must_understand": False, "metadata": writer._nodes}
        (path / "zarr.json").write_text(
            json.dumps(_group(writer._attributes) | {"consolidated_metadata": consolidated})
        )

    def _node(self, path: str, metadata: dict[str, Any]) -> None:
        (self._root / path).mkdir()
        (self._root / path / "zarr.json").write_text(json.dumps(metadata))
        self._nodes[path] = metadata

    def group(self, name: str, attributes: Mapping[str, Any]) -> None:
        """The root has the empty name."""
        if name:
            self._node(name, _group(attributes))
        else:
            self._attributes = attributes

    def text(self, path: str, axis: str, texts: list[bytes]) -> None:
        rows = max(1, min(_TEXTS_IN_A_CHUNK, len(texts)))
        chunks = (_pack_text(texts[at : at + rows], rows) for at in range(0, len(texts), rows))
        self.array(path, Chunking(np.dtype("S1"), (len(texts),), rows, True), axis, chunks)

    def array(self, path: str, chunking: Chunking, axis: str, pieces: Iterable[np.ndarray | bytes]) -> None:
        per_shard = max(1, min(_SHARD_BYTES // chunking.chunk_bytes, chunking.num_chunks))
        sharding = {
            "chunk_shape": chunking.chunk_shape,
            "codecs": [_TEXT if chunking.is_text else _BYTES, *([_GZIP] if chunking.compressed else [])],
            "index_codecs": [_BYTES],
            "index_location": "start",
        }
        shard_shape = [per_shard * chunking.chunk_rows, *chunking.shape[1:]]
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": chunking.shape,
            "data_type": "string" if chunking.is_text else chunking.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "" if chunking.is_text else chunking.dtype.type(0).item(),
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
            "dimension_names": [axis, *(f"{Path(path).name}_axis{n}" for n in range(1, len(chunking.shape)))],
        }
        self._node(path, metadata)
        chunks = encode_chunks(chunking, pieces, GZIP)
        for number, first in enumerate(chunks):
            index = np.full((per_shard, 2), _NO_CHUNK, "<u8")
            with (self._root / path / _shard_name(number, chunking)).open("wb") as file:
                file.seek(index.nbytes)
                for slot, chunk in enumerate(itertools.chain([first], itertools.islice(chunks, per_shard - 1))):
                    index[slot] = file.tell(), len(chunk)
                    file.write(chunk)
                file.seek(0)
                file.write(index.tobytes())


class ZarrReader:
    def __init__(self, files: Files, path: str) -> None:
        self._files, self._path = files, path

    @cached_property
    def _nodes(self) -> dict[str, dict[str, Any]]:
        root = json.loads(self._files.read(f"{self._path}/zarr.json"))
        if "reelcache_format" not in root.get("attributes", {}):
            return {}
        nodes = root["consolidated_metadata"]["metadata"]
        if any({"", ".", ".."} & set(path.split("/")) for path in nodes):
            raise DamageError("it names a part outside itself")
        return {"": root, **nodes}

    def attributes(self) -> dict[str, dict[str, Any]]:
        """The attributes of each group, with the root's under the empty name."""
        return {name: node["attributes"] for name, node in self._nodes.items() if node["node_type"] == "group"}

    def arrays(self, paths: Iterable[str]) -> list[StoredArray]:
        return [self._describe(path) for path in paths]

    def columns(self, paths: Iterable[str]) -> list[Callable[[], np.ndarray]]:
        return [array.column for array in self.arrays(paths)]

    def copies_damage(self) -> str:
        """Other Zarr readers may take each node's own ``zarr.json``, where we take the root's copy of it."""
        for path, node in self._nodes.items():
            try:
                if not path or json.loads(self._files.read(f"{self._path}/{path}/zarr.json")) == node:
                    continue
            except (FileNotFoundError, ValueError):
                pass
            return f"{path}/zarr.json is missing or damaged"
        return ""

    def _describe(self, path: str) -> StoredArray:
        node = self._nodes[path]
        sharding = node["codecs"][0]["configuration"]
        dtype = np.dtype("S1" if node["data_type"] == "string" else node["data_type"])
        chunking = Chunking(dtype, tuple(node["shape"]), sharding["chunk_shape"][0], len(sharding["codecs"]) > 1)
        per_shard = node["chunk_grid"]["configuration"]["chunk_shape"][0] // chunking.chunk_rows

        @cache
        def shard(number: int) -> tuple[str, np.ndarray]:
            file = f"{self._path}/{path}/{_shard_name(number, chunking)}"
            return file, np.frombuffer(self._files.read(file, 0, 16 * per_shard), "<u8").reshape(per_shard, 2)

        def locate(number: int) -> Extent:
            file, index = shard(number // per_shard)
            offset, size = index[number % per_shard].tolist()
            if offset + size > 16 * _SHARD_BYTES:
                raise DamageError("a chunk is missing")
            return file, offset, size

        return StoredArray(self._files, chunking, GZIP, locate, _unpack_text)
