"""Times as people write them, and the names of the columns that hold them."""

import re

Span = tuple[float, float]
"""A start and an end, in seconds."""

TIME_COLUMNS = {
    "start": ("start", "starttime", "startseconds", "startsec", "starts", "begin", "from"),
    "end": ("end", "endtime", "endseconds", "endsec", "ends", "stop", "to"),
}
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,5}):(?=[0-5]?\d(?!\d)))?((?:\d{1,9}\.?\d*|\.\d+)(?:[eE][-+]?0?\d)?) ?s?")


def parse_seconds(written: str) -> float:
    """Read ``75.5``, ``75,5``, ``1:15.5`` or ``0:01:15,500``. Anything else is a ``ValueError`` for the user."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", written):
        raise ValueError(f"the comma in {written!r} could mark thousands or decimals. Write it as 1234.5.")
    match = _TIME.fullmatch(written.replace(",", "."))
    if not match:
        raise ValueError(f"{written[:60]!r} is not a time. Write seconds, as in 75.5, or h:mm:ss, as in 0:01:15.5.")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return round(3600 * hours + 60 * minutes + seconds, 9)
