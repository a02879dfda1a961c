"""Tells a file that has lost data from a whole one whose header merely overstates its length."""

from typing import Any


def ends_early(path: str, container_format: str, stream: Any, last_dts: int | None, end_tick: int | None) -> str:
    """Describe what is missing from a stream that has been read to its end, or return an empty string."""
    index = stream.index_entries
    indexed = container_format == "mov" or (container_format == "avi" and stream.type == "video")
    if indexed and len(index) and (last_dts is None or last_dts < index[len(index) - 1].timestamp):
        return "truncated: the file ends before its index does"
    return ""
