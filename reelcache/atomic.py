"""Replaces a file so that a kill leaves the old content or the new, and lets one job at a time work in a folder."""

import contextlib
import errno
import json
import logging
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcache.errors import ReelcacheError

logger = logging.getLogger(__name__)

_DRAFTS = ".*.draft"


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(_DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_json(path: Path, value: Any) -> None:
    replace_file(path, (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode())


def clear_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def alone_in(folder: Path, *, refusal: str | None = None, lock: str = ".lock") -> Iterator[None]:
    """Wait for other jobs that hold the folder or, given a ``refusal``, raise it. A job that dies holds nothing."""
    import fcntl

    path = folder / lock
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
            except BlockingIOError:
                raise ReelcacheError(refusal) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                    raise
                logger.warning("%s is on a file system without locks. Let one job at a time change it.", folder)
            try:
                current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:
                current = False
            if current:  # Otherwise the last holder deleted this file while we waited on it.
                try:
                    yield
                    return
                finally:
                    path.unlink(missing_ok=True)
