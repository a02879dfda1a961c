"""Captions in delimited text. The header names the columns; ``headerless`` gives one to a table that has none."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from reelcache.captions.cells import from_cell
from reelcache.captions.entries import CaptionFile
from reelcache.captions.headerless import counts_columns, require_several_cells, with_header
from reelcache.captions.ids import extension_of
from reelcache.captions.layouts import FIELDS, LAYOUTS, Fields
from reelcache.captions.reader import RecordReader
from reelcache.captions.tables import Row, TextTable, UnclearHeader, check_header, column_key, find_columns, parse_table

_GUARDED = ("id", "caption")
_NUMBERED_CAPTIONS = re.compile(r"caption\d*")
# Flickr8k numbers an image's captions as in a.jpg#0, and Flickr8k-CN as in a.jpg#zhc#0.
_CAPTION_NUMBER = re.compile(r"(\.\w+)(?:#[a-z]+)?#\d+$")
# `caption --every` prints the pieces of a file as talk.mp4@2-4.
_PRINTED_PIECE = re.compile(r"(?P<id>.+)@(?P<start>[\d.]+)-(?P<end>[\d.]+)")


def read_caption_table(text: str, name: str, named: Mapping[str, str]) -> CaptionFile:
    # The header is the row that names an id and one more thing of use, under its usual name or that of --columns.
    useful = [*FIELDS["caption"], "caption0", "caption1", *FIELDS["split"], *FIELDS["category"]]
    useful += [layout.marks[-1] for layout in LAYOUTS.values()]
    words = {role: column_key(column) for role, column in named.items() if column and not column.isdigit()}
    roles = {"id": (words.pop("id", "id"), *FIELDS["id"]), "other": (*words.values(), *useful)}
    try:
        table = parse_table(text, name, roles, ["id", "other"], could_be_data=_fills_the_columns)
    except UnclearHeader:
        if not counts_columns(named):
            raise
        table = None
    if table is None:
        table, named = with_header(text, name, named)
    return _read_rows(table, named)


def _fills_the_columns(row: Row, columns: Mapping[str, int]) -> bool:
    return all(row.cell(index) for index in columns.values())


def _read_rows(table: TextTable, named: Mapping[str, str]) -> CaptionFile:
    names = tuple(table.header)
    places = {str(number): name for number, name in enumerate(names, 1)}
    named = {role: column if column in names else places.get(column, column) for role, column in named.items()}
    numbered = [index for index, name in enumerate(names) if _NUMBERED_CAPTIONS.fullmatch(column_key(name))]
    if "caption" in named:
        numbered = []
    elif numbered and "caption" not in find_columns(names, FIELDS):
        named["caption"] = names[numbered[0]]
    reader = RecordReader(table.name, named, what="columns")
    columns = reader.require_header(f"line {table.header_line}", names)
    timed = ("start", "end") if columns.keys() & {"start", "end"} else ()
    meant = [role for role in ("split", "category", *timed) if role not in named]
    check_header(replace(table, columns=columns), {role: FIELDS[role] for role in meant})
    reader.found.names_clips = "language" in columns
    unread = [index for index in reader.unread(names) if index not in numbered]
    # `caption --out` and `score --per-item` write these two names, and guard their cells.
    is_ours = len(numbered) < 2 and all(role in columns and names[columns[role]].lower() == role for role in _GUARDED)
    is_plain = len(numbered) < 2 and not unread and names != ("1", "2") and reader.has_plain_rows(names)
    split_at, category_at = columns.get("split"), columns.get("category")
    for row in _taken_from(table.rows):
        if row.is_comment:
            continue
        where, cells = f"line {row.line}", row.cells
        # Most rows need none of the care below, which would take most of the time for a million.
        if is_plain and len(cells) == len(names):
            item, caption = cells[columns["id"]], cells[columns["caption"]]
            if "#" not in item and item[:1] != "'" and not caption.startswith(("'", "[", "(")):
                reader.found.add(where, item, [caption], row.cell(split_at), row.cell(category_at))
                continue
        require_several_cells(table, row)
        fields: Fields = {role: row.cell(index) for role, index in columns.items()}
        fields["id"] = _CAPTION_NUMBER.sub(r"\1", fields["id"])
        if len(numbered) > 1:
            fields["caption"] = [_caption(table, row, index) for index in numbered]
        elif "caption" in columns:
            fields["caption"] = _caption(table, row, columns["caption"])
        else:
            table.require_width(row, len(names))
        if is_ours:
            fields["id"], fields["caption"] = from_cell(fields["id"]), from_cell(fields["caption"])
        if table.delimiter == "\t" and names == ("1", "2") and (piece := _PRINTED_PIECE.fullmatch(fields["id"])):
            fields |= piece.groupdict() if extension_of(piece["id"]) else {}
        fields["unread"] = [(names[index], row.cell(index)) for index in unread]
        if fields := reader.adapt(where, names, fields):
            reader.add(where, fields["id"], fields)
    return reader.finish()


def _taken_from(rows: list[Row]) -> Iterator[Row]:
    """Empties the list, so that each row's memory is free once it has been read."""
    rows.reverse()
    while rows:
        yield rows.pop()


def _caption(table: TextTable, row: Row, column: int) -> str:
    """A caption in the last column may hold unquoted commas. Anywhere else, they would shift the other cells."""
    if column == len(table.header) - 1 and table.delimiter != "\t":
        return table.rest(row, column)
    table.require_width(row, len(table.header))
    return row.cell(column)
