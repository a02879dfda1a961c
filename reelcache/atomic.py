"""Makes files appear whole or not at all, whenever a job is killed, and lets one job at a time work in a folder."""

import errno
import json
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from reelcache.errors import ReelcacheError

_ABANDONED_SECONDS = 24 * 3600
_SOFT_LOCK_SECONDS = 300
_TEMPORARY = re.compile(r"\.tmp-[0-9a-f]{8}-\d{1,9}-[0-9a-f]{32}")


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _host() -> str:
    return xxhash.xxh32_hexdigest(socket.gethostname().encode())


def temporary_name(folder: Path) -> Path:
    return folder / f".tmp-{_host()}-{os.getpid()}-{uuid.uuid4().hex}"


def discard(path: Path) -> None:
    """Delete a file or folder so that nobody sees it half gone."""
    hidden = temporary_name(path.parent)
    with suppress(FileNotFoundError):
        path.rename(hidden)
        delete(hidden)


def clear_leftovers(folder: Path) -> int:
    """Delete the temporary files of this machine's dead processes, and any that were left a day ago."""
    abandoned = [path for path in folder.glob(".tmp-*") if _TEMPORARY.fullmatch(path.name) and _is_abandoned(path)]
    for path in abandoned:
        discard(path)
    return len(abandoned)


def _is_abandoned(path: Path) -> bool:
    _, host, process, *_ = path.name.split("-")
    try:
        if host == _host():
            os.kill(int(process), 0)
        return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
    except ProcessLookupError:
        return True
    except (PermissionError, FileNotFoundError):
        return False


@contextmanager
def _scratch(target: Path) -> Iterator[Path]:
    temporary = temporary_name(target.parent)
    try:
        yield temporary
        sync(target.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ReelcacheError(
                f"The disk is full, or a quota is reached, at {target.parent} ({error.strerror}). "
                "All that was saved before is intact. Free some space and run the command again."
            ) from error
        raise
    finally:
        delete(temporary)


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Give a temporary path to fill, as a file or a folder; then sync it and rename it to ``target``."""
    with _scratch(target) as temporary:
        yield temporary
        for path in [*temporary.rglob("*"), temporary]:
            sync(path)
        if temporary.is_dir() and target.is_dir():  # A rename replaces a file, but not a folder.
            discard(target)
        temporary.rename(target)


def create_once(target: Path, content: bytes) -> bool:
    """Create a small file unless it exists. Of any number of racing callers, one gets ``True``."""
    with _scratch(target) as temporary:
        temporary.write_bytes(content)
        sync(temporary)
        try:
            _link(temporary, target)
        except FileExistsError:
            return False
    return True


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        with target.open("xb") as file:  # exFAT and many FUSE mounts have no hard links.
            file.write(source.read_bytes())


def replace_file(path: Path, content: bytes) -> None:
    with publishing(path) as temporary:
        temporary.write_bytes(content)


def replace_json(path: Path, value: Any) -> None:
    replace_file(path, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())


@contextmanager
def alone_in(folder: Path, *, refusal: str | None = None, lock: str = ".lock") -> Iterator[None]:
    """Wait for other jobs that hold the folder or, given a ``refusal``, raise it. A job that dies holds nothing."""
    import filelock

    # The empty file stays, so every user who may change the folder must be able to open it.
    held: filelock.BaseFileLock = filelock.FileLock(folder / lock, mode=0o666)
    try:
        held.acquire(blocking=refusal is None)
    except filelock.Timeout:
        raise ReelcacheError(refusal) from None
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOLCK):
            raise
        # On a file system that refuses locks, a file's existence stands in for one.
        held = filelock.SoftFileLock(folder / f"{lock}.held", mode=0o666)
        try:
            held.acquire(timeout=_SOFT_LOCK_SECONDS if refusal is None else 0)
        except filelock.Timeout:
            raise ReelcacheError(
                f"Another job is changing {folder}. Try again once it ends. If it was killed, delete {held.lock_file}."
            ) from None
    try:
        yield
    finally:
        held.release()
