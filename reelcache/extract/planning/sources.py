"""Turns the files, folders, archives and lists that a user names into items."""

import os
from collections.abc import Sequence
from os import PathLike

from reelcache.captions.ids import extension_of
from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.extract.planning import lists
from reelcache.extract.planning.folders import local_folder, remote_folder
from reelcache.extract.planning.items import Candidates, Catalogue, Item, Shipment, require_one_clip
from reelcache.sources.archives import Archive, archives_among, is_archive, may_be_a_folder
from reelcache.sources.files import File, file_at, files_at_url, missing, side_by_side
from reelcache.sources.members import entries_of, member_at
from reelcache.urls import is_url


def find_sources(sources: Sequence[str | PathLike[str]], left_out: list[str] | None = None) -> Catalogue:
    """The media files, folders (searched recursively), archives and lists (.txt, .csv, .tsv), here or at URLs.

    An id is the path below the folder, or a lone or listed file's name, without the extension, unless a list gives
    one. A listed folder of numbered frames is one item. The folders' other files are added to ``left_out``.
    No archive is opened.
    """
    parts: list[Candidates] = []
    for source in (os.fspath(source) for source in sources):
        if not any(found := _candidates(source, [] if left_out is None else left_out)):
            raise holds_no_media(File(source).shown)
        parts += found
    return Catalogue([*parts, Candidates(shipments=_joined(parts))])


def find_items(sources: Sequence[str | PathLike[str]], left_out: list[str] | None = None) -> list[Item]:
    """All the items of ``find_sources``, sorted by id. An archive that has no index is read through for its names."""
    catalogue = find_sources(sources, left_out)
    shipments = side_by_side(looked_at, catalogue.shipments)
    names = side_by_side(lambda shipment: media_names(shipment.archive), shipments)
    if shipments and not (catalogue or any(names)):
        raise holds_no_media(shipments[0].archive.shown)
    members = shipped_items(list(zip(shipments, names, strict=True)), catalogue)
    return sorted([*catalogue[:], *members], key=lambda item: item.id)


def is_collection(source: str) -> bool:
    """Whether it is a folder, an archive or a list, rather than one media file."""
    if _may_be_remote_folder(source) and not is_archive(File(source).name):
        return files_at_url(source) is not None
    return may_be_collection(source)


def may_be_collection(source: str) -> bool:
    """The same, as far as it can be told without asking a server."""
    return os.path.isdir(source) or is_list(source) or is_archive(File(source).name) or _may_be_remote_folder(source)


def is_list(source: str) -> bool:
    return File(source).name.lower().endswith(lists.EXTENSIONS)


def once_for_each_archive(sources: Sequence[str]) -> list[str]:
    """Any one part of an archive stands for all of it."""
    keys = [Archive((File(source),)).shown if _is_an_archive(source) else source for source in sources]
    return list(dict(zip(keys, sources, strict=True)).values())


def clip_at(source: str) -> Clip:
    """The one file that a path or a URL names, which may lie in an archive. It is not looked for."""
    file = file_at(source)
    return Clip.of(member_at(file.place) or file)


def looked_at(shipment: Shipment) -> Shipment:
    try:
        return Shipment(shipment.archive.looked_at(), shipment.prefix)
    except FileNotFoundError:
        raise missing(shipment.archive.parts[0].place) from None


def media_names(archive: Archive) -> list[str]:
    with entries_of(archive) as entries:
        return [entry.name for entry in entries if extension_of(entry.name)]


def shipped_items(listed: Sequence[tuple[Shipment, Sequence[str]]], beside: Catalogue) -> list[Item]:
    """The items of these archives' media, with the ids that they would have if all were unpacked."""
    items = Catalogue([Candidates(built=[shipment.item(name) for shipment, names in listed for name in names])])[:]
    for item in items if beside else ():
        require_one_clip(item, beside.find(item.id))
    return items


def holds_no_media(shown: str) -> ReelcacheError:
    return ReelcacheError(f"{shown} holds no video, sound or image files.")


def _candidates(source: str, left_out: list[str]) -> list[Candidates]:
    file = file_at(source)
    if os.path.isdir(source):
        return [local_folder(file.place, left_out)]
    if _may_be_remote_folder(source) and (files := files_at_url(source)) is not None:
        return [remote_folder(files, left_out)]
    if not (is_url(source) or os.path.exists(source) or member_at(file.place)):
        raise missing(source)
    if is_list(source):
        try:
            return lists.list_candidates(source, left_out)
        except FileNotFoundError:
            raise missing(source) from None
    if is_archive(file.name):
        return [Candidates(shipments=[Shipment(Archive((file,)))])]
    stem, extension = os.path.splitext(file.name)
    return [Candidates(built=[Item(stem, clip_at(source), file.name, extension)])]


def _is_an_archive(source: str) -> bool:
    """A folder may have the name of one."""
    if not is_archive(File(source).name) or os.path.isdir(source):
        return False
    return not _may_be_remote_folder(source) or files_at_url(source) is None


def _may_be_remote_folder(source: str) -> bool:
    name = File(source).name
    is_a_files_name = extension_of(name) or (is_archive(name) and not may_be_a_folder(name)) or is_list(source)
    return is_url(source) and ("*" in name or not is_a_files_name)


def _joined(parts: Sequence[Candidates]) -> list[Shipment]:
    """The parts of an archive that were named one by one, as a shell's ``*`` does, are one archive."""
    files: dict[str, File] = {}
    for file in (file for part in parts for one in part.shipments for file in one.archive.parts):
        if files.setdefault(file.shown, file).place != file.place and is_url(file.place):
            raise ReelcacheError(
                f"{file.shown} is given with two different queries, and an archive is known by its address without "
                "one. Name it once or, if these are different archives, download them."
            )
    whole = {archive.shown: archive for archive in archives_among(files).values()}
    return [Shipment(whole[one.archive.shown], one.prefix) for part in parts for one in part.shipments]
