"""The one place where a text file becomes the entries of a list or the rows of a table, with line numbers."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from reelcache.captions.ids import match_ids
from reelcache.errors import ReelcacheError, UsageError
from reelcache.privacy import shown_place, without_secrets
from reelcache.urls import is_url

DELIMITERS = "\t,;|"
MAX_FILE_BYTES = 1 << 30
_HEAD_LINES = 30
_PLAIN_LINE_CHARACTERS = 100_000  # csv has a limit for a cell, a little above this.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_QUOTED_LINE = re.compile(r'"((?:[^"]|"")*)"')


class UnclearHeader(ReelcacheError):
    """A row looks like a header, but one above it could be data."""


class Row(NamedTuple):
    """Cells without their quotes, padding or trailing empty cells, and the line on which the row starts."""

    line: int
    cells: list[str]
    raw: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("# ")

    def cell(self, index: int | None) -> str:
        return self.cells[index] if index is not None and index < len(self.cells) else ""


@dataclass(frozen=True)
class TextTable:
    """The rows below the header. ``columns`` maps each role that the header has to its index, and is empty if none."""

    name: str
    delimiter: str
    columns: dict[str, int]
    header: list[str]
    rows: list[Row]
    header_line: int = 1

    def error(self, row: Row, problem: str) -> ReelcacheError:
        return ReelcacheError(f"{self.name}, line {row.line}: {problem}")

    def rest(self, row: Row, start: int, stop: int | None = None) -> str:
        """The text from one cell on, for free text whose delimiters were typed without quotes."""
        return self.delimiter.join(row.raw[start : len(row.cells) if stop is None else stop]).strip()

    def require_width(self, row: Row, width: int) -> None:
        if len(row.cells) > width:
            raise self.error(
                row,
                f"found {len(row.cells)} cells, but expected at most {width}. "
                f"Put double quotes around a cell that holds {self.delimiter!r}.",
            )


def require_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ReelcacheError(f"{name} has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,} for a text file.")


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text, without its byte-order mark and with every line ending in a line feed.

    ``encoding`` is the value of ``--encoding``. A command without that option leaves it out, and reads UTF-8.
    """
    problem = f"this is not {(encoding or 'utf-8').upper()} text"
    advice = "Save the file as UTF-8."
    if encoding:
        advice += " Or name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"--encoding {encoding} is unknown. Name one such as utf-16, cp1252 or gb18030.") from None
    except UnicodeError as error:
        line = len((data[: getattr(error, "start", 0)] + b".").splitlines())
        raise ReelcacheError(f"{name}, line {line}: {problem}. {advice}") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ReelcacheError(f"{name}, line {line}: {problem} (it has NUL bytes). {advice}")
    # Joining files leaves byte-order marks inside, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def read_text(path: str | PathLike[str], encoding: str | None = None) -> str:
    """The text of a file, as ``decode`` gives it."""
    name = shown_place(str(path))
    if name.lower().endswith(_WORKBOOKS):
        raise ReelcacheError(f"{name} is a spreadsheet's own file. Save it as CSV (UTF-8), and name that file.")
    return decode(read_bytes(str(path)), name, encoding)


def read_bytes(place: str) -> bytes:
    """Of a path or a URL, within the limit for a text file."""
    if not is_url(place):
        require_size(place, Path(place).stat().st_size)
        return Path(place).read_bytes()
    from reelcache.remote.reading import RemoteFile

    with RemoteFile(place) as file:
        require_size(without_secrets(place), file.status.size or 0)
        content = file.read(MAX_FILE_BYTES + 1)
    require_size(without_secrets(place), len(content))
    return content


def split_lines(text: str) -> list[Row]:
    """A list: each line that is not blank is one cell, whatever it holds. A spreadsheet may have quoted it."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        quoted = _QUOTED_LINE.fullmatch(line.strip())
        if entry := (quoted[1].replace('""', '"') if quoted else line).strip():
            rows.append(Row(number, [entry], [line]))
    return rows


def split_rows(text: str, delimiter: str, name: str = "the table") -> Iterator[Row]:
    """The rows of a table that are not blank."""
    lines = text.split("\n")
    at = 1 if lines[0].strip(" ") == f"sep={delimiter}" else 0  # Excel's way to name the delimiter.
    while at < len(lines):
        try:
            raw, line_count = _read_row(lines, at, delimiter)
        except csv.Error as error:
            raise ReelcacheError(
                f"{name}, line {at + 1}: this is not a row of CSV ({error}). "
                'Put double quotes around a whole cell, and write "" for each one inside it.'
            ) from None
        cells = [part.strip() for part in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(at + 1, raw if cells == raw else cells, raw)
        at += line_count


def _read_row(lines: list[str], at: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the row that starts at ``lines[at]``, and the number of lines that it takes.

    Captions are often written unquoted though they begin with a quote, as in Flickr8k's token file. Where such a row
    is not CSV and its cells are plain to see, its quotes are text.
    """
    line = lines[at]
    if '"' not in line and len(line) < _PLAIN_LINE_CHARACTERS:
        return line.split(delimiter), 1
    if '"' in line:
        try:
            return _read_quoted_row(lines, at, delimiter)
        except csv.Error:
            if delimiter != "\t" and delimiter in line.partition('"')[2]:
                raise
    return next(csv.reader([line], delimiter=delimiter, quoting=csv.QUOTE_NONE)), 1


def _read_quoted_row(lines: list[str], at: int, delimiter: str) -> tuple[list[str], int]:
    def read(rest: Iterator[str]) -> tuple[list[str], int]:
        padded = re.search(rf'(?:^|{re.escape(delimiter)}) +"', lines[at]) is not None
        reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=padded)
        return next(reader), reader.line_num

    following = range(at, len(lines))
    try:
        raw, line_count = read(lines[number] + "\n" for number in following)
    except csv.Error:  # csv can skip the spaces before a quoted cell, but not those after it.
        padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
        raw, line_count = read(padding.sub("", lines[number]) + "\n" for number in following)
    if delimiter == "\t" and any("\t" in cell.partition("\n")[2] for cell in raw):
        raise csv.Error("a quote would take in the next row")
    return raw, line_count


def column_key(name: str) -> str:
    """A column's or key's name without case, spacing or punctuation: ``Video ID`` is ``videoid``."""
    return re.sub(r"[\W_]+", "", name).lower()


def find_columns(names: Sequence[str], roles: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The index of each role among ``names``. A role lists its accepted names as column keys, the best first."""
    keys = [column_key(name) for name in names]
    best = {role: next((alias for alias in aliases if alias in keys), None) for role, aliases in roles.items()}
    return {role: keys.index(alias) for role, alias in best.items() if alias}


def parse_table(
    text: str,
    name: str,
    roles: Mapping[str, Sequence[str]],
    required: Sequence[str],
    *,
    could_be_data: Callable[[Row, Mapping[str, int]], bool],
    is_data: Callable[[Row], bool] = lambda row: False,
    delimiters: str = DELIMITERS,
) -> TextTable | None:
    """The rows below the header, or ``None`` if there is none.

    A header has two or more cells, names all ``required`` roles, and comes before any row that ``is_data``. Rows above
    it are titles. If one of them ``could_be_data``, given the header's columns, ``UnclearHeader`` is raised.
    """
    head = _head(text)
    likely, candidates = likely_delimiter(text), []
    for delimiter in delimiters:
        with suppress(ReelcacheError):  # Quotes make no sense under a wrong delimiter.
            for row in takewhile(lambda row: not is_data(row), split_rows(head, delimiter)):
                columns = find_columns(row.cells, roles)
                if len(row.cells) > 1 and all(role in columns for role in required):
                    candidates.append(((len(columns), delimiter == likely, -row.line), delimiter, row.cells, columns))
    if not candidates:
        return None
    _, delimiter, names, columns = max(candidates, key=lambda candidate: candidate[0])
    rows = list(split_rows(text, delimiter, name))
    at = next((index for index, row in enumerate(rows) if row.cells == names), None)
    if at is None:
        raise ReelcacheError(f"{name}: a quote above the header is not closed, or the header is too long.")
    for row in rows[:at]:
        if not row.is_comment and could_be_data(row, columns):
            raise UnclearHeader(
                f"{name}, line {row.line}: this could be data, but line {rows[at].line} below it could be a header. "
                "Start the file with its header, and remove any title."
            )
    # Files that were joined repeat their header.
    table = TextTable(name, delimiter, columns, names, [row for row in rows[at:] if row.cells != names], rows[at].line)
    check_header(table, roles)
    return table


def table_without_header(text: str, name: str) -> TextTable:
    """All rows, for a caller that goes by position. Where no delimiter stands out, each line is one cell."""
    delimiter = likely_delimiter(text)
    return TextTable(
        name, delimiter, {}, [], list(split_rows(text, delimiter, name)) if delimiter else split_lines(text)
    )


def list_delimiters(name: str) -> str:
    """What may separate columns in a file that can also be a list, whose entries may hold commas and the like."""
    return DELIMITERS if name.lower().endswith((".csv", ".tsv")) else "\t"


def check_header(table: TextTable, roles: Mapping[str, Sequence[str]]) -> None:
    """Refuse a header that would make us pass over a column that was meant to be read."""
    header = Row(table.header_line, table.header, table.header)
    keys = [column_key(cell) for cell in header.cells]
    absent = [aliases[0] for role, aliases in roles.items() if role not in table.columns]
    for index, (cell, key) in enumerate(zip(header.cells, keys, strict=True)):
        if index in table.columns.values():
            if keys.count(key) > 1:
                raise table.error(header, f"two columns are called {cell!r}. Rename or remove one.")
        elif nearest := difflib.get_close_matches(key, absent, n=1, cutoff=0.8):
            raise table.error(header, f"unknown column {cell!r}. Did you mean {nearest[0]!r}? If not, rename it.")


def _head(text: str) -> str:
    """The starts of the first lines that have more than commas, semicolons and spaces."""
    lines = re.finditer(r"(?m)^(?:[,;]|[^\S\n])*+.+", text)
    return "\n".join(line[0][:2000] for line in islice(lines, _HEAD_LINES))


def likely_delimiter(text: str) -> str:
    """Tab if half of the lines have one inside, else what most often ends a line's first cell, else ""."""
    lines = re.sub(r'"[^"\n]*"', "x", _head(text)).split("\n")
    if 2 * sum("\t" in line.strip() for line in lines) >= len(lines):
        return "\t"
    firsts = Counter(match[0] for line in reversed(lines) if (match := re.search("[,;|]", line)))
    return firsts.most_common(1)[0][0] if 2 * firsts.total() >= len(lines) else ""


def read_id_map(
    path: str | PathLike[str],
    file_ids: Collection[str] = (),
    item_ids: Collection[str] = (),
    *,
    encoding: str | None = None,
) -> dict[str, str]:
    """Read two columns of ids, as a map from the id that a caption or feature file uses to the item's id.

    The items' column is the one headed ``item``, else the one that holds more of ``item_ids``, else the one that holds
    fewer of ``file_ids``, else the first, as in MSVD's youtube_mapping.txt.
    """
    name = shown_place(str(path))
    text, roles = read_text(path, encoding), {"item": ("item", "itemid"), "alias": ("alias",)}
    headed = parse_table(text, name, roles, ["item"], could_be_data=lambda row, _: len(row.cells) == 2)
    table = headed or table_without_header(text, name)
    if "alias" in table.columns:  # Both columns are named, so there may be others.
        pairs = [[row.cell(table.columns[role]) for role in roles] for row in table.rows]
        rows = [
            row._replace(cells=[cell for cell in pair if cell]) for row, pair in zip(table.rows, pairs, strict=True)
        ]
        table = replace(table, columns={"item": 0}, rows=rows)
    rows = [row if len(row.cells) > 1 else row._replace(cells=row.cells[0].split()) for row in table.rows]
    start = next((index for index, row in enumerate(rows) if len(row.cells) == 2), None)
    if start is None:
        raise ReelcacheError(f"{name} is not an id map: no line has two ids, such as 'my_clip vid1'.")
    rows = rows[start:]
    for row in rows:
        if len(row.cells) != 2 or not row.cells[0]:
            raise table.error(row, "expected two ids. Separate them by a comma or tab if one holds a space.")
    first, second = ([row.cells[index] for row in rows] for index in (0, 1))
    item = table.columns.get("item")
    if item is None:
        item = _column_of_items(name, first, second, file_ids, item_ids)
    mapping: dict[str, str] = {}
    for row in rows:
        alias, target = row.cells[1 - item], row.cells[item]
        if mapping.setdefault(alias, target) != target:
            raise table.error(row, f"{alias!r} maps to both {mapping[alias]!r} and {target!r}. Keep one.")
    return mapping


def _column_of_items(
    name: str, first: list[str], second: list[str], file_ids: Collection[str], item_ids: Collection[str]
) -> int:
    items = [len(match_ids(column, item_ids, strict=False)) for column in (first, second)]
    if items[0] != items[1]:
        return items.index(max(items))
    files = [len(match_ids(column, file_ids, strict=False)) for column in (first, second)]
    if files[0] != files[1]:
        return files.index(min(files))
    if files[0] and first != second:
        raise ReelcacheError(
            f"{name}: either column could hold the items' ids. Add the header 'item,alias' or 'alias,item'."
        )
    return 0
