"""Caption files that lie beside their media: subtitles, and Hugging Face's ``metadata`` files.

Their ids are relative to their own folder, so that ``a/clip.srt`` and ``b/clip.srt`` describe two items.
"""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from reelcache.captions.subtitles import EXTENSIONS
from reelcache.errors import ReelcacheError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def lies_beside(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) or os.path.basename(path) in _METADATA


def find_files(paths: Iterable[str]) -> dict[str, str]:
    """Each file once, folders searched, with the subfolder that its ids start with, such as ``train/``."""
    found: dict[str, tuple[str, str]] = {}
    paths = list(paths)
    folders = [os.path.dirname(os.path.abspath(path)) for path in paths if lies_beside(path)]
    shared = os.path.commonpath(folders) if folders else os.sep
    for path in paths:
        is_folder = os.path.isdir(path)
        files = sorted(_below(Path(path), frozenset())) if is_folder else [path]
        if not files:
            raise ReelcacheError(f"{path} holds no .srt, .vtt or metadata file. Name the caption files themselves.")
        for file in files:
            below = os.path.relpath(os.path.dirname(os.path.abspath(file)), path if is_folder else shared)
            prefix = f"{PurePath(below).as_posix()}/" if lies_beside(file) and below != "." else ""
            # Two links to one subtitle file describe two videos.
            found[os.path.abspath(file) if lies_beside(file) else os.path.realpath(file)] = file, prefix
    return dict(found.values())


def _below(folder: Path, above: frozenset[Path]) -> Iterable[str]:
    """Links are followed, as in extraction, but not back into a folder ``above``."""
    if (real := folder.resolve()) not in above:
        for path in (path for path in folder.iterdir() if not path.name.startswith(".")):
            if path.is_dir():
                yield from _below(path, above | {real})
            elif lies_beside(str(path)):
                yield str(path)
