"""Opens a caption file or a split list, and picks the reader by what it holds."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import PurePosixPath

from reelcache.captions.caption_json import parse_json, read_caption_json
from reelcache.captions.caption_parquet import read_caption_parquet
from reelcache.captions.caption_tables import read_caption_table
from reelcache.captions.entries import CaptionFile
from reelcache.captions.layouts import FIELDS, parse_columns
from reelcache.captions.subtitles import is_subtitles, read_subtitles
from reelcache.captions.tables import (
    Row,
    decode,
    likely_delimiter,
    list_delimiters,
    parse_table,
    read_text,
    require_size,
    split_lines,
    table_without_header,
)
from reelcache.captions.whisper import is_whisper_table, read_whisper_table
from reelcache.errors import ReelcacheError
from reelcache.privacy import shown_place


def read_captions(
    path: str | PathLike[str], columns: str | Mapping[str, str] | None = None, *, encoding: str | None = None
) -> CaptionFile:
    """Read captions, labels or predictions in any format of docs/caption-files.md."""
    name, named = str(path), parse_columns(columns)
    if name.lower().endswith(".parquet"):
        return read_caption_parquet(name, named)
    text = _zipped_json(name, encoding) if name.lower().endswith(".zip") else read_text(path, encoding)
    return read_caption_text(text, shown_place(name), named)


def read_caption_text(text: str, name: str, named: Mapping[str, str]) -> CaptionFile:
    if is_subtitles(text, name):
        return read_subtitles(text, name)
    if _is_json(text, name):
        return read_caption_json(parse_json(text, name), name, named)
    if is_whisper_table(text):
        return read_whisper_table(text, name)
    return read_caption_table(text, name, named)


def read_id_list(path: str | PathLike[str], encoding: str | None = None) -> list[str]:
    """The ids of a split list: one on each line, the id column of a table with a header, or a JSON list."""
    name, text = shown_place(str(path)), read_text(path, encoding)
    if _is_json(text, name):
        data = parse_json(text, name)
        if isinstance(data, list) and all(type(item) in (str, int) for item in data):
            return [str(item).strip() for item in data]
        return list(read_caption_json(data, name, ids_suffice=True).entries)
    delimiters = list_delimiters(name)
    table = parse_table(
        text, name, {"id": FIELDS["id"]}, ["id"], could_be_data=_could_hold_an_id, delimiters=delimiters
    )
    if table:
        rows, column = table.rows, table.columns["id"]
    else:
        rows, column = _entries(text, name, delimiters), 0
    return [row.cell(column) for row in rows if row.cell(column) and not row.is_comment]


def _could_hold_an_id(row: Row, columns: Mapping[str, int]) -> bool:
    is_a_title = len(row.cells) == 1 and " " in row.cells[0]
    return bool(row.cell(columns["id"])) and not is_a_title


def _entries(text: str, name: str, delimiters: str) -> list[Row]:
    """Every line of a list. A title or a lone header is an entry too, which then matches no item."""
    delimiter = likely_delimiter(text)
    if not delimiter or delimiter not in delimiters:
        return split_lines(text)
    table = table_without_header(text, name)  # A spreadsheet adds empty cells to each row.
    for row in table.rows:
        if len(row.cells) > 1 and not row.is_comment:
            raise table.error(
                row,
                "there are several columns, but no header. Add one that calls a column 'id'. "
                "If each whole line is an id, save the list as a .txt file without tabs.",
            )
    return table.rows


def holds_only_ids(path: str | PathLike[str], encoding: str | None = None) -> bool:
    """Whether a file is a one-column list, such as Flickr_8k.trainImages.txt."""
    if not (name := shown_place(str(path))).lower().endswith((".txt", ".csv", ".tsv", ".lst")):
        return False
    text = read_text(path, encoding)
    if _is_json(text, name):
        return False
    rows = table_without_header(text, name).rows
    with_spaces = sum(" " in row.cells[0] for row in rows)  # Those may be an id and a caption.
    return all(len(row.cells) == 1 for row in rows) and with_spaces < len(rows) / 2


def _is_json(text: str, name: str) -> bool:
    return name.lower().endswith((".json", ".jsonl")) or bool(re.match(r'\s*(\{\s*["}]|\[\s*[{"\]])', text))


def _zipped_json(name: str, encoding: str | None) -> str:
    try:
        with zipfile.ZipFile(name) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(".json") and not PurePosixPath(member.filename).name.startswith(".")
            ]
            if len(members) != 1:
                raise ReelcacheError(f"{name} holds {len(members)} JSON files. Unpack it and name the ones you want.")
            inner = f"{members[0].filename} in {name}"
            require_size(inner, members[0].file_size)
            return decode(archive.read(members[0]), inner, encoding)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ReelcacheError(
            f"{name} cannot be unpacked ({error}). Download it again, or unpack it yourself."
        ) from None
