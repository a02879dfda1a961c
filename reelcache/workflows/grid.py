"""Turns the lists of values in a recipe's variant into every combination of them."""

import itertools
import json
import math
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reelcache.errors import UsageError
from reelcache.models.registry import captioner_class
from reelcache.runs.settings import setting_classes

MAX_VARIANTS = 1000


def require_few(count: int, what: str) -> None:
    if count > MAX_VARIANTS:
        raise UsageError(f"{what} makes more than {MAX_VARIANTS:,} variants. Vary fewer values at once.")


def grid_of(table: dict[str, Any], what: str) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """Each combination, as ``key=value`` for the keys that vary and as a table of single values.

    A list varies only where it is not itself a valid value, as it is of ``features`` and of a setting that is a tuple.
    """
    features, settings = table.get("features"), table.get("settings")
    axes = {"model": table["model"]} if isinstance(table.get("model"), list) else {}
    if isinstance(features, list) and features and all(isinstance(one, list) for one in features):
        axes["features"] = features
    for named, outer in _combinations(axes, 1, what):
        point = table | outer
        if not isinstance(settings, dict) or not isinstance(model := point.get("model", "lstm"), str):
            yield named, point
            continue
        parts = setting_classes(captioner_class(model).Settings)
        types = {key: type for part in parts for key, type in typing.get_type_hints(part).items()}
        lists = {key: value for key, value in sorted(settings.items()) if isinstance(value, list)}
        varied = {key: values for key, values in lists.items() if key not in types or not _is_valid(values, types[key])}
        for more, inner in _combinations(varied, math.prod(map(len, axes.values())), what):
            yield named | more, point | {"settings": settings | inner}


def _combinations(axes: dict[str, list], times: int, what: str) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    if empty := [key for key, values in axes.items() if not values]:
        raise UsageError(f"{what}: {empty[0]} is an empty list. Give one value or more.")
    require_few(times * math.prod(map(len, axes.values())), what)
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        yield {key: f"{key}={_text(value)}" for key, value in chosen.items()}, chosen


def _is_valid(value: Any, type: Any) -> bool:
    try:
        TypeAdapter(type).validate_python(value)
    except ValidationError:
        return False
    return True


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_text, value))
    return json.dumps(value) if isinstance(value, bool) else str(value)
