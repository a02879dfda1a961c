"""The spans of one row's or record's captions."""

import re
from typing import Any

from reelcache.captions.layouts import Fields
from reelcache.captions.times import Span, parse_seconds, written_pairs

_MILLISECONDS = re.compile(r"(?i:(?:^|[\W_])(?:ms|msec|millis\w*)\b)|[a-z]Ms$")
_FRAMES = re.compile(r"(?i:(?:^|[\W_])frames?(?:[\W_]|$))|[a-z]Frames?$")


def units_of(names: list[str]) -> int:
    """How many of the units in the time columns ``names`` make a second."""
    if frames := [name for name in names if _FRAMES.search(name)]:
        raise ValueError(f"{frames[0]!r} does not seem to hold seconds. Convert it to seconds.")
    in_milliseconds = {bool(_MILLISECONDS.search(name)) for name in names}
    if len(in_milliseconds) > 1:
        raise ValueError(f"{' and '.join(map(repr, names))} seem to be in different units. Convert them to seconds.")
    return 1000 if any(in_milliseconds) else 1


def spans_in(fields: Fields, count: int) -> list[Span | None]:
    """The span of each of ``count`` captions, from a start and an end or a duration, a pair, or lists of those.

    A lone time is a span that ends where it starts. Times that make no sense are a ``ValueError`` for the user.
    """
    pairs = _pairs(fields)
    if not pairs or not count:
        return [None] * count
    if len(pairs) == 1 and not _lists_its_pairs(fields):
        pairs *= count
    if len(pairs) != count:
        raise ValueError(f"there are {count} captions, but {len(pairs)} pairs of times.")
    return [_span(pair, fields) for pair in pairs]


def _pairs(fields: Fields) -> list[Any]:
    if "start" in fields and ("end" in fields or "duration" in fields):
        start, end = fields["start"], fields.get("end", fields.get("duration"))
        if not (isinstance(start, list) and isinstance(end, list)):
            return [[start, end]]
        return [[*start[index : index + 1], *end[index : index + 1]] for index in range(max(len(start), len(end)))]
    if "span" in fields and (pairs := written_pairs(fields["span"])):
        return pairs
    return [] if fields.get("moment") in (None, []) else [[fields["moment"]] * 2]


def _lists_its_pairs(fields: Fields) -> bool:
    """A list of pairs has one for each caption, whereas one pair is for them all."""
    span = fields.get("span")
    return isinstance(fields.get("start"), list) or (isinstance(span, list) and list in map(type, span))


def _span(pair: Any, fields: Fields) -> Span | None:
    written = ["" if time is None else str(time).strip() for time in pair] if isinstance(pair, list) else []
    if written == ["", ""] or (written[:1] == [""] and "duration" in fields):
        return None
    if len(written) != 2 or "" in written:
        raise ValueError(f"expected a start and an end, but found {repr(pair)[:60]}.")
    start, end = (parse_seconds(time) / (1 if ":" in time else fields.get("per_second", 1)) for time in written)
    return start, round(start + end, 9) if "duration" in fields else end
