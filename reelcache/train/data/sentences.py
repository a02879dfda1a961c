"""Reads the file of ``train --sentences``."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from reelcache.captions.files import read_captions
from reelcache.captions.tables import read_text, split_lines
from reelcache.captions.times import Span
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError
from reelcache.privacy import shown_place

FEWEST_SENTENCES, MOST_WORDS = 2, 200
_CAPTION_FILES = (".json", ".jsonl", ".zip", ".srt", ".vtt", ".ass", ".parquet")
# A tab anywhere, or a first word and then a delimiter that is not inside a number.
_ROW_OF_CELLS = re.compile(r'.*\t|"?[\w./#:@-]+"?[,;|](?!\d{3}\b)', re.ASCII)
_OPENING_WORD = re.compile(r'"?[A-Za-z]+[,;] ')
_HEADER = re.compile(r"\w+([,;] \w+)+")
_WAY_OUT = "Give a plain text file with one sentence on each line, or a table with the columns id and caption."

_Placed = tuple[str, list[str]]
"""Where in the file a group is, and its sentences."""


def read_sentences(path: str | os.PathLike[str]) -> list[list[str]]:
    """The sentences that have any word, in groups that are about one video. A line of plain text is a group of one."""
    name, groups = shown_place(os.fspath(path)), []
    for where, group in _groups(path, name):
        lengths = [len(tokenize(sentence)) for sentence in group]
        if (words := max(lengths)) > MOST_WORDS:
            raise ReelcacheError(f"{name}, {where}: {words:,} words are over the limit of {MOST_WORDS}. {_WAY_OUT}")
        if words:
            groups.append([" ".join(text.split()) for text, length in zip(group, lengths, strict=True) if length])
    if len({sentence for group in groups for sentence in group}) < FEWEST_SENTENCES:
        raise ReelcacheError(
            f"{name} has fewer than {FEWEST_SENTENCES} different sentences outside any val or test split. {_WAY_OUT}"
        )
    return groups


def _groups(path: str | os.PathLike[str], name: str) -> Iterator[_Placed]:
    if not name.lower().endswith(_CAPTION_FILES):
        rows = split_lines(read_text(path))
        if not _is_table([row.cells[0] for row in rows]):
            return ((f"line {row.line}", [row.cells[0]]) for row in rows)
    return _captions_of_videos(path, name)


def _is_table(lines: Sequence[str]) -> bool:
    """A line such as "Here, a cat naps" is a row only under a header."""
    rows = list(filter(_ROW_OF_CELLS.match, lines))
    if rows and not _HEADER.fullmatch(rows[0]):
        rows = [row for row in rows if not _OPENING_WORD.match(row)]
    return 2 * len(rows) > len(lines)


def _captions_of_videos(path: str | os.PathLike[str], name: str) -> Iterator[_Placed]:
    """The captions of each video or span, but for those that the file holds out."""
    try:
        entries = read_captions(path).entries
    except ReelcacheError as error:
        raise ReelcacheError(f"{name} is no list of sentences, and no caption file either: {error}") from error
    if 2 * sum(" " in item and not os.path.splitext(item)[1][1:].isalnum() for item in entries) > len(entries):
        raise ReelcacheError(f"{name} is a table whose ids look like sentences, such as {min(entries)!r}. {_WAY_OUT}")
    for item, entry in entries.items():
        by_span: dict[Span | None, list[str]] = defaultdict(list)
        if entry.split in (None, "train"):
            for caption, span in entry.timed():
                by_span[span].append(caption)
        yield from ((repr(item), group) for group in by_span.values())
