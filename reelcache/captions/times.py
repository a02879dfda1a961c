"""Times as people write them, and the names of the columns that hold them."""

import re
from typing import Any

from reelcache.captions.cells import printed_list

Span = tuple[float, float]
"""A start and an end, in seconds."""

TIME_COLUMNS = {
    "start": ("start", "starttime", "startseconds", "startsec", "starts", "begin", "from"),
    "end": ("end", "endtime", "endseconds", "endsec", "ends", "stop", "to"),
}
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,5}):(?=[0-5]?\d(?!\d)))?((?:\d{1,9}\.?\d*|\.\d+)(?:[eE][-+]?0?\d)?) ?s?")
_PAIR = re.compile(r"[\[(]\s*([^,\s]+)(?:,\s*|\s+)([^,\s]+)\s*[\])]")
_RANGE = re.compile(r"(\d[\d:.,]*s?)\s*(?:-->|[-–]|to)\s*(\d[\d:.,]*s?)")


def parse_seconds(written: str) -> float:
    """Read ``75.5``, ``75,5``, ``1:15.5`` or ``0:01:15,500``. Anything else is a ``ValueError`` for the user."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", written):
        raise ValueError(f"the comma in {written!r} could mark thousands or decimals. Write it as 1234.5.")
    match = _TIME.fullmatch(written.replace(",", "."))
    if not match:
        raise ValueError(f"{written[:60]!r} is not a time. Write seconds, as in 75.5, or h:mm:ss, as in 0:01:15.5.")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return round(3600 * hours + 60 * minutes + seconds, 9)


def written_pairs(value: Any) -> list[Any]:
    """The pairs of times in ``[1, 4]``, ``[[1, 4], [5, 9]]``, either as text, or ``0:01-0:04``. Else there are none."""
    if isinstance(value, str):
        match = _PAIR.fullmatch(value) or _RANGE.fullmatch(value)
        value = list(match.groups()) if match else printed_list(value)
    elif isinstance(value, dict):
        found = [[value[name] for name in names if name in value] for names in TIME_COLUMNS.values()]
        value = [times[0] for times in found] if all(found) else []
    if not isinstance(value, list) or not value:
        return []
    return value if isinstance(value[0], list) else [value]
