"""The items that a list names: a path or a URL on each line, or a table with ids and cuts."""

import os
import posixpath
import sys
from array import array
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import dropwhile, islice
from urllib.parse import quote, urljoin

import numpy as np

from reelcache.captions.ids import MEDIA_EXTENSIONS, extension_of, without_extension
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
from reelcache.extract.planning.folders import local_folder, remote_folder
from reelcache.extract.planning.items import Candidates, Item, Shipment
from reelcache.sources.archives import Archive, is_archive, may_name_an_archive
from reelcache.sources.files import File, files_at_url, printable
from reelcache.sources.members import Member, member_at
from reelcache.urls import is_url, is_web, split_query

EXTENSIONS = (".txt", ".csv", ".tsv")
_PATHS = "path filepath videopath imagepath file filename video image url videourl imageurl contenturl"
_COLUMNS = {
    "id": ("id", "itemid", "clipid", "videoid", "imageid", "name"),
    "path": tuple(_PATHS.split()),
    **TIME_COLUMNS,
    "duration": ("duration", "length"),
    "fps": ("fps",),
}
_HEAD_LINES = 200


def list_candidates(source: str, left_out: list[str]) -> list[Candidates]:
    """A listed file is not looked for, so that a missing one fails by name while the others are extracted."""
    text = read_text(source)
    if '"' not in text and not may_name_an_archive(text):
        lines = text.split("\n")
        del text  # A list of a million lines is not held twice.
        reader = _ListReader("\n".join(lines[:_HEAD_LINES]), source, left_out)
        if reader.skim(lines):
            return reader.read()
        text = "\n".join(lines)
    return _ListReader(text, source, left_out).read()


class _ListReader:
    """``text`` is the whole list, or its head if the rest is then skimmed."""

    def __init__(self, text: str, source: str, left_out: list[str]) -> None:
        self._folder = source if is_url(source) else os.path.dirname(os.path.abspath(source))
        self._table = _list_table(text, File(source).shown, self._folder)
        self._found, self._left_out = Candidates(), left_out
        columns = self._table.columns
        if "duration" in columns and "start" in columns and "end" not in columns:
            name = self._table.name
            raise ReelcacheError(f"{name} gives a start and a duration. Add a column 'end', with their sum.")

    def skim(self, lines: list[str]) -> bool:
        """Take only the ids of the plain rows below the head. Each is read in full by the job whose item it is.

        This gives ``False`` if the rows must be compared with each other, as where one file has several ids.
        """
        table, found, numbers = self._table, self._found, array("q")
        path_at, id_at = table.columns["path"], table.columns.get("id")
        delimiter, last = table.delimiter or "\n", max(path_at, id_at or 0)
        path_hashes = array("q", (hash(row.cell(path_at)) for row in table.rows))
        for number, line in islice(enumerate(lines), _HEAD_LINES, None):
            cells = line.split(delimiter)
            written = cells[path_at].strip() if len(cells) > last else ""
            item_id = cells[id_at].strip() if written and id_at is not None else ""
            path_hashes.append(hash(written or number))
            stem, extension = written[written.rfind("/") + 1 : (dot := written.rfind("."))], written[dot:]
            is_file = bool(stem) and extension.lower() in MEDIA_EXTENSIONS
            if item_id:
                is_plain, extension = is_file or "://" in written, ""
            else:
                is_plain, item_id = is_file and stem[0] != "." and "\\" not in stem and "://" not in written, stem
            if is_plain and "#" not in cells[0]:
                found.ids.append(item_id)
                found.extensions.append(sys.intern(extension))
                numbers.append(number)
            elif (row := self._row(line, number)).cells and row.cells != table.header:
                table.rows.append(row)
        found.build = lambda index: self._item(self._row(lines[numbers[index]], numbers[index]))
        return not _may_hide_cuts(table) or len(np.unique(path_hashes)) == len(path_hashes)

    def read(self) -> list[Candidates]:
        table, parts = self._table, [self._found]
        _require_cuts_to_be_read(table)
        for row in table.rows:
            written = row.cell(table.columns["path"])
            if row.cells[0].startswith("#") and not _names_media(written, self._folder):
                continue
            if (collection := self._collection(row, written)) is not None:
                parts.append(collection)
            else:
                self._found.built.append(self._item(row))
        return parts

    def _row(self, line: str, number: int) -> Row:
        raw = line.split(self._table.delimiter or "\n")
        cells = [part.strip() for part in raw]
        while cells and not cells[-1]:
            cells.pop()
        return Row(number + 1, cells, raw)

    def _collection(self, row: Row, written: str) -> Candidates | None:
        """What is in the archive or the folder that the row names, unless that is one video's frames."""
        table = self._table
        if not written or extension_of(written):
            return None
        table.require_width(row, len(table.header or table.columns))
        file, given = File(_resolve(written, self._folder)), row.cell(table.columns.get("id"))
        if os.path.isdir(file.place):
            return None if given or frame_files(file.place) else local_folder(file.place, self._left_out)
        if is_archive(file.name):
            if given or any(row.cell(table.columns.get(role)) for role in TIME_COLUMNS):
                raise table.error(row, f"an id or a cut is of one file. Name it as {file.name}/NAME.")
            return Candidates(shipments=[Shipment(Archive((file,)))])
        if not given and is_url(file.place) and not file.name and (files := files_at_url(file.place)):
            return remote_folder(files, self._left_out)
        return None

    def _item(self, row: Row) -> Item:
        table, columns = self._table, self._table.columns
        table.require_width(row, len(table.header or columns))
        if not (written := row.cell(columns["path"])):
            raise table.error(row, "the path is missing.")
        start, end = (_seconds(table, row, row.cell(columns.get(role))) for role in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise table.error(row, f"the end, {end:g} s, is not after the start, {start or 0:g} s.")
        path = _resolve(written, self._folder)
        is_folder = without_extension(path) == path and os.path.isdir(path)
        origin = member_at(path) or File(path)
        label = name = origin.name.rpartition("/")[2]
        if isinstance(origin, Member):
            label = origin.name
        elif path.startswith(self._folder + os.sep):
            label = printable(path[len(self._folder) + 1 :])
        given = row.cell(columns.get("id"))
        stem, extension = (given or name, "") if given or is_folder else os.path.splitext(name)
        if not stem:
            raise table.error(row, "this URL ends in no file's name. Give it an id in a column 'id'.")
        clip = Clip.of(origin, start, end, _frame_rate(table, row) if is_folder else None)
        return Item(stem, clip, label, extension)


def _list_table(text: str, source: str, folder: str) -> TextTable:
    """A table with a header, a table of id,path[,start,end] without one, or a path on each line."""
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


def _frame_rate(table: TextTable, row: Row) -> float | None:
    if not (written := row.cell(table.columns.get("fps"))):
        return None
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (rate := float(Fraction(written.replace(",", ".")))) <= MAX_FPS:
            return rate
    raise table.error(row, f"fps={written!r} is not a frame rate, such as 25 or 30000/1001.")


def _may_hide_cuts(table: TextTable) -> bool:
    return "id" in table.columns and not table.columns.keys() & {"start", "end"}


def _require_cuts_to_be_read(table: TextTable) -> None:
    """Where a file has several ids, times under unknown names would leave the whole file under each of them."""
    if not _may_hide_cuts(table):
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
    """For a list at a URL, ``folder`` is the list's own. Its paths then never mean files of this machine."""
    if is_url(written):
        return written
    if is_web(folder):
        address, query = split_query(folder)
        return urljoin(address, quote(written.replace("\\", "/").lstrip("/"))) + query
    if is_url(folder):
        protocol, _, path = folder.partition("://")
        return f"{protocol}://" + posixpath.normpath(f"{path}/../{written}".replace("\\", "/"))
    if "\\" in written and not os.path.exists(os.path.join(folder, written)):
        written = written.replace("\\", "/")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(written)))


def _names_media(written: str, folder: str) -> bool:
    """Tell a path from a title or a comment."""
    if written.startswith("# ") or not written:
        return False
    if is_url(written) or extension_of(written) or is_archive(written.rpartition("/")[2]):
        return True
    return os.path.exists(_resolve(written, folder))


def _seconds(table: TextTable, row: Row, written: str) -> float | None:
    try:
        return parse_seconds(written) if written else None
    except ValueError as error:
        raise table.error(row, str(error)) from None
