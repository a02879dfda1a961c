"""What a table's cell may hold beside plain text: a printed list, or the apostrophe that guards it in a spreadsheet."""

import ast
import json
import re
from typing import Any

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# NumPy prints its arrays without commas.
_STRINGS = re.compile(rf"\[\s*(?:{_STRING}\s*,?\s*)*+\]|\(\s*(?:{_STRING}\s*,\s*)++(?:{_STRING}\s*)?\)", re.DOTALL)
_START_OF_A_LIST = re.compile(rf"""\[\s*(?:{_STRING}[\s,]+(?:['"]|\.\.\.)|\{{\s*{_STRING}\s*:|[\[(]\s*\d[\d.]*\s*,)""")
_MAX_DEPTH = 8


def as_cell(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula, or read as a number, date or boolean."""
    numeric = cell[:1].isdigit() and sum(map(str.isalpha, cell)) <= 3
    changed = cell.startswith(tuple("=+-@.'$(")) or numeric or cell.lower() in ("true", "false")
    return "'" + cell if changed else cell


def from_cell(cell: str) -> str:
    """The reverse of ``as_cell``. An apostrophe that it would not have written stays."""
    return cell[1:] if cell.startswith("'") and as_cell(cell[1:]) == cell else cell


def printed_list(text: str) -> list[Any] | None:
    """The list that Python, NumPy or JSON printed as ``text``, or ``None`` if it is ordinary text.

    A list that was cut short or damaged is a ``ValueError`` for the user.
    """
    text = text.strip()
    if not text.startswith(("[", "(")):
        return None
    of_strings = _STRINGS.fullmatch(text)
    if not of_strings and not _START_OF_A_LIST.match(text):
        return None
    try:
        if of_strings:
            return [_literal(string) for string in re.findall(_STRING, text, re.DOTALL)]
        found = _plain(_literal(text), _MAX_DEPTH)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        found = None
    if not isinstance(found, list):
        raise ValueError(f"{text[:60]!r} starts like a list, but is not a whole one. Give each caption a row.")
    return found


def _plain(value: Any, depth: int) -> Any:
    """The value as JSON would give it: with lists for tuples, and text for keys."""
    if not depth:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {str(key): _plain(inner, depth - 1) for key, inner in value.items()}
    return [_plain(inner, depth - 1) for inner in value] if isinstance(value, list | tuple) else value


def _literal(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError:
        return ast.literal_eval(text)
