"""Turns typed-in ``key=value`` options into checked dataclasses."""

import dataclasses
import importlib
import importlib.util
import os
import sys
import typing
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from reelcache.errors import UsageError, unknown

T = TypeVar("T")


def split_pairs(pairs: Iterable[str], *, what: str) -> dict[str, str]:
    """Read ``KEY=VALUE`` strings, refusing a key that is given twice with different values."""
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise UsageError(f"{what}: {pair!r} is not of the form KEY=VALUE.")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{what}: {key!r} is given as both {found[key]!r} and {value!r}. Keep one.")
    return found


def option_names(cls: type) -> list[str]:
    """The options of a settings dataclass; a plain class has none."""
    return [field.name for field in dataclasses.fields(cls) if field.init] if dataclasses.is_dataclass(cls) else []


def build(cls: type[T], values: Mapping[str, Any], *, what: str) -> T:
    """Make the dataclass ``cls`` from ``values``, converting text to each field's type.

    A ``ValueError`` from the class's ``__post_init__`` becomes a usage error.
    """
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    names = option_names(cls)
    types = typing.get_type_hints(cls, include_extras=True)
    checked = {}
    for key, value in values.items():
        if key not in names:
            raise UsageError(unknown(f"option of {what}", key, names))
        if value == "none" and type(None) in typing.get_args(types[key]):
            value = None
        try:
            checked[key] = TypeAdapter(types[key], config=ConfigDict(allow_inf_nan=False)).validate_python(value)
        except ValidationError as error:
            raise UsageError(f"{what}: {key}={value} is not valid. {error.errors()[0]['msg']}.") from None
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.init and field.name not in checked and field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{what} needs {field.name}=.")
    try:
        return cls(**checked)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what}: {error}") from None


def is_installed(module_name: str) -> bool:
    """Whether its top-level package is found on the import path as that is now."""
    top = module_name.partition(".")[0]
    if top in sys.modules:
        return getattr(sys.modules[top], "__file__", None) is not None
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    return spec is not None and spec.origin is not None


def import_class(reference: str) -> type:
    """Import ``module:Class``, looking in the working directory too, as ``python -m`` would."""
    module_name, _, class_name = reference.partition(":")
    if not module_name or module_name.startswith("."):
        raise UsageError(f"{reference!r} is not of the form module:Class.")
    # Only if need be: once there, the working directory can supply any module that some library merely tries.
    if os.getcwd() not in sys.path and not is_installed(module_name):
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise UsageError(
            f"Cannot import {reference!r}: {error}. Put the module in the working directory or on PYTHONPATH."
        ) from error
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    if class_name not in classes:
        raise UsageError(unknown(f"class in {module_name}", class_name, classes))
    return classes[class_name]


def require_within(settings: object, low: float, high: float, *names: str) -> None:
    """For ``__post_init__``: each named field is unset or from ``low`` to ``high``."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            raise ValueError(f"{name}={value} must be from {low:g} to {high:g}.")
