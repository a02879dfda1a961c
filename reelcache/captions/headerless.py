"""Caption tables without a header: the known layouts, and columns that ``--columns`` counts. Others are refused."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import dropwhile

from reelcache.captions.entries import SPLIT_NAMES
from reelcache.captions.ids import extension_of
from reelcache.captions.layouts import FIELDS, ROLES, columns_hint
from reelcache.captions.tables import Row, TextTable, find_columns, likely_delimiter, split_lines, table_without_header
from reelcache.errors import ReelcacheError

_LSMDC_TIME = re.compile(r"\d\d\.\d\d\.\d\d\.\d{3}")
# An id, a space and a caption. Charades-STA has times between them, as in "AB12 0.0 6.9##a person sits".
_SPACED = re.compile(r"([^\s,;|]+)\s+(?:([\d.]+) ([\d.]+)##)?([^\s,;|].*)")
_SPACED_COLUMNS = {"id": "1", "start": "2", "end": "3", "caption": "4"}
_PLAIN_WORD = re.compile(r"[^\W\d_][^\W\d_A-Z]*[:.]?")
_OPENING = re.compile(r"[^\W\d_a-z][^\W\d_]*(?:['’ -][^\W\d_]+)*")
_SIDECARS = "A file with the caption of one video needs that video, under the same name, beside it or in the store."


def _is_lsmdc(rows: list[Row]) -> bool:
    cells = rows[0].cells
    return len(cells) > 5 and " " not in cells[0] and all(map(_LSMDC_TIME.fullmatch, cells[1:5]))


def _ends_in_a_split(rows: list[Row]) -> bool:
    return sum(len(row.cells) > 2 and row.cells[-1].lower() in SPLIT_NAMES for row in rows) >= len(rows) / 2


def _has_two_columns(rows: list[Row]) -> bool:
    """A comma that a space follows is part of a caption."""
    return any(len(row.cells) <= 2 or row.raw[2].startswith(" ") for row in rows)


# The first layout that fits gives each role's column, counted from 1.
_LAYOUTS: list[tuple[Callable[[list[Row]], bool], dict[str, str]]] = [
    (_is_lsmdc, {"id": "1", "caption": "6", "span": ""}),
    (_ends_in_a_split, {"id": "1", "caption": "2", "split": "3"}),
    (_has_two_columns, {"id": "1", "caption": "2"}),
]


def counts_columns(named: Mapping[str, str]) -> bool:
    """Whether ``--columns`` gives the id and what is said of it by number, and so says that there is no header."""
    said = named.get("caption") or named.get("category") or named.get("split") or ""
    return named.get("id", "").isdigit() and said.isdigit()


def require_several_cells(table: TextTable, row: Row) -> None:
    if len(row.raw) == 1:
        raise table.error(row, f"expected an id, {table.delimiter!r} and a caption, but found {row.cells[0][:60]!r}.")


def with_header(text: str, name: str, named: Mapping[str, str]) -> tuple[TextTable, dict[str, str]]:
    """The table under a header of column numbers, and the number of each role.

    A first row that is meant as a header stays one, so that the reader of rows can say which column it lacks.
    """
    if counts_columns(named) and not likely_delimiter(text) and "##" not in text:
        table = _split_at_spaces(text, name, named)
    elif spaced := _spaced_rows(text, name):
        if any(row.cells[1] for row in spaced):
            return TextTable(name, "\t", {}, list("1234"), spaced), {**_SPACED_COLUMNS, **named}
        spaced = [Row(row.line, row.cells[::3], row.cells[::3]) for row in spaced]
        said = {} if counts_columns(named) else {"caption": "2"}
        return TextTable(name, "\t", {}, list("12"), spaced), {"id": "1", **said, **named}
    else:
        table = table_without_header(text, name)
    rows = [row for row in dropwhile(_is_title, table.rows) if not row.is_comment]
    if not rows:
        raise ReelcacheError(
            f"{name} has no captions: expected an id and a caption on each line, with a tab, comma or semicolon "
            "between them. A list of ids goes to --split NAME=FILE, an id map to --id-map, and a list of ids and "
            f"classes needs --columns id=1,category=2. {_SIDECARS} "
            + columns_hint(table.rows[0].cells if table.rows else ())
        )
    for row in rows:
        require_several_cells(table, row)
    first = rows[0]
    if _is_meant_as_header(first, named):
        return replace(table, header=first.cells, header_line=first.line, rows=rows[1:]), dict(named)
    if numbers := [int(column) for column in named.values() if column]:
        widths = [len(row.raw) for row in rows]
        width, columns = min(max(2, *numbers, min(widths)), max(widths)), {"id": "1"}
    else:
        columns = _known_columns(table, rows)
        width = max(int(column) for column in columns.values() if column)
    header = [str(number) for number in range(1, width + 1)]
    return replace(table, header=header, header_line=first.line, rows=rows), {**columns, **named}


def _split_at_spaces(text: str, name: str, named: Mapping[str, str]) -> TextTable:
    """Columns with spaces between them, as in a list of classes. The last one may be a caption or a class in words."""
    width, role = max((int(column), role) for role, column in named.items() if column.isdigit())
    rows = []
    for row in split_lines(text):
        if not row.is_comment:
            cells = row.cells[0].split()
            # A file's name may hold spaces, up to its extension.
            last = next((index for index, cell in enumerate(cells) if extension_of(cell)), 0)
            if named["id"] == "1":
                cells[: last + 1] = [" ".join(cells[: last + 1])]
            if role == "caption" or (role == "category" and not "".join(cells[width - 1 : width]).isdigit()):
                cells[width - 1 :] = [" ".join(cells[width - 1 :])] if len(cells) >= width else []
            rows.append(Row(row.line, cells, cells))
    return TextTable(name, " ", {}, [], rows)


def _is_title(row: Row) -> bool:
    """One cell cannot be both an id and a caption. An id before an empty cell is an empty caption."""
    return len(row.cells) == 1 and (len(row.raw) == 1 or " " in row.cells[0])


def _is_meant_as_header(row: Row, named: Mapping[str, str]) -> bool:
    if any(column and not column.isdigit() for column in named.values()):
        return True
    if counts_columns(named):
        return False
    known = find_columns(row.cells, {role: FIELDS[role] for role in ROLES})
    names_only_the_id = known == {"id": 0} and " " not in row.cell(1)
    return names_only_the_id or len(known) > 1 or bool(known.keys() & {"caption", "split", "category"})


def _known_columns(table: TextTable, rows: list[Row]) -> dict[str, str]:
    first = rows[0]
    columns = next((columns for fits, columns in _LAYOUTS if fits(rows)), None)
    if columns is None:
        problem = "cannot tell which column is the caption."
    elif columns["caption"] == "2" and _lacks_captions_in_second_column(rows):
        problem = "the second column does not look like captions."
    elif table.name.lower().endswith(".txt") and table.delimiter == "," and all(map(_is_a_sentence, rows)):
        problem = f"this looks like a sentence without an id. {_SIDECARS}"
    elif len(rows) > 1 and _all_words(first.cells) and not any(_all_words(row.cells[:2]) for row in rows[1:]):
        problem = "this looks like a header, but of unknown columns."
    else:
        return columns
    raise table.error(first, f"{problem} {columns_hint(first.cells)} Without a header, count them: id=1,caption=3.")


def _is_a_sentence(row: Row) -> bool:
    return bool(_OPENING.fullmatch(row.cells[0])) and row.raw[1].startswith(" ")


def _lacks_captions_in_second_column(rows: list[Row]) -> bool:
    swapped = all(row.cells[0].count(" ") > 1 and " " not in row.cell(1) for row in rows)
    return swapped or all(row.cell(1).isdigit() for row in rows)


def _all_words(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[A-Za-z_]+", cell) for cell in cells)


def _spaced_rows(text: str, name: str) -> list[Row]:
    """Rows of id, start, end and caption, if the lines are an id, a space and a caption. Otherwise none."""
    delimiter = likely_delimiter(text)
    if delimiter == "\t":
        return []
    lines = [line for line in split_lines(text) if not line.is_comment]
    lines = list(dropwhile(lambda line: len(line.cells[0].split()) == 1, lines))  # A title of one word.
    matches = {line.line: match for line in lines if (match := _SPACED.fullmatch(line.cells[0]))}
    coded = [match for match in matches.values() if not _PLAIN_WORD.fullmatch(match[1])]
    if len(coded) <= len(lines) / 2:
        return []  # These are sentences, or rows with a delimiter.
    name_files = all(extension_of(match[1].partition("#")[0]) for match in coded)
    if delimiter and all(delimiter in match[0] for match in coded) and not name_files:
        return []  # The spaces are inside the first cells.
    if all(match[4].isascii() and " " not in match[4] for match in coded):
        return []  # These are pairs of ids.
    for line in lines:
        if line.line not in matches:
            raise ReelcacheError(f"{name}, line {line.line}: expected an id, a space and a caption.")
    if matches[lines[0].line] is not coded[0]:
        raise ReelcacheError(
            f"{name}, line {lines[0].line}: this could be a title, or an id and a caption. "
            "Remove a title, or put a tab after each id."
        )
    return [Row(number, list(match.groups("")), list(match.groups(""))) for number, match in matches.items()]
