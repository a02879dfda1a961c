"""Turns the files, folders and lists that a user names into items."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import dropwhile
from os import PathLike

from reelcache.captions.ids import extension_of, twins_among, without_extension
from reelcache.captions.tables import (
    Row,
    TextTable,
    find_columns,
    list_delimiters,
    parse_table,
    read_text,
    split_lines,
    table_without_header,
)
from reelcache.captions.times import TIME_COLUMNS, parse_seconds
from reelcache.captions.unread_times import UnreadTimes
from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import MAX_FPS
from reelcache.extract.media.events import Clip
from reelcache.extract.media.frame_folders import frame_files

_COLUMNS = {
    "id": ("id", "itemid", "clipid", "videoid", "imageid", "name"),
    "path": ("path", "filepath", "videopath", "imagepath", "file", "filename", "video", "image"),
    **TIME_COLUMNS,
    "duration": ("duration", "length"),
    "fps": ("fps",),
}
_LISTS = (".txt", ".csv", ".tsv")


@dataclass(frozen=True)
class Item:
    """A clip and its id. ``label`` is a relative path to it, which is safe to print and to store.

    ``extension`` is what was dropped from the file's name to make the id, if that is how it was made.
    """

    id: str
    clip: Clip
    label: str
    extension: str = field(default="", compare=False)


def find_items(sources: Sequence[str | PathLike[str]], left_out: list[str] | None = None) -> list[Item]:
    """The items of media files, folders (searched recursively) and lists (.txt, .csv, .tsv), sorted by id.

    An id is the path below the folder, or a lone or listed file's name, without the extension, unless a list gives
    one. Files that differ only in extension keep it. A listed file is not looked for here, so that a missing one fails
    by name while the others are extracted. A listed folder of numbered frames is one item. The folders' other files
    are added to ``left_out``.
    """
    every: list[Item] = []
    left_out = [] if left_out is None else left_out
    for source in (os.fspath(source) for source in sources):
        if not (items := list(_source_items(source, left_out))):
            raise ReelcacheError(f"{_printable(source)} holds no video, sound or image files.")
        every += items
    twins = twins_among(item.id + item.extension for item in every if item.extension)
    found: dict[str, Item] = {}
    for item in every:
        if item.extension and item.id + item.extension in twins:
            item = replace(item, id=item.id + item.extension, extension="")
        other = found.setdefault(item.id, item)
        if other.clip != item.clip:
            first, second = sorted([_describe(other.clip), _describe(item.clip)])
            raise ReelcacheError(
                f"{first} and {second} would both have the id {item.id!r}. "
                "Rename one, or give them ids in a .csv list with the columns id,path."
            )
    return [found[key] for key in sorted(found)]


def is_collection(source: str) -> bool:
    """Whether it is a folder or a list, rather than one media file."""
    return os.path.isdir(source) or source.lower().endswith(_LISTS)


def _source_items(source: str, left_out: list[str]) -> Iterator[Item]:
    path = os.path.abspath(source)
    if not os.path.exists(source):
        raise ReelcacheError(f"{_printable(source)!r} does not exist. Name a media file, a folder or a list of files.")
    if os.path.isdir(path):
        yield from _folder_items(path, "", frozenset(), left_out)
    elif path.lower().endswith(_LISTS):
        yield from _list_items(source, left_out)
    else:
        name = _printable(os.path.basename(path))
        stem, extension = os.path.splitext(name)
        yield Item(stem, Clip(path), name, extension)


def _folder_items(folder: str, prefix: str, above: frozenset[str], left_out: list[str]) -> Iterator[Item]:
    """Follow links, as data sets are often assembled from them, but not back into a folder ``above``."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".")]
    for entry in entries:
        label = prefix + _printable(entry.name)
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            yield from _folder_items(entry.path, label + "/", above | {real}, left_out)
        elif (item_id := without_extension(label)) != label:
            yield Item(item_id, Clip(entry.path), label, label[len(item_id) :])
        else:
            left_out.append(label)


def _list_table(source: str, folder: str) -> TextTable:
    """A table with a header, a table of id,path[,start,end] without one, or a path on each line."""
    text = read_text(source)
    headed = parse_table(
        text,
        source,
        _COLUMNS,
        ["path"],
        could_be_data=lambda row, columns: _names_media(row.cell(columns["path"]), folder),
        is_data=lambda row: any(map(extension_of, row.cells)),
        delimiters=list_delimiters(source),
    )
    if headed:
        return headed
    if source.lower().endswith(".txt"):
        table = TextTable(source, "", {"path": 0}, [], split_lines(text))
    else:
        table = table_without_header(text, source)
        if any(len(row.cells) > 1 for row in table.rows):
            table = replace(table, columns={"id": 0, "path": 1, "start": 2, "end": 3})
        else:
            has_header = bool(table.rows) and "path" in find_columns(table.rows[0].cells, _COLUMNS)
            table = replace(table, columns={"path": 0}, rows=table.rows[1:] if has_header else table.rows)
    body = list(dropwhile(lambda row: not _names_media(row.cell(table.columns["path"]), folder), table.rows))
    if table.rows and not body:
        raise table.error(table.rows[0], "expected a media file on each line, or a .csv with id,path[,start,end].")
    return replace(table, rows=body)


def _list_items(source: str, left_out: list[str]) -> Iterator[Item]:
    folder = os.path.dirname(os.path.abspath(source))
    table = _list_table(source, folder)
    columns = table.columns
    if "duration" in columns and "start" in columns and "end" not in columns:
        raise ReelcacheError(f"{source} gives a start and a duration. Add a column 'end', with their sum.")
    _require_cuts_to_be_read(table)
    for row in table.rows:
        written = row.cell(columns["path"])
        if row.cells[0].startswith("#") and not _names_media(written, folder):
            continue
        table.require_width(row, len(table.header or columns))
        if not written:
            raise table.error(row, "the path is missing.")
        path = _resolve(written, folder)
        given = row.cell(columns.get("id"))
        is_folder = without_extension(path) == path and os.path.isdir(path)
        if is_folder and not given and not frame_files(path):
            yield from _folder_items(path, "", frozenset(), left_out)
            continue
        start, end = (_seconds(table, row, row.cell(columns.get(role))) for role in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise table.error(row, f"the end, {end:g} s, is not after the start, {start or 0:g} s.")
        name = os.path.basename(path)
        label = _printable(path[len(folder) + 1 :] if path.startswith(folder + os.sep) else name)
        stem, extension = (given or _printable(name), "") if given or is_folder else os.path.splitext(name)
        yield Item(stem, Clip(path, start, end, _frame_rate(table, row) if is_folder else None), label, extension)


def _frame_rate(table: TextTable, row: Row) -> float | None:
    if not (written := row.cell(table.columns.get("fps"))):
        return None
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (rate := float(Fraction(written.replace(",", ".")))) <= MAX_FPS:
            return rate
    raise table.error(row, f"fps={written!r} is not a frame rate, such as 25 or 30000/1001.")


def _require_cuts_to_be_read(table: TextTable) -> None:
    """Where a file has several ids, times under unknown names would leave the whole file under each of them."""
    if "id" not in table.columns or table.columns.keys() & {"start", "end"}:
        return
    ids, paths = ({row.cell(table.columns[role]) for row in table.rows} for role in ("id", "path"))
    if len(ids) > len(paths):
        unread = UnreadTimes()
        others = [(index, name) for index, name in enumerate(table.header) if index not in table.columns.values()]
        for row in table.rows:
            unread.add(row.cell(table.columns["path"]), [(name, row.cell(index)) for index, name in others])
        if names := unread.names():
            raise ReelcacheError(
                f"{table.name} seems to have times under {' and '.join(map(repr, names))}. To cut the files, give "
                "them in seconds as the columns start and end. To extract whole files, remove them."
            )


def _resolve(written: str, folder: str) -> str:
    if "\\" in written and not os.path.exists(os.path.join(folder, written)):
        written = written.replace("\\", "/")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(written)))


def _names_media(written: str, folder: str) -> bool:
    """Tell a path from a title or a comment."""
    if written.startswith("# ") or not written:
        return False
    return without_extension(written) != written or os.path.exists(_resolve(written, folder))


def _seconds(table: TextTable, row: Row, written: str) -> float | None:
    try:
        return parse_seconds(written) if written else None
    except ValueError as error:
        raise table.error(row, str(error)) from None


def _printable(name: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which could be neither printed nor stored."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _describe(clip: Clip) -> str:
    whole = clip.start_seconds is None and clip.end_seconds is None
    return _printable(clip.path) + ("" if whole else f" (from {clip.start_seconds or 0:g} s)")
