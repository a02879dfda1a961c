"""The folders in which built forms are kept between commands, and shared between workers."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

_SLOWER = "slower"
_UNUSED_SECONDS = 30 * 24 * 3600


class KeptForm:
    """One form's folder. It holds the form, or a mark that the form proved no faster, and appears only when whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def exists(self) -> bool:
        return self.folder.is_dir()

    @property
    def proved_slower(self) -> bool:
        return (self.folder / _SLOWER).exists()

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def drafting(self) -> Iterator[Path]:
        """A folder to build in. This raises ``filelock.Timeout`` while another process builds the same form."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with (
            filelock.FileLock(self.folder.with_suffix(".lock"), timeout=0),
            tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch,
        ):
            _delete_unused(self.folder.parent)
            (draft := Path(scratch, "form")).mkdir()
            yield draft

    def keep(self, draft: Path) -> None:
        draft.rename(self.folder)

    def mark_slower(self, draft: Path) -> None:
        (marked := draft.with_name("mark")).mkdir()
        (marked / _SLOWER).touch()
        self.keep(marked)


def _delete_unused(root: Path) -> None:
    """Each upgrade leaves forms that nothing will ask for again, and each is as large as its network."""
    for folder in root.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(folder)
