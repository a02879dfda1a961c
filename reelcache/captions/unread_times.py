"""Notices times in the columns that are not read, so that a caption of a span never passes for one of its video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from reelcache.captions.times import parse_seconds, written_pairs

_SAMPLE_SIZE = 1000
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_TIME_NAME = re.compile(
    r"\b(?:(?:start|begin|end|stop)(?:s|ing|time|sec|seconds|ms|frame)?|onsets?|timestamps?|timecodes?|times?|ts|"
    r"spans?|segments?|intervals?|windows?|moments?)\b"
)
_OTHER_NAME = re.compile(
    r"\b(?:\w*ids|size|shape|resolution|dims?|dimensions|ratio|tokens|labels|tags|scores?|ages?|years?|date|"
    r"duration|length|total|work|worker|elapsed|inference)\b"
)
_PAIRED_NAMES = {("s", "e"), ("st", "ed"), ("st", "et"), ("t 0", "t 1"), ("t 1", "t 2"), ("in", "out"), ("from", "to")}
_LATEST_SECONDS = 1e8  # Greater numbers are dates.


class UnreadTimes:
    """Keeps a sample of each unread column of the records that have no span."""

    def __init__(self) -> None:
        self._samples: dict[str, dict[int, tuple[str, Any]]] = defaultdict(dict)
        self._records = 0

    def add(self, item: str, unread: Iterable[tuple[str, Any]]) -> None:
        self._records += 1
        for name, value in unread:
            if len(sample := self._samples[name]) < _SAMPLE_SIZE and value not in (None, "", []):
                sample[self._records] = item, value

    def names(self) -> list[str]:
        """The columns that seem to hold times, by their names or by their values."""
        words = {name: " ".join(_WORDS.findall(name)).lower() for name in self._samples}
        names = [name for name, sample in self._samples.items() if sample and not _OTHER_NAME.search(words[name])]
        for first, second in pairwise(names):
            named_so = (words[first], words[second]) in _PAIRED_NAMES or _TIME_NAME.search(words[first])
            if self._are_start_and_end(first, second, named_so=bool(named_so)):
                return [first, second]
        for name in names:
            values = [value for _, value in self._samples[name].values()]
            if _mostly(map(_is_span, values)) or (_TIME_NAME.search(words[name]) and _mostly(map(_is_time, values))):
                return [name]
        return []

    def _are_start_and_end(self, first: str, second: str, *, named_so: bool) -> bool:
        """Under unknown names, times are written as on a clock, or an item has several that all run forwards."""
        starts, ends = self._samples[first], self._samples[second]
        rows = [(*starts[record], ends[record][1]) for record in starts.keys() & ends.keys()]
        if not _mostly(_is_span([start, end]) for _, start, end in rows):
            return False
        items = {item for item, _, _ in rows}
        both_vary = all(len({(row[0], str(row[side])) for row in rows}) > len(items) for side in (1, 2))
        return named_so or both_vary or all(":" in str(start) for _, start, _ in rows)


def _mostly(checks: Iterable[bool]) -> bool:
    results = list(checks)
    return bool(results) and sum(results) >= 0.9 * len(results)


def _is_time(value: Any) -> bool:
    if isinstance(value, dict | list):
        return _mostly(map(_is_time, value.values() if isinstance(value, dict) else value))
    try:
        return parse_seconds(str(value)) < _LATEST_SECONDS
    except ValueError:
        return False


def _is_span(value: Any) -> bool:
    """Whether it is a pair of rising times, or a list of such pairs."""
    try:
        pairs = written_pairs(value)
        return _mostly(parse_seconds(str(start)) < parse_seconds(str(end)) < _LATEST_SECONDS for start, end in pairs)
    except (ValueError, TypeError):
        return False
