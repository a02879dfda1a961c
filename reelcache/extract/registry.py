"""The kinds of extractor, the presets, and the SPEC syntax that names them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from reelcache.cache_schema.provenance import COMMIT_NOTE, Provenance
from reelcache.errors import UsageError, unknown
from reelcache.extract.extractor import Extractor, as_extractor
from reelcache.extract.weights import Pin
from reelcache.settings import build, import_class, option_names, split_pairs
from reelcache.trust import remember_module

ENTRY_POINT_GROUP = "reelcache.extractors"
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")

# A kind that ends in a colon is a family: the rest of the name is the class's ``model`` field.
_BUILT_IN = {
    "irv2": "libraries.timm_models:Irv2",
    "resnext": "libraries.timm_models:Resnext",
    "resnet101": "libraries.timm_models:Resnet101",
    "resnet50": "libraries.timm_models:Resnet50",
    "timm:": "libraries.timm_models:Timm",
    "hf:": "hf.image:HfImage",  # Or another of `hf.choice`, by the model's configuration.
    "text:": "hf.text:HfText",
    "torchvision:": "libraries.torchvision_models:Torchvision",
    "pretrainedmodels:": "libraries.pretrained_models:PretrainedModels",
    "c3d": "c3d:C3d",
    "eco": "eco:Eco",
    "mfcc": "mfcc:Mfcc",
    "transcript": "hf.transcript:Transcript",
    "describe": "hf.describe:Describe",
    "shots": "shots:Shots",
    "category": "category:Category",
    "reltr": "reltr:Reltr",
    "detr": "detr:Detr",
    "concepts": "concepts:Concepts",
}

LOOK = "look=hf:google/siglip2-base-patch16-224,pool=joint,fps=1"
PRESETS = {
    "cmg-msrvtt": ("irv2", "c3d", "mfcc", "resnet101", "reltr"),
    "cmg-msvd": ("resnext", "eco", "resnet101", "reltr"),
    "rescap": ("resnet50",),
    "modern": (
        LOOK,
        "motion=hf:microsoft/xclip-base-patch32,pool=joint,fps=4",
        "sound=hf:openai/whisper-base,fps=1",
        "transcript",
    ),
}


@dataclass(frozen=True)
class Spec:
    """A feature as it was asked for: ``[NAME=]KIND[,key=value]...``.

    ``begun`` is how the store's or the run's feature of this name was made, if there is one. ``commit`` is the hub's
    ``REPOSITORY@COMMIT`` that its weights are known to be from, and by default that of ``begun``.
    """

    name: str
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)
    begun: Provenance | None = field(default=None, compare=False, repr=False)
    commit: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Spec":
        head, *pairs = (part.strip() for part in _split_at_commas(text))
        name, _, kind = (part.strip() for part in head.rpartition("="))
        if not kind:
            raise UsageError(f"{text!r} names no kind. Write [NAME=]KIND[,key=value]..., such as mfcc or irv2,fps=2.")
        options = split_pairs(filter(None, pairs), what=f"feature {head}")
        return cls(name or re.sub(r"[^A-Za-z0-9_.-]+", "_", kind), kind, options)

    def __str__(self) -> str:
        head = self.kind if self.name == self.kind else f"{self.name}={self.kind}"
        return ",".join([head, *(f"{key}={value}" for key, value in self.options.items())])

    def extractor(self) -> Extractor:
        cls, fixed = extractor_class(self.kind)
        if self.kind.startswith("hf:"):
            from reelcache.extract.kinds.hf.choice import class_for

            cls = class_for(self.name, fixed["model"], self.options.get("weights"), self.pin)
        options = {**self.options, **fixed}
        if self.takes_revision:
            options.pop("revision", None)
        return build(cls, options, what=self.kind)

    @property
    def takes_revision(self) -> bool:
        """Whether ``revision=`` picks the commit of the weights. It is then no option of the extractor's."""
        own = option_names(extractor_class(self.kind)[0])
        return "weights" in own and "revision" not in own

    @property
    def pin(self) -> Pin:
        revision = self.options.get("revision") if self.takes_revision else None
        recorded = self.commit or (self.begun.notes.get(COMMIT_NOTE) if self.begun else None)
        return Pin(None if revision is None else str(revision), recorded)

    @property
    def model_folder(self) -> str | None:
        """The local folder that is given as the model's name, if it is one and its weights are meant."""
        family, _, model = self.kind.partition(":")
        takes_folders = family in ("hf", "text", "timm") and model and "weights" not in self.options
        return model if takes_folders and Path(model, "config.json").expanduser().is_file() else None

    def with_folder_as_weights(self) -> "Spec":
        """A folder's content goes into the fingerprint, like that of any weights, and its place does not."""
        if (folder := self.model_folder) is None:
            return self
        name = folder if _HUB_NAME.fullmatch(folder) else os.path.basename(os.path.abspath(folder))
        return Spec(self.name, f"{self.kind.partition(':')[0]}:{name}", {**self.options, "weights": folder})


def _split_at_commas(text: str) -> list[str]:
    """A ``prompt=`` is a sentence, so it keeps its commas up to the next ``key=``."""
    parts: list[str] = []
    for part in text.split(","):
        if len(parts) > 1 and re.match(r"\s*prompt\s*=", parts[-1]) and not re.match(r"\s*\w+\s*=", part):
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parts


def extractor_class(kind: str) -> tuple[type[Extractor], dict[str, str]]:
    """The class behind a kind, and the options that the kind's name fixes."""
    family, colon, model = kind.partition(":")
    if target := kinds().get(family + colon):
        if colon and not model:
            raise UsageError(f"{kind!r} needs a model's name after the colon.")
        return as_extractor(import_class(target), kind), {"model": model} if colon else {}
    if colon and model.isidentifier() and model[0].isupper():
        return as_extractor(import_class(kind), kind), {}
    raise UsageError(unknown("feature kind", family + colon, kinds()) + " A class of your own is module:Class.")


def kinds() -> dict[str, str]:
    """Map each built-in or installed kind to its ``module:Class``."""
    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    built_in = {kind: f"{__package__}.kinds.{target}" for kind, target in _BUILT_IN.items()}
    return built_in | {kind: target for kind, target in installed.items() if kind not in built_in}


def gather_specs(features: Sequence[str], preset: str | None, weights: Mapping[str, str]) -> list[Spec]:
    """Combine a preset, the features that add to it or replace its members, and their weights."""
    if preset is not None and preset not in PRESETS:
        raise UsageError(unknown("preset", preset, PRESETS))
    asked: dict[str, Spec] = {}
    for spec in map(Spec.parse, features):
        if asked.setdefault(spec.name, spec) != spec:
            raise UsageError(f"Two features are named {spec.name!r}. Give each its own, as in other={spec.kind}.")
        if ":" in spec.kind and spec.kind.partition(":")[0] + ":" not in _BUILT_IN:
            remember_module(spec.kind, own=True)
    specs = {spec.name: spec for spec in map(Spec.parse, PRESETS.get(preset or "", ()))} | asked
    if not specs:
        raise UsageError("Name what to extract with --feature or --preset. `reelcache features` lists the kinds.")
    for name, location in weights.items():
        if name not in specs:
            raise UsageError("--weights: " + unknown("feature", name, specs))
        specs[name] = replace(specs[name], options={**specs[name].options, "weights": str(location)})
    return list(specs.values())
