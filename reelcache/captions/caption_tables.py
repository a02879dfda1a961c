"""Captions in delimited text: tables with a header, and the known layouts that have none."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile

from reelcache.captions.entries import SPLIT_NAMES, CaptionFile
from reelcache.captions.ids import without_extension
from reelcache.captions.layouts import FIELDS, LAYOUTS, ROLES, Fields, columns_hint
from reelcache.captions.reader import RecordReader
from reelcache.captions.tables import Row, TextTable, check_header, column_key, find_columns, parse_table, split_rows
from reelcache.errors import ReelcacheError

_NUMBERED_CAPTIONS = re.compile(r"caption\d*")
# Flickr8k numbers an image's captions as in a.jpg#0, and Flickr8k-CN as in a.jpg#zhc#0.
_CAPTION_NUMBER = re.compile(r"(\.\w+)(?:#[a-z]+)?#\d+$")
_LSMDC_TIME = re.compile(r"\d\d\.\d\d\.\d\d\.\d{3}")
_SPACED = re.compile(r"([^\s,;|]+)\s+(?:([\d.]+) ([\d.]+)##)?([^\s,;|].*)")


def read_caption_table(text: str, name: str, named: Mapping[str, str]) -> CaptionFile:
    # The header is the row that names an id and one more thing of use, under its usual name or that of --columns.
    useful = [*FIELDS["caption"], "caption0", "caption1", *FIELDS["split"], *FIELDS["category"]]
    useful += [layout.marks[-1] for layout in LAYOUTS.values()]
    words = {role: column_key(column) for role, column in named.items() if column and not column.isdigit()}
    roles = {"id": (words.pop("id", "id"), *FIELDS["id"]), "other": (*words.values(), *useful)}
    table = parse_table(text, name, roles, ["id", "other"])
    if not table.columns:
        table, named = _without_header(text, table, named)
    return _read_rows(table, named)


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
    for row in table.rows:
        if _is_comment(table, row):
            continue
        where = f"line {row.line}"
        fields: Fields = {role: row.cell(index) for role, index in columns.items()}
        fields["id"] = _CAPTION_NUMBER.sub(r"\1", fields["id"])
        if len(numbered) > 1:
            fields["caption"] = [_caption(table, row, index) for index in numbered]
        elif "caption" in columns:
            fields["caption"] = _caption(table, row, columns["caption"])
        else:
            table.require_width(row, len(names))
        if fields := reader.adapt(where, names, fields):
            reader.add(where, fields["id"], fields)
    return reader.finish()


def _caption(table: TextTable, row: Row, column: int) -> str:
    """A caption in the last column may hold unquoted commas. Anywhere else, they would shift the other cells."""
    if column == len(table.header) - 1 and table.delimiter != "\t":
        return table.rest(row, column)
    table.require_width(row, len(table.header))
    return row.cell(column)


def _is_comment(table: TextTable, row: Row) -> bool:
    """Pass over a comment, and refuse any other line that has a single cell."""
    if row.cells[0].startswith("# "):
        return True
    if len(row.raw) == 1:
        raise table.error(row, f"expected an id, {table.delimiter!r} and a caption, but found {row.cells[0][:60]!r}.")
    return False


def _without_header(text: str, table: TextTable, named: Mapping[str, str]) -> tuple[TextTable, Mapping[str, str]]:
    """The table under a header of column numbers, and the number of each role."""
    if spaced := _spaced_rows(text, table):
        usual = {"id": "1", "caption": "4", "start": "2", "end": "3"}
        return TextTable(table.name, "\t", {}, list("1234"), spaced), usual | dict(named)
    titles = dropwhile(lambda row: len(row.cells) == 1 and (len(row.raw) == 1 or " " in row.cells[0]), table.rows)
    rows = [row for row in titles if not _is_comment(table, row)]
    if not rows:
        raise ReelcacheError(
            f"{table.name} has no captions: expected an id and a caption on each line, with a tab, comma or semicolon "
            "between them. A list of ids goes to --split NAME=FILE, and an id map to --id-map. "
            + columns_hint(table.rows[0].cells if table.rows else ())
        )
    first = rows[0]
    known = find_columns(first.cells, {role: FIELDS[role] for role in ROLES})
    if (
        any(column and not column.isdigit() for column in named.values())
        or known.keys() & {"caption", "split", "category"}
        or (known.get("id") == 0 and " " not in first.cell(1))
        or len(known) > 1
    ):
        return replace(table, header=first.cells, header_line=first.line, rows=rows[1:]), named
    if numbers := [int(column) for column in named.values() if column]:
        width, usual = max(2, *numbers, min(len(row.raw) for row in rows)), {"id": "1"}
        width = min(width, max(len(row.raw) for row in rows))
    else:
        width, usual = _usual_places(table, rows)
    header = [str(number) for number in range(1, width + 1)]
    return replace(table, header=header, header_line=first.line, rows=rows), usual | dict(named)


def _usual_places(table: TextTable, rows: list[Row]) -> tuple[int, dict[str, str]]:
    """The width and roles of rows that look like LSMDC's, or like id, caption and perhaps split."""
    first = rows[0]
    if len(first.cells) > 5 and " " not in first.cells[0] and all(map(_LSMDC_TIME.fullmatch, first.cells[1:5])):
        return 6, {"id": "1", "caption": "6"}
    with_split = 2 * sum(len(row.cells) > 2 and row.cells[-1].lower() in SPLIT_NAMES for row in rows) >= len(rows)
    swapped = all(row.cells[0].count(" ") > 1 and " " not in row.cell(1) for row in rows)
    titled = len(rows) > 1 and _all_words(first.cells) and not any(_all_words(row.cells[:2]) for row in rows[1:])
    if not with_split and all(len(row.cells) > 2 and not row.raw[2].startswith(" ") for row in rows):
        problem = "cannot tell which column is the caption."
    elif swapped or all(row.cell(1).isdigit() for row in rows):
        problem = "the second column does not look like captions."
    elif titled:
        problem = "this looks like a header, but of unknown columns."
    else:
        return (3, {"id": "1", "caption": "2", "split": "3"}) if with_split else (2, {"id": "1", "caption": "2"})
    raise table.error(first, f"{problem} {columns_hint(first.cells)} Without a header, count them: id=1,caption=3.")


def _all_words(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[A-Za-z_]+", cell) for cell in cells)


def _spaced_rows(text: str, table: TextTable) -> list[Row]:
    """Rows of id, start, end and caption, if each line is an id, a space and a caption. Otherwise none.

    The times are those of Charades-STA, as in ``AB12 0.0 6.9##a person sits``.
    """
    if table.delimiter == "\t":
        return []
    lines = [(row.line, row.cells[0]) for row in split_rows(text, "") if not row.cells[0].startswith("# ")]
    matches = [(number, _SPACED.fullmatch(line)) for number, line in lines]
    body = list(dropwhile(lambda line: not (line[1] and _is_code(line[1][1])), matches))
    rows = [Row(number, cells := list(match.groups("")), cells) for number, match in body if match]
    ids = [row.cells[0] for row in rows]
    titles = len(matches) - len(body)
    if not rows or titles > 3 or (sum(map(_is_code, ids)) < (len(body) if titles else 0.9 * len(body))):
        return []
    files = all(_CAPTION_NUMBER.search(name) or without_extension(name) != name for name in ids)
    delimited = bool(table.delimiter) and all(table.delimiter in line for _, line in lines[titles:])
    if (delimited and not files) or all(row.cells[3].isascii() and " " not in row.cells[3] for row in rows):
        return []
    if odd := [number for number, match in body if not match]:
        raise table.error(Row(odd[0], [], []), "expected an id, a space and a caption.")
    return rows


def _is_code(word: str) -> bool:
    """Whether it is unlike the first word of a sentence."""
    return not re.fullmatch(r"[^\W\d_][^\W\d_A-Z]*[:.]?", word)
