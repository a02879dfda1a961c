"""The JSON and TSV files that Whisper writes. Like subtitles, they are named after their item."""

import re
import statistics
from pathlib import PurePath
from typing import Any

from reelcache.captions.entries import CaptionFile
from reelcache.captions.tables import Row, table_without_header
from reelcache.captions.times import Span, parse_seconds
from reelcache.errors import ReelcacheError

_HEADER = ["start", "end", "text"]
# Where a usual line lasts between these numbers, they could be seconds as well as milliseconds.
_UNCLEAR_LENGTHS = (100, 1000)


def transcript_lines(data: Any) -> list[Any] | None:
    """The timed records of a transcript by Whisper, WhisperX or transformers. Other JSON gives ``None``."""
    if isinstance(data, dict) and data.keys() & {"text", "language", "word_segments"}:
        for key in ("segments", "chunks"):
            lines = data.get(key)
            if isinstance(lines, list) and all(isinstance(line, dict) and "text" in line for line in lines):
                return lines
    return None


def is_whisper_table(text: str) -> bool:
    return re.findall(r"\w+", text[:200].lstrip().partition("\n")[0].lower()) == _HEADER


def read_whisper_table(text: str, name: str) -> CaptionFile:
    """Whisper counts in whole milliseconds. A table of that form with fractions or brief lines is in seconds."""
    found, table = CaptionFile(name, subtitles=True), table_without_header(text, name)
    rows = table.rows[1:]
    spans = []
    for row in rows:
        try:
            spans.append((parse_seconds(row.cell(0)), parse_seconds(row.cell(1))))
        except ValueError as error:
            raise table.error(row, str(error)) from None
    per_second = _units_per_second(name, rows, spans)
    for row, (start, end) in zip(rows, spans, strict=True):
        span = start / per_second, end / per_second
        found.add(f"line {row.line}", PurePath(name).stem, [table.rest(row, 2)], spans=[span])
    found.require_ordered_spans()
    return found


def _units_per_second(name: str, rows: list[Row], spans: list[Span]) -> int:
    written = [row.cell(index) for row in rows for index in (0, 1)]
    if not rows or ":" in "".join(written) or not all(time.is_integer() for span in spans for time in span):
        return 1
    usual = statistics.median(end - start for start, end in spans)
    if usual < _UNCLEAR_LENGTHS[0]:
        return 1
    if usual >= _UNCLEAR_LENGTHS[1] and all(map(str.isdigit, written)):
        return 1000
    raise ReelcacheError(
        f"{name}: its times could be seconds or milliseconds. Give Whisper's .json or .srt file instead, "
        "or write them as in 0:02:00."
    )
