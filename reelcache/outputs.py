"""The rule for every output: a command replaces only what it made itself, and never with less.

Anything else needs ``--overwrite``. Even that replaces none of the command's inputs, and no folder of other files.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from reelcache.atomic import replace_file, replace_json
from reelcache.errors import ReelcacheError, UsageError
from reelcache.seals import digest
from reelcache.user_folders import cache_folder

Location = str | os.PathLike[str]


def checked_path(out: Location, inputs: Iterable[Location | None] = ()) -> Path:
    """``out`` as a local path that can be written, and that is none of the ``inputs`` under any name."""
    if "://" in os.fspath(out):
        raise UsageError(f"Cannot write to {out}. Give a local path, and upload the result.")
    path = Path(out).expanduser()
    if path.exists() and any(path.samefile(given) for given in _on_disk(inputs)):
        raise UsageError(f"{out} is an input of this command, so it cannot be the output. Choose another name.")
    start = path.absolute() if path.is_dir() else path.absolute().parent
    folder = next(place for place in (start, *start.parents) if place.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ReelcacheError(f"{out} cannot be written, as {folder} is no folder that you may write to.")
    return path


def _on_disk(locations: Iterable[Location | None]) -> list[Path]:
    paths = (os.path.expanduser(location) for location in locations if location)
    return [Path(path) for path in paths if os.path.exists(path)]


def require_no_loss(path: Path, objection: str | None, *, overwrite: bool) -> None:
    """``objection`` says why replacing ``path`` would lose something, and is ``None`` if it would not."""
    if objection and not overwrite:
        raise ReelcacheError(f"{path} already exists, and {objection}. Choose another name, or add --overwrite.")


def new_folder(out: Location, inputs: Iterable[Location | None] = ()) -> Path:
    """``out`` as the path of a folder that is written once, and so must be missing or empty."""
    path = checked_path(out, inputs)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ReelcacheError(f"{out} already exists, and is not empty. Name a folder that is new or empty.")
    return path


def claim_folder(folder: Path, kind: str, names: Iterable[str], *, recognised: bool = False) -> None:
    """Make or take up the folder of a job that resumes, such as a run's, and mark it as being of that ``kind``.

    ``names`` are the patterns of what the job writes there. They may exist only if the folder is marked, or if the
    caller has ``recognised`` it by its content. Other files are left alone.
    """
    mark = folder / f".reelcache-{kind}"
    if recognised or mark.exists():
        return
    taken = sorted({path.name for name in names for path in folder.glob(name)})
    if taken and not mark.exists():  # Another job may have claimed it meanwhile.
        raise ReelcacheError(
            f"{folder} holds other files than a {kind}'s, and {', '.join(taken[:5])} could be replaced. "
            "Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    mark.touch()


class OutputFile:
    """One file that a ``command`` is about to write. Make it before the work, so that a refusal comes early.

    Subtitles and tables have no room for a signature. So a receipt in the user's cache keeps the checksum of what was
    written, and of the names of what it ``holds``, such as ids. Without its receipt, a file counts as someone else's.
    """

    def __init__(
        self,
        out: Location,
        *,
        command: str,
        holds: Iterable[str] | None = None,
        inputs: Iterable[Location | None] = (),
        overwrite: bool = False,
    ) -> None:
        """``holds`` is what the file is going to hold, if that is known yet."""
        given = _on_disk(inputs)
        self.path, self._command, self._overwrite = checked_path(out, given), command, overwrite
        if self.path.exists() and not self.path.is_file():
            raise ReelcacheError(f"{out} cannot be written, as it is a folder or a device. Name a file.")
        self._receipt = cache_folder() / "outputs" / digest(os.path.realpath(self.path))
        if self.path.exists() and self._held() is None:
            for folder in given:
                if self.path.resolve().is_relative_to(folder.resolve()):
                    raise UsageError(f"{out} is part of {folder}, which is an input. Choose another name.")
        self._check(holds)

    def write(self, content: bytes, *, holds: Iterable[str]) -> None:
        """Check again, as the work may have given less than was planned, and write the file whole or not at all."""
        names = list(holds)
        self._check(names)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, content)
        receipt = {"command": self._command, "content": digest(content), "holds": [digest(name) for name in names]}
        with contextlib.suppress(OSError):  # The next write then needs --overwrite.
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            replace_json(self._receipt, receipt)

    def _held(self) -> set[str] | None:
        """The checksums of what the existing file holds, or ``None`` unless it is just as this command left it."""
        try:
            receipt = json.loads(self._receipt.read_bytes())
        except (OSError, ValueError):
            return None
        unchanged = receipt["command"] == self._command and receipt["content"] == digest(self.path.read_bytes())
        return set(receipt["holds"]) if unchanged else None

    def _check(self, holds: Iterable[str] | None) -> None:
        if not self.path.exists() or not self.path.stat().st_size:
            return
        objection = None
        if (held := self._held()) is None:
            objection = f"`reelcache {self._command}` did not write it here, or it has been edited"
        elif holds is not None and (lost := held - {digest(name) for name in holds}):
            objection = f"the new file would lack {len(lost):,} of its {len(held):,} entries"
        require_no_loss(self.path, objection, overwrite=self._overwrite)
