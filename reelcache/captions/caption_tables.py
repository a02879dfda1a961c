"""Captions in delimited text: plain tables, MSVD's two forms, Flickr8k's token file and Kaggle's captions.txt."""

import re
from itertools import dropwhile

from reelcache.captions.entries import FIELDS, SPLIT_NAMES, CaptionFile
from reelcache.captions.tables import Row, TextTable, column_key, find_columns, parse_table
from reelcache.errors import ReelcacheError

_ROLES = FIELDS | {"caption": (*FIELDS["caption"], "caption0", "caption1")}
_MSVD_COLUMNS = {name: (name,) for name in ("videoid", "start", "end", "language", "description")}
_CAPTION_NUMBER = re.compile(r"(\.\w+)#\d+$")
_ADD_HEADER = "Start the file with a header such as id,caption,split."


def read_caption_table(text: str, name: str) -> CaptionFile:
    table = parse_table(text, name, _ROLES, ["id", "caption"])
    found = CaptionFile(name)
    msvd = find_columns(table.header, _MSVD_COLUMNS)
    if len(msvd) == len(_MSVD_COLUMNS):
        _read_msvd(table, msvd, found)
    elif table.columns:
        _read_by_name(table, found)
    else:
        _read_by_position(table, found)
    return found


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


def _read_msvd(table: TextTable, columns: dict[str, int], found: CaptionFile) -> None:
    found.names_clips = True
    for row in table.rows:
        if _is_comment(table, row):
            continue
        if row.cell(columns["language"]).lower() != "english":
            found.not_english += 1
            continue
        video, start, end = (row.cell(columns[key]) for key in ("videoid", "start", "end"))
        seconds = [re.fullmatch(r"(\d+)(?:[.,]0+)?", time) for time in (start, end)]
        if not (video and seconds[0] and seconds[1]):
            raise table.error(row, f"expected a VideoID and whole seconds, but found {video!r}, {start!r}, {end!r}.")
        item = f"{video}_{seconds[0][1]}_{seconds[1][1]}"
        found.add(f"line {row.line}", item, [_caption(table, row, columns["description"])])


def _read_by_name(table: TextTable, found: CaptionFile) -> None:
    columns = table.columns
    numbered = [index for index, name in enumerate(table.header) if re.fullmatch(r"caption\d*", column_key(name))]
    for row in table.rows:
        if _is_comment(table, row):
            continue
        captions = [_caption(table, row, column) for column in numbered or [columns["caption"]]]
        item = _CAPTION_NUMBER.sub(r"\1", row.cell(columns["id"]))
        found.add(f"line {row.line}", item, captions, row.cell(columns.get("split")), row.cell(columns.get("category")))


def _read_by_position(table: TextTable, found: CaptionFile) -> None:
    titles = dropwhile(lambda row: len(row.cells) == 1 and (len(row.raw) == 1 or " " in row.cells[0]), table.rows)
    rows = [row for row in titles if not _is_comment(table, row)]
    if not rows:
        raise ReelcacheError(
            f"{table.name} has no captions: expected an id and a caption on each line, with a tab, comma or semicolon "
            "between them. A list of ids goes to --split NAME=FILE, and an id map to --id-map."
        )
    with_split = 2 * sum(len(row.cells) > 2 and row.cells[-1].lower() in SPLIT_NAMES for row in rows) >= len(rows)
    _refuse_other_layouts(table, rows, with_split)
    for row in rows:
        split = row.cell(2) if with_split else ""
        if with_split or table.delimiter == "\t":
            table.require_width(row, 2 + with_split)
        caption = row.cell(1) if with_split else table.rest(row, 1)
        found.add(f"line {row.line}", _CAPTION_NUMBER.sub(r"\1", row.cells[0]), [caption], split)


def _refuse_other_layouts(table: TextTable, rows: list[Row], with_split: bool) -> None:
    """Without a header, go by position only where the columns look like id, caption and perhaps split."""
    named = find_columns(rows[0].cells, _ROLES)
    if "caption" in named or (named.get("id") == 0 and " " not in rows[0].cell(1)):
        missing = "id" if "caption" in named else "caption"
        raise table.error(rows[0], f"the header has no {missing} column. Call one of its columns {missing!r}.")
    if not with_split and all(len(row.cells) > 2 and not row.raw[2].startswith(" ") for row in rows):
        raise table.error(rows[0], f"cannot tell which column is the caption. {_ADD_HEADER}")
    swapped = all(row.cells[0].count(" ") > 1 and " " not in row.cell(1) for row in rows)
    if swapped or all(row.cell(1).isdigit() for row in rows):
        raise table.error(rows[0], f"the second column does not look like captions. {_ADD_HEADER}")
