"""Reads the captions that travel in archives and Parquet files, or lie at URLs, as if they were unpacked here."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from reelcache.captions import sidecars
from reelcache.captions.beside import Media, lies_beside
from reelcache.captions.entries import CaptionFile, split_in_file_name
from reelcache.captions.files import holds_only_ids, read_caption_text
from reelcache.captions.ids import extension_of
from reelcache.captions.tables import decode, read_bytes, require_size
from reelcache.errors import ReelcacheError
from reelcache.sources.archives import Archive, archives_among, is_archive, not_unpacked
from reelcache.sources.entries import BrokenMember, Entry
from reelcache.sources.files import File, file_at, files_at_url, missing, names_below, side_by_side
from reelcache.sources.members import entries_of, member_at
from reelcache.sources.row_captions import read_row_captions
from reelcache.urls import is_url

_TEXTS = (".txt", ".json", ".jsonl", ".tsv", ".csv", ".srt", ".vtt")


def read_files(
    paths: Sequence[str], named: Mapping[str, str], encoding: str, media: Media
) -> tuple[list[CaptionFile], dict[str, str]]:
    """As ``captions.sidecars.read_files``, for paths that may also be archives, folders of them, and URLs."""
    reader, plain = _Reader(named, encoding, media), []
    named_archives: dict[str, File] = {}
    for path in paths:
        file = file_at(path)
        if os.path.isdir(path):
            files = {name: File(os.path.join(file.place, name)) for name in names_below(path) if _may_matter(name)}
            is_beside = (lies_beside(name) or media.described_by(one.place) for name, one in files.items())
            if not reader.add_archives_among(files) or any(is_beside):
                plain.append(path)
        elif is_url(path) and ("*" in file.name or not _may_matter(file.name)):
            reader.add_remote_folder(path)
        elif is_archive(file.name):
            named_archives[file.shown] = file
        elif member := member_at(file.place):
            reader.add_member(member.archive, member.name)
        elif is_url(path):
            reader.add_remote_file(path)
        else:
            plain.append(path)
    reader.archives += [(archive, "", True) for archive in archives_among(named_archives).values()]
    files_here, lists = sidecars.read_files(plain, named, encoding, media)
    return [*files_here, *reader.read()], lists | reader.lists


def _may_matter(name: str) -> bool:
    return bool(extension_of(name)) or name.lower().endswith(_TEXTS) or is_archive(name.rpartition("/")[2])


class _Reader:
    def __init__(self, named: Mapping[str, str], encoding: str, media: Media) -> None:
        self._named, self._encoding, self._media = named, encoding, media
        self._files: list[CaptionFile] = []
        self.lists: dict[str, str] = {}
        self.archives: list[tuple[Archive, str, bool]] = []  # With its subfolder, and whether the user named it.

    def add_archives_among(self, files: Mapping[str, File]) -> bool:
        archives = [name for name in files if is_archive(name.rpartition("/")[2])]
        packed = not_unpacked(archives, filter(extension_of, files))
        for name, archive in archives_among({name: files[name] for name in packed}).items():
            self.archives.append((archive, name[: name.rfind("/") + 1], False))
        return bool(packed)

    def add_remote_folder(self, url: str) -> None:
        if (files := files_at_url(url)) is None:
            return self.add_remote_file(url)
        has_archives, shown = self.add_archives_among(files), File(url).shown.rpartition("/")[0]
        root = shown if "*" in File(url).name else File(url).shown.rstrip("/")
        names = self._beside(root, files)
        contents = side_by_side(lambda name: read_bytes(files[name].place), names)
        self._files += self._read_beside(root, "", dict(zip(names, contents, strict=True)), files)
        if not (has_archives or names):
            raise _no_captions(File(url).shown)
        return None

    def add_remote_file(self, url: str) -> None:
        try:
            content = read_bytes(url)
        except FileNotFoundError:
            raise missing(url) from None
        file = File(url)
        if (split := split_in_file_name(file.shown)) and holds_only_ids(url, self._encoding):
            self.lists[url] = split
        elif self._beside(root := file.shown.rpartition("/")[0], [file.name]):
            self._files += self._read_beside(root, "", {file.name: content}, [file.name])
        else:
            self._files.append(self._read_whole(file.shown, content))

    def add_member(self, archive: Archive, name: str) -> None:
        with entries_of(_looked_at(archive)) as entries:
            if (entry := next((entry for entry in entries if entry.name == name), None)) is None:
                raise missing(f"{archive.shown}/{name}")
            self._files.append(self._read_whole(f"{archive.shown}/{name}", _content(archive, entry)))

    def read(self) -> list[CaptionFile]:
        if self.archives:
            self._media.among({})  # The store's ids are read once, before the threads need them.
        found = side_by_side(lambda one: self._read_archive(*one), self.archives)
        if self.archives and not any(found) and not self._files:
            raise _no_captions(self.archives[0][0].shown)
        return [*self._files, *(file for files in found for file in files)]

    def _read_archive(self, archive: Archive, prefix: str, was_named: bool) -> list[CaptionFile]:
        archive = _looked_at(archive)
        if archive.kind() == "parquet":
            file = read_row_captions(archive, self._named, without_media=was_named)
            return [] if file is None else [replace(file, prefix=prefix)]
        names, contents, size = [], {}, 0
        with entries_of(archive) as entries:
            for entry in entries:
                names.append(entry.name)
                if entry.name.lower().endswith(_TEXTS):
                    require_size(f"The text in {archive.shown}", size := size + (entry.size or 0))
                    contents[entry.name] = _content(archive, entry)
        if beside := self._beside(archive.shown, names):
            return self._read_beside(archive.shown, prefix, {name: contents[name] for name in beside}, names)
        jsons = [name for name in contents if name.lower().endswith(".json")]
        if not was_named:
            return []
        if len(tables := jsons or list(contents)) != 1:
            raise ReelcacheError(
                f"{archive.shown} holds {len(jsons)} JSON files, and no captions beside media. "
                f"Name the ones you want, as {archive.parts[0].name}/NAME."
            )
        # A lone JSON file goes by its archive's name, which may give the split.
        return [self._read_whole(archive.shown if jsons else f"{archive.shown}/{tables[0]}", contents[tables[0]])]

    def _beside(self, root: str, names: Iterable[str]) -> list[str]:
        """The subtitles, sidecars and metadata tables among the files below ``root``."""
        names = list(names)
        media = self._media_of(root, names)
        texts = (name for name in names if name.lower().endswith(_TEXTS))
        return sorted({name for name in texts if lies_beside(name) or media.described_by(f"{root}/{name}")})

    def _media_of(self, root: str, names: Iterable[str]) -> Media:
        folders: dict[str, list[str]] = defaultdict(list)
        for name in names:
            folder, _, file = f"{root}/{name}".rpartition("/")
            folders[folder].append(file)
        return self._media.among(folders)

    def _read_beside(
        self, root: str, prefix: str, contents: Mapping[str, bytes], names: Iterable[str]
    ) -> list[CaptionFile]:
        texts = {f"{root}/{name}": decode(data, f"{root}/{name}", self._encoding) for name, data in contents.items()}
        prefixes = {f"{root}/{name}": prefix + name[: name.rfind("/") + 1] for name in contents}
        media = self._media_of(root, names)
        return sidecars.read_each(
            prefixes,
            self._named,
            media,
            texts.__getitem__,
            lambda path: read_caption_text(texts[path], path, self._named),
        )

    def _read_whole(self, name: str, content: bytes) -> CaptionFile:
        return read_caption_text(decode(content, name, self._encoding), name, self._named)


def _looked_at(archive: Archive) -> Archive:
    try:
        return archive.looked_at()
    except FileNotFoundError:
        raise missing(archive.parts[0].place) from None


def _content(archive: Archive, entry: Entry) -> bytes:
    require_size(f"{entry.name} in {archive.shown}", entry.size or 0)
    try:
        return b"".join(entry.chunks())
    except BrokenMember as error:
        raise ReelcacheError(f"{entry.name} in {archive.shown} cannot be unpacked, as {error}.") from None


def _no_captions(shown: str) -> ReelcacheError:
    return ReelcacheError(
        f"{shown} holds no .srt, .vtt or metadata file, and no .txt or .json file with the name of a video. "
        "Name the caption files themselves."
    )
