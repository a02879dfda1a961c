"""Rows are one array or tensor, or a dict of them that share their first axis, such as tokens and their mask."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def each(rows: Any, change: Callable[[Any], Any]) -> Any:
    return {key: change(part) for key, part in rows.items()} if isinstance(rows, dict) else change(rows)


def take(rows: Any, index: Any) -> Any:
    return each(rows, lambda part: part[index])


def put(rows: Any, index: Any, values: Any) -> None:
    if isinstance(rows, dict):
        for key, part in rows.items():
            part[index] = values[key]
    else:
        rows[index] = values


def count_of(rows: Any) -> int:
    return len(next(iter(rows.values())) if isinstance(rows, dict) else rows)


def shape_of(rows: Any) -> tuple:
    """The shape of one row. Rows can share a batch if theirs are equal."""
    if isinstance(rows, dict):
        return tuple((key, *part.shape[1:]) for key, part in rows.items())
    return tuple(rows.shape[1:])


def joined(chunks: Sequence[Any], join: Callable[[list[Any]], Any] = np.concatenate) -> Any:
    if isinstance(chunks[0], dict):
        return {key: join([chunk[key] for chunk in chunks]) for key in chunks[0]}
    return join(list(chunks))


def parts_of(rows: Any) -> list[Any]:
    return list(rows.values()) if isinstance(rows, dict) else [rows]
