"""Reads the file of ``train --sentences``."""

import os
import re
from collections.abc import Sequence

from reelcache.captions.tables import read_text, split_lines
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError
from reelcache.privacy import shown_place

FEWEST_SENTENCES, MOST_WORDS = 2, 200
_OTHER_LAYOUTS = (".json", ".jsonl", ".srt", ".vtt", ".ass", ".parquet")
# A tab anywhere, or a first word and then a delimiter with no space after it, unless that is inside a number.
_ROW_OF_CELLS = re.compile(r'.*\t|"?[\w./#:@-]+"?[,;|](?!\s|\d{3}\b)', re.ASCII)
_WAY_OUT = "Give a plain text file with one sentence on each line, and nothing else."


def read_sentences(path: str | os.PathLike[str]) -> list[str]:
    """The lines that have any word. A file of another layout is refused, as its ids and times would count as words."""
    name = shown_place(os.fspath(path))
    if name.lower().endswith(_OTHER_LAYOUTS):
        raise ReelcacheError(f"{name} is not a list of sentences. {_WAY_OUT}")
    sentences = []
    for row in split_lines(read_text(path)):
        if (words := len(tokenize(row.cells[0]))) > MOST_WORDS:
            raise ReelcacheError(
                f"{name}, line {row.line}: {words:,} words are over the limit of {MOST_WORDS}. {_WAY_OUT}"
            )
        if words:
            sentences.append(row.cells[0])
    if _is_table(sentences):
        raise ReelcacheError(f"{name} seems to be a table, as its lines begin with an id or hold tabs. {_WAY_OUT}")
    sentences = [" ".join(sentence.split()) for sentence in sentences]
    if len(set(sentences)) < FEWEST_SENTENCES:
        raise ReelcacheError(f"{name} has fewer than {FEWEST_SENTENCES} different sentences. {_WAY_OUT}")
    return sentences


def _is_table(lines: Sequence[str]) -> bool:
    return 2 * sum(_ROW_OF_CELLS.match(line) is not None for line in lines) > len(lines)
