"""The one place where a delimited text file becomes rows with line numbers."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from reelcache.captions.ids import match_ids
from reelcache.errors import ReelcacheError

DELIMITERS = "\t,;|"
MAX_FILE_BYTES = 1 << 30
_HEAD_LINES = 30


class Row(NamedTuple):
    """Cells without their quotes, padding or trailing empty cells, and the line on which the row starts."""

    line: int
    cells: list[str]
    raw: list[str]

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


def decode(data: bytes, name: str) -> str:
    """UTF-8 text, without its byte-order mark and with every line ending in a line feed."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise ReelcacheError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ReelcacheError(f"{name}, line {line}: this is not UTF-8 text (it has NUL bytes). Save the file as UTF-8.")
    # Joining files leaves byte-order marks inside, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def read_text(path: str | PathLike[str]) -> str:
    """The text of a UTF-8 file. Anything else is refused, with its line."""
    require_size(str(path), Path(path).stat().st_size)
    return decode(Path(path).read_bytes(), str(path))


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank. A delimiter of "" keeps each line whole.

    A cell is quoted only if its closing quote ends it. The csv module would instead swallow the following rows into a
    caption that merely begins with a quote, as some in Flickr8k's token file do.
    """
    stop = re.escape(delimiter) + r"\n"
    # A tab on a later line shows that the line is a row of its own.
    inside = r'(?:[^"\n]|"")*+' + {"\t": r'(?:\n(?:[^"\t]|"")*+)?', "": ""}.get(delimiter, r'(?:[^"]|"")*+')
    cell = re.compile(rf'[^\S{stop}]*+"({inside})"[^\S{stop}]*+(?![^{stop}])|[^{stop}]*')
    position, line = 0, 1
    while position < len(text):
        end = text.find("\n", position)
        end = len(text) if end < 0 else end
        whole, first_line = text[position:end], line
        if '"' in whole:
            raw: list[str] = []
            end = position - 1
            while not raw or text[end : end + 1] not in "\n":
                match = cell.match(text, end + 1)
                assert match
                raw.append(match[0] if match[1] is None else match[1].replace('""', '"'))
                end = match.end()
            line += text.count("\n", position, end)
        else:
            raw = whole.split(delimiter) if delimiter else [whole]
        cells = [part.strip() for part in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(first_line, cells, raw)
        position, line = end + 1, line + 1


def column_key(name: str) -> str:
    """A column's or key's name without case, spacing or punctuation: ``Video ID`` is ``videoid``."""
    return re.sub(r"[\W_]+", "", name).lower()


def find_columns(names: Sequence[str], roles: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """The index of each role among ``names``. A role lists its accepted names as column keys, the best first."""
    keys = [column_key(name) for name in names]
    best = {role: next((alias for alias in aliases if alias in keys), None) for role, aliases in roles.items()}
    return {role: keys.index(alias) for role, alias in best.items() if alias}


def parse_table(text: str, name: str, roles: Mapping[str, Sequence[str]], required: Sequence[str]) -> TextTable:
    """Find the delimiter, and the header if there is one: the first row that names all ``required`` roles.

    Rows above the header are titles. Without a header, all rows are returned and the caller goes by position.
    """
    head = "\n".join(match[0][:2000] for match in islice(re.finditer(r"(?m)^(?:[,;]|[^\S\n])*+.+", text), _HEAD_LINES))
    likely = _likely_delimiter(head)
    candidates = [
        (len(columns), delimiter == likely, -row.line, delimiter, row.cells, columns)
        for delimiter in DELIMITERS
        for row in split_rows(head, delimiter)
        if (columns := find_columns(row.cells, roles)) and all(role in columns for role in required)
    ]
    if not candidates:
        return TextTable(name, likely, {}, [], list(split_rows(text, likely)))
    *_, delimiter, names, columns = max(candidates, key=lambda candidate: candidate[:3])
    rows = list(split_rows(text, delimiter))
    at = next((index for index, row in enumerate(rows) if row.cells == names), None)
    if at is None:
        raise ReelcacheError(f"{name}: a quote above the header is not closed, or the header is too long.")
    table = TextTable(name, delimiter, columns, names, [row for row in rows[at:] if row.cells != names], rows[at].line)
    check_header(table, roles)
    return table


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


def _likely_delimiter(head: str) -> str:
    """Tab if half of the lines have one inside, else what most often ends a line's first cell, else ""."""
    lines = re.sub(r'"[^"\n]*"', "x", head).split("\n")
    if 2 * sum("\t" in line.strip() for line in lines) >= len(lines):
        return "\t"
    firsts = Counter(match[0] for line in reversed(lines) if (match := re.search("[,;|]", line)))
    return firsts.most_common(1)[0][0] if 2 * firsts.total() >= len(lines) else ""


def read_id_map(
    path: str | PathLike[str], file_ids: Collection[str] = (), item_ids: Collection[str] = ()
) -> dict[str, str]:
    """Read two columns of ids, as a map from the id that a caption or feature file uses to the item's id.

    The items' column is the one headed ``item``, else the one that holds more of ``item_ids``, else the one that holds
    fewer of ``file_ids``, else the first, as in MSVD's youtube_mapping.txt.
    """
    table = parse_table(read_text(path), str(path), {"item": ("item", "itemid")}, ["item"])
    rows = [row if len(row.cells) > 1 else row._replace(cells=row.cells[0].split()) for row in table.rows]
    start = next((index for index, row in enumerate(rows) if len(row.cells) == 2), None)
    if start is None:
        raise ReelcacheError(f"{path} is not an id map: no line has two ids, such as 'my_clip vid1'.")
    rows = rows[start:]
    for row in rows:
        if len(row.cells) != 2 or not row.cells[0]:
            raise table.error(row, "expected two ids. Separate them by a comma or tab if one holds a space.")
    first, second = ([row.cells[index] for row in rows] for index in (0, 1))
    item = table.columns.get("item")
    if item is None:
        items = [len(match_ids(column, item_ids, strict=False)) for column in (first, second)]
        files = [len(match_ids(column, file_ids, strict=False)) for column in (first, second)]
        if items[0] == items[1] and files[0] == files[1] > 0 and first != second:
            raise ReelcacheError(
                f"{path}: either column could hold the items' ids. Add the header 'item,alias' or 'alias,item'."
            )
        item = int((items[1], files[0]) > (items[0], files[1]))
    mapping: dict[str, str] = {}
    for row in rows:
        alias, target = row.cells[1 - item], row.cells[item]
        if mapping.setdefault(alias, target) != target:
            raise table.error(row, f"{alias!r} maps to both {mapping[alias]!r} and {target!r}. Keep one.")
    return mapping
