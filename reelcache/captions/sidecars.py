"""Files that are named after the one item that they describe, such as kite.txt beside kite.mp4."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from reelcache.captions.beside import Media, find_files
from reelcache.captions.caption_json import parse_json, read_json_of_item
from reelcache.captions.entries import CaptionFile, split_in_file_name
from reelcache.captions.files import holds_only_ids, read_caption_text, read_captions
from reelcache.captions.ids import extension_of, id_key
from reelcache.captions.layouts import FIELDS, NoCaptionColumn, find_values
from reelcache.captions.reader import has_records
from reelcache.captions.subtitles import without_language
from reelcache.captions.tables import find_columns, read_text, table_without_header
from reelcache.errors import ReelcacheError

FileAndItems = tuple[CaptionFile, Mapping[str, str]]
"""A file, and the item that each of its ids means."""


def read_files(
    paths: Sequence[str], named: Mapping[str, str], encoding: str, media: Media
) -> tuple[list[CaptionFile], dict[str, str]]:
    """The caption files among ``paths`` and in their folders, and the split of each that is a list of ids."""
    prefixes = find_files(paths, media)
    lists = {path: split for path in prefixes if (split := split_in_file_name(path)) and holds_only_ids(path, encoding)}
    files = read_each(
        {path: prefix for path, prefix in prefixes.items() if path not in lists},
        named,
        media,
        partial(read_text, encoding=encoding),
        partial(read_captions, columns=named, encoding=encoding),
    )
    return files, lists


def read_each(
    prefixes: Mapping[str, str],
    named: Mapping[str, str],
    media: Media,
    text_of: Callable[[str], str],
    read_other: Callable[[str], CaptionFile],
) -> list[CaptionFile]:
    """``prefixes`` has each file with the subfolder that its ids start with. ``read_other`` is for non-sidecars."""
    files = []
    without_captions: dict[str, NoCaptionColumn] = {}
    for path, prefix in prefixes.items():
        if (item := media.described_by(path)) is None:
            files.append(replace(read_other(path), prefix=prefix))
        else:
            try:
                file = _read_sidecar(text_of(path), path, item, named, media)
            except NoCaptionColumn as error:
                without_captions[path] = error
            else:
                files.append(replace(file, prefix=prefix if file.of_one_item else ""))
    # Downloaders put a JSON file of sizes and addresses beside the file with the captions.
    described = {_stem(file.name) for file in files}
    for path, refusal in without_captions.items():
        if _stem(path) not in described:
            raise refusal
    return files


def _stem(path: str) -> str:
    """The same for kite.json, kite.txt and kite.en.vtt in one folder."""
    folder, name = os.path.split(os.path.abspath(path))
    stem = os.path.splitext(name)[0]
    return os.path.join(folder, id_key(without_language(stem)))


def _read_sidecar(text: str, path: str, item: str, named: Mapping[str, str], media: Media) -> CaptionFile:
    """A table or mapping of other items is read as usual, though it has the name of an item."""
    is_json = path.lower().endswith(".json")
    data = parse_json(text, path) if is_json else None
    is_of_others = _lists_items(data, named) if is_json else _is_surely_a_table(text, path)
    if is_of_others:
        return read_caption_text(text, path, named)
    try:
        usual = read_caption_text(text, path, named)
    except ReelcacheError:
        pass
    else:
        known = sum(bool(extension_of(name)) or media.is_known(name, beside=path) for name in usual.entries)
        if usual.subtitles or known >= (1 if is_json else 2):
            return usual
    if is_json:
        return read_json_of_item(data, path, item, named)
    found = CaptionFile(path, sidecar=True)
    found.add("line 1", item, [text])
    return found


def _lists_items(data: Any, named: Mapping[str, str]) -> bool:
    """Whether it has records with captions and ids of their own. A bare number may only count the captions."""
    lists = data.values() if isinstance(data, dict) else [data]
    firsts = [find_values(records[0], named) for records in lists if has_records(records)]
    return any("caption" in fields and not str(fields.get("id", 0)).isdigit() for fields in firsts)


def _is_surely_a_table(text: str, path: str) -> bool:
    if path.lower().endswith(".tsv") or any("\t" in line.strip() for line in text.split("\n")):
        return True
    first_line = text.lstrip().partition("\n")[0].replace('"', "")
    rows = table_without_header(first_line, path).rows
    return bool(rows) and find_columns(rows[0].cells, FIELDS).keys() >= {"id", "caption"}


def without_repeats(paired: Sequence[FileAndItems]) -> list[FileAndItems]:
    """The files that count.

    Of an item's subtitles and sidecars with the same words, one counts, and subtitles come first. Subtitles that
    differ are translations or drafts of each other, and are refused.
    """
    by_item = defaultdict(list)
    for file, items in paired:
        if file.of_one_item:
            for item in items.values():
                by_item[item].append(file)
    repeats = set()
    for item, files in by_item.items():
        by_words: dict[str, CaptionFile] = {}
        for file in sorted(files, key=lambda file: not file.subtitles):
            if by_words.setdefault(_words(file), file) is not file:
                repeats.add(file.name)
        if len(differing := [file.name for words, file in by_words.items() if words and file.subtitles]) > 1:
            raise ReelcacheError(
                f"{differing[0]} and {differing[1]} are both subtitles of {item!r}, in other words. "
                "Name the files of one language, as in videos/*.en.vtt."
            )
    return [(file, items) for file, items in paired if file.name not in repeats]


def _words(file: CaptionFile) -> str:
    return "".join(caption for entry in file.entries.values() for caption in entry.captions).replace(" ", "")
