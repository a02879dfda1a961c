"""Output shared by the commands. Results go to standard output and everything else to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

LISTED = 10


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def note(message: str) -> None:
    """A log that cannot be written, as on a full disk or a closed pipe, must not stop the work."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Let this process and its children write to the stream without an error, and without a reader."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def note_ids(ids: Sequence[str], what: str) -> None:
    if ids:
        note(f"{len(ids):,} {what}: {', '.join(ids[:LISTED])}{', ...' if len(ids) > LISTED else ''}")


def note_withdrawn(ids: Sequence[str]) -> None:
    note_ids(ids, "items are withdrawn, and were left out (`reelcache restore` lets them in again)")


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned plain text, so that no cell is cut, wrapped or read as markup."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_model_captions(counts: dict[str, int]) -> None:
    for model, count in counts.items():
        print(f"{count:,} of the captions were written by a model, {model!r}.")
