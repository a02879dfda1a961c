"""Reads and checks a recipe's TOML file. ``docs/recipes.md`` has the keys."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from typing import Any, Literal

from reelcache.captions.tables import read_text
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.registry import Spec, gather_specs
from reelcache.models.registry import captioner_class
from reelcache.runs.settings import MAX_BEAM, resolve
from reelcache.settings import build
from reelcache.train.concepts.settings import concept_settings
from reelcache.workflows.grid import grid_of, require_few

_MAX_NAME_BYTES = 230  # File systems take 255, and the seed follows.


@dataclass(frozen=True, kw_only=True)
class Extract:
    sources: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    preset: str | None = None
    weights: dict[str, str] = field(default_factory=dict)
    format: Literal["hdf5", "zarr"] | None = None
    reader: Literal["pyav", "decord"] = "pyav"
    accept_partial: bool = False
    bfloat16: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        for spec in self.specs:
            spec.extractor()

    @property
    def specs(self) -> list[Spec]:
        return gather_specs(self.features, self.preset, self.weights)


@dataclass(frozen=True, kw_only=True)
class Annotate:
    files: list[str] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    id_map: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    shift: int | None = None
    add: bool = False
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class ConceptStep:
    feature: str | None = None
    classes: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        concept_settings(self.settings, what="[concepts] settings")


@dataclass(frozen=True, kw_only=True)
class Variant:
    """``init`` names an earlier variant, whose run of the same seed this one starts from."""

    model: str = "lstm"
    features: list[str] = field(default_factory=list)
    init: str | None = None
    sentences: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "seed" in self.settings:
            raise ValueError("give the seeds at the top of the recipe, as in seeds = [0, 1, 2].")
        resolve(captioner_class(self.model), self.settings)


@dataclass(frozen=True, kw_only=True)
class Evaluate:
    split: str = "test"
    beams: list[int] = field(default_factory=list)
    meteor: bool = True
    include_seen: bool = False

    def __post_init__(self) -> None:
        if not all(1 <= beam <= MAX_BEAM for beam in self.beams):
            raise ValueError(f"each of beams must be from 1 to {MAX_BEAM}.")


@dataclass(frozen=True, kw_only=True)
class _Sections:
    store: str
    out: str
    seeds: list[int] = field(default_factory=lambda: [0])
    extract: dict[str, Any] | None = None
    annotate: dict[str, Any] | None = None
    concepts: dict[str, Any] | None = None
    train: dict[str, Any] | None = None
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    evaluate: dict[str, Any] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.seeds or len(set(self.seeds)) < len(self.seeds) or min(self.seeds) < 0:
            raise ValueError("seeds must be one or more different numbers, none below 0.")


@dataclass(frozen=True)
class Steps:
    store: str
    out: str
    seeds: list[int]
    extract: Extract | None
    annotate: Annotate | None
    concepts: ConceptStep | None
    variants: dict[str, Variant]
    evaluate: Evaluate
    data: dict[str, str]  # Where each path's data comes from.


def read_recipe(path: str | os.PathLike[str]) -> Steps:
    """Check every key now, so that a misspelling in the last step does not cost the hours of the first."""
    text = read_text(path)
    try:
        sections = build(_Sections, tomllib.loads(text), what="a recipe")

        def section(cls: type, name: str) -> Any:
            values = getattr(sections, name)
            return None if values is None else build(cls, values, what=f"[{name}]")

        return Steps(
            sections.store,
            sections.out,
            sections.seeds,
            section(Extract, "extract"),
            section(Annotate, "annotate"),
            section(ConceptStep, "concepts"),
            _variants(sections.train, sections.variants),
            section(Evaluate, "evaluate"),
            sections.data,
        )
    except RecursionError:
        raise ReelcacheError(f"{path} is nested more deeply than any recipe is.") from None
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise ReelcacheError(f"{path}: {error}") from None


def folder_name(variant: str) -> str:
    return re.sub(r"[^\w+-]+", "-", variant).lower()


def _variants(common: dict[str, Any] | None, tables: dict[str, dict[str, Any]]) -> dict[str, Variant]:
    """A variant changes ``[train]``; one with ``init`` changes only what ``--init`` would inherit."""
    if common is not None and "init" in common:
        raise UsageError("init belongs in a variant, and names an earlier one.")
    plain = {} if common is None else _built(None, common, "[train]")
    if not tables:
        return _in_own_folders(list(plain.items()))
    grids: dict[str, dict[str, Variant]] = {}
    for name, table in tables.items():
        what = f"[variants.{name}]"
        if "init" not in table:
            base, values = (common or {}).get("settings", {}), (common or {}) | table
            if isinstance(values.get("settings"), dict):
                values["settings"] = base | values["settings"]
            grids[name] = _built(name, values, what)
            continue
        init = str(table["init"])
        earlier = {key: {key: one} for grid in grids.values() for key, one in grid.items()} | grids
        if init not in earlier:
            raise UsageError(unknown(f"variant before {name!r}", init, earlier))
        grids[name] = {}
        for key, start in earlier[init].items():
            grids[name] |= _built(name + key.removeprefix(init), {"model": start.model} | table | {"init": key}, what)
            require_few(sum(map(len, grids.values())), what)
    return _in_own_folders([pair for grid in grids.values() for pair in grid.items()])


def _built(name: str | None, values: dict[str, Any], what: str) -> dict[str, Variant]:
    """The variants of one table. Without a ``name`` they go by their model."""
    built = []
    for chosen, point in grid_of(values, what):
        variant = build(Variant, point, what=what)
        named = [text for key, text in chosen.items() if name is not None or key != "model"]
        built.append((" ".join([variant.model if name is None else name, *named]), variant))
    return _in_own_folders(built)


def _in_own_folders(variants: list[tuple[str, Variant]]) -> dict[str, Variant]:
    taken: dict[str, str] = {}
    for name, _ in variants:
        if (folder := folder_name(name)) in taken:
            raise UsageError(f"the variants {taken[folder]!r} and {name!r} would share a folder.")
        if len(folder.encode()) > _MAX_NAME_BYTES:
            raise UsageError(f"the variant {name[:60]!r}... has too long a name for a folder. Vary fewer keys at once.")
        taken[folder] = name
    return dict(variants)
