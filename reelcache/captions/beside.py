"""Caption files that lie beside their media: subtitles, sidecars, and Hugging Face's ``metadata`` files.

Their ids are relative to their own folder, so that ``a/clip.srt`` and ``b/clip.srt`` describe two items.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePath

from reelcache.captions.ids import VIDEO_EXTENSIONS, extension_of, id_key
from reelcache.captions.subtitles import EXTENSIONS
from reelcache.errors import ReelcacheError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SIDECARS = (".txt", ".json", ".tsv")


class Media:
    """Knows which names are those of media: of the files in a folder, or of the ``items`` in a store."""

    def __init__(self, items: Iterable[str] = ()) -> None:
        self._items = items
        self._folders: dict[str, dict[str, list[str]]] = {}
        self._listed: Mapping[str, Sequence[str]] | None = None

    def among(self, folders: Mapping[str, Sequence[str]]) -> "Media":
        """For files that are not on this machine, whose ``folders`` are given with the names in each."""
        other = Media()
        other._item_names, other._listed = self._item_names, folders
        return other

    @cached_property
    def _item_names(self) -> set[str]:
        return set(map(_name_key, self._items))

    def is_known(self, name: str, *, beside: str) -> bool:
        return _name_key(name) in self._files_beside(beside) or _name_key(name) in self._item_names

    def described_by(self, path: str) -> str | None:
        """The media that ``path`` is named after, as kite.txt is after kite.mp4. A video comes before its thumbnail."""
        stem = PurePath(path).stem
        if not path.lower().endswith(_SIDECARS) or not self.is_known(stem, beside=path):
            return None
        files = self._files_beside(path).get(_name_key(stem), [])
        files = [file for file in files if extension_of(file) in VIDEO_EXTENSIONS] or files
        return files[0] if len(files) == 1 and not extension_of(stem) else stem

    def _files_beside(self, path: str) -> dict[str, list[str]]:
        folder = os.path.dirname(os.path.abspath(path) if self._listed is None else path)
        if folder not in self._folders:
            self._folders[folder] = defaultdict(list)
            for file in filter(extension_of, self._names_in(folder)):
                self._folders[folder][_name_key(file)].append(file)
        return self._folders[folder]

    def _names_in(self, folder: str) -> Sequence[str]:
        if self._listed is not None:
            return self._listed.get(folder, ())
        return os.listdir(folder) if os.access(folder, os.R_OK) else ()


def _name_key(name: str) -> str:
    return id_key(name).rpartition("/")[2]


def lies_beside(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) or os.path.basename(path) in _METADATA


def find_files(paths: Iterable[str], media: Media) -> dict[str, str]:
    """Each file once, folders searched, with the subfolder that its ids start with, such as ``train/``."""

    def is_beside(path: str) -> bool:
        return lies_beside(path) or media.described_by(path) is not None

    found: dict[str, tuple[str, str]] = {}
    paths = list(paths)
    folders = [os.path.dirname(os.path.abspath(path)) for path in paths if is_beside(path)]
    shared = os.path.commonpath(folders) if folders else os.sep
    for path in paths:
        is_folder = os.path.isdir(path)
        files = sorted(filter(is_beside, _below(Path(path), frozenset()))) if is_folder else [path]
        if not files:
            raise ReelcacheError(
                f"{path} holds no .srt, .vtt or metadata file, and no .txt or .json file with the name of a video "
                "beside it or in the store. Name the caption files themselves, or extract their videos first."
            )
        for file in files:
            below = os.path.relpath(os.path.dirname(os.path.abspath(file)), path if is_folder else shared)
            prefix = f"{PurePath(below).as_posix()}/" if is_beside(file) and below != "." else ""
            # Two links to one subtitle file describe two videos.
            found[os.path.abspath(file) if is_beside(file) else os.path.realpath(file)] = file, prefix
    return dict(found.values())


def _below(folder: Path, above: frozenset[Path]) -> Iterable[str]:
    """Links are followed, as in extraction, but not back into a folder ``above``."""
    if (real := folder.resolve()) not in above:
        for path in (path for path in folder.iterdir() if not path.name.startswith(".")):
            if path.is_dir():
                yield from _below(path, above | {real})
            else:
                yield str(path)
