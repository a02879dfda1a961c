"""Describes the kinds of feature that can be extracted."""

import dataclasses
import inspect
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import ReelcacheError
from reelcache.extract.extractor import Extractor, as_extractor
from reelcache.extract.kinds.hf.choice import CLASSES
from reelcache.extract.registry import extractor_class, kinds
from reelcache.settings import import_class, option_names


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    summary: str
    shape: str = ""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    weights: str = ""


def list_kinds() -> list[Kind]:
    """Every built-in and installed kind, with its options' defaults and the state of its weights."""
    described = []
    for name, target in kinds().items():
        try:
            described.append(_describe(name, as_extractor(import_class(target), name)))
        except ReelcacheError as error:
            described.append(Kind(name=name, summary=str(error)))
        if name == "hf:":
            others = {"hf:VIDEO_MODEL": CLASSES["video"], "hf:SOUND_MODEL": CLASSES["sound"]}
            described += [dataclasses.replace(_describe(name, cls), name=shown) for shown, cls in others.items()]
    return described


def weights_licence(provenance: Provenance) -> str:
    """The licence and origin of the weights that made a feature. No class that a store names is imported."""
    family, colon, _ = provenance.kind.partition(":")
    if provenance.has_random_weights:
        return "none: they are random"
    if provenance.kind == "imported":
        return "not known: the values were imported"
    if "weights" not in provenance.identity:
        return "no weights"
    file = provenance.notes.get("weights_file")
    published = "not known"
    if family + colon in kinds() and "model_folder" not in provenance.notes:
        with suppress(ReelcacheError, ValueError):
            cls, fixed = extractor_class(provenance.kind)
            chosen = {key: value for key, value in provenance.settings.items() if key in ("variant", "model")}
            if origin := cls(**(chosen | fixed)).origin():
                published = f"{origin.licence} ({origin.where})"
    return f"that of the file {file}; the published weights' is {published}" if file else published


def _describe(name: str, cls: Any) -> Kind:
    family = name.endswith(":")
    extractor = cls(model="MODEL") if family else cls()
    options = {key: getattr(extractor, key) for key in option_names(cls) if not (family and key == "model")}
    return Kind(
        name=f"{name}MODEL" if family else name,
        summary=(inspect.getdoc(cls) or "").partition("\n")[0],
        shape=cls.shape,
        options=options,
        weights="those of MODEL" if family else _weights_state(extractor),
    )


def _weights_state(extractor: Extractor) -> str:
    if (origin := extractor.origin()) is None:
        return "none needed"
    if not origin.downloads:
        return f"not present; pass weights=PATH, from {origin.where} (licence: {origin.licence})"
    state = "present" if origin.cached() else "not present; downloaded on first use"
    return f"{state} ({origin.hub_repo or origin.where}, licence: {origin.licence})"
