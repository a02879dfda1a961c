"""Keeps on this machine's disk what is slow to work out and comes out the same each time. All of it may be deleted."""

import contextlib
import functools
import json
import os
import time
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from pydantic import TypeAdapter

from reelcache.atomic import replace_file
from reelcache.user_folders import cache_folder
from reelcache.version import VERSION

T = TypeVar("T")

_LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "pretrainedmodels",
    "openvino",
    "av",
    "pillow",
    "librosa",
    "numpy",
)
# A file's times move in steps, so one that changed this recently could change again and keep them.
_SETTLED_NANOSECONDS = 2 * 10**9


def cache_path(topic: str, key: Any) -> Path:
    """The place for what is known of ``key``, a JSON value, under this very code and these versions of libraries."""
    text = json.dumps([key, library_versions(), _code_digest()], sort_keys=True, default=str)
    return cache_folder() / topic / xxhash.xxh3_128_hexdigest(text.encode())


def remembered(topic: str, key: Any, work: Callable[[], T], kind: type[T]) -> T:
    """The result of ``work``, a ``kind``, from the disk if it is there. Work that raises is not remembered."""
    result = recalled(topic, key, kind)
    if result is None:
        keep(topic, key, result := work(), kind)
    return result


def recalled(topic: str, key: Any, kind: type[T]) -> T | None:
    with contextlib.suppress(OSError, ValueError):
        return TypeAdapter(kind).validate_json(cache_path(topic, key).read_bytes())
    return None


def keep(topic: str, key: Any, value: T, kind: type[T]) -> None:
    path = cache_path(topic, key)
    with contextlib.suppress(OSError):  # A full or read-only disk costs only time.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, TypeAdapter(kind).dump_json(value))


def remembered_of_files(topic: str, files: Iterable[Path], work: Callable[[], T], kind: type[T]) -> T:
    """Like ``remembered``, for work that reads these files alone. It is done again once any of them changes."""
    statuses = {os.path.abspath(file): file.stat() for file in files}
    if any(time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS for status in statuses.values()):
        return work()
    key = [(name, one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for name, one in statuses.items()]
    return remembered(topic, key, work, kind)


@functools.cache
def library_versions() -> dict[str, str]:
    """Those of the libraries that bear on a feature's numbers and are installed."""
    versions = {"reelcache": VERSION}
    for library in _LIBRARIES:
        with contextlib.suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


@functools.cache
def _code_digest() -> str:
    """An install from git can change the code and keep the version."""
    digest = xxhash.xxh3_128()
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
