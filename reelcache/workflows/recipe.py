"""``run_recipe``: carries out the steps of a TOML file, from extraction to scores. ``docs/training.md`` has the keys."""

import logging
import os
import tomllib
from dataclasses import dataclass, field
from typing import Any, Literal

from reelcache.cache_schema.text.annotate import annotate
from reelcache.cache_schema.text.tables import read_text
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.registry import gather_specs
from reelcache.extract.run import ExtractionSummary, extract_features
from reelcache.progress import Progress, silent
from reelcache.settings import build
from reelcache.train.captioner import train_captioner
from reelcache.train.concepts.stages import train_concepts
from reelcache.train.evaluate import Evaluation, evaluate_run
from reelcache.train.run import settings_class
from reelcache.train.settings import ConceptSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Extract:
    sources: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    preset: str | None = None
    weights: dict[str, str] = field(default_factory=dict)
    format: Literal["hdf5", "zarr"] | None = None
    reader: Literal["pyav", "decord"] = "pyav"
    accept_partial: bool = False

    def __post_init__(self) -> None:
        for spec in gather_specs(self.features, self.preset, self.weights):
            spec.extractor()


@dataclass(frozen=True, kw_only=True)
class _Annotate:
    files: list[str] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    id_map: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Concepts:
    out: str
    feature: str | None = None
    classes: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        build(ConceptSettings, self.settings, what="[concepts] settings")


@dataclass(frozen=True, kw_only=True)
class _Train:
    out: str
    model: str = "lstm"
    features: list[str] = field(default_factory=list)
    init: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        build(settings_class(self.model), self.settings, what="[[train]] settings")


@dataclass(frozen=True, kw_only=True)
class _Evaluate:
    split: str = "test"
    beams: list[int] = field(default_factory=list)
    meteor: bool = True


@dataclass(frozen=True, kw_only=True)
class _Sections:
    store: str
    annotate: dict[str, Any] | None = None
    extract: dict[str, Any] | None = None
    concepts: dict[str, Any] | None = None
    train: list[dict[str, Any]] | dict[str, Any] = field(default_factory=list)
    evaluate: dict[str, Any] | None = None


@dataclass
class RecipeResult:
    """``evaluations`` is keyed by run folder and beam, which is ``None`` for the run's own."""

    extractions: list[ExtractionSummary] = field(default_factory=list)
    evaluations: dict[tuple[str, int | None], Evaluation] = field(default_factory=dict)


@dataclass(frozen=True)
class Steps:
    store: str
    extract: _Extract | None
    annotate: _Annotate | None
    concepts: _Concepts | None
    train: list[_Train]
    evaluate: _Evaluate | None


def read_recipe(path: str | os.PathLike[str]) -> Steps:
    """Check every key now, so that a misspelling in the last step does not cost the hours of the first."""
    try:
        sections = build(_Sections, tomllib.loads(read_text(path)), what="a recipe")

        def section(cls: type, name: str) -> Any:
            values = getattr(sections, name)
            return None if values is None else build(cls, values, what=f"[{name}]")

        trainings = [sections.train] if isinstance(sections.train, dict) else sections.train
        return Steps(
            sections.store,
            section(_Extract, "extract"),
            section(_Annotate, "annotate"),
            section(_Concepts, "concepts"),
            [build(_Train, values, what="[[train]]") for values in trainings],
            section(_Evaluate, "evaluate"),
        )
    except RecursionError:
        raise ReelcacheError(f"{path} is nested more deeply than any recipe is.") from None
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise ReelcacheError(f"{path}: {error}") from None


def run_recipe(path: str | os.PathLike[str], *, device: str = "auto", progress: Progress = silent) -> RecipeResult:
    """Run a recipe's steps in order. Its paths are relative to the working directory. Finished work is not redone."""
    steps, result = read_recipe(path), RecipeResult()
    common: dict[str, Any] = {"device": device, "progress": progress}
    if (labels := steps.annotate) is not None:
        for file in [*labels.files, *labels.splits.values(), *filter(None, [labels.id_map])]:
            if not os.path.isfile(file):
                raise ReelcacheError(f"{path}: there is no file {file} in {os.getcwd()}.")

    def extract(sources: list[str], features: list[str], **options: Any) -> None:
        result.extractions.append(extract_features(sources, steps.store, features, **options, **common))

    late: list[str] = []
    if (media := steps.extract) is not None:
        specs = gather_specs(media.features, media.preset, media.weights)
        # Categories come from the annotations, and a seeded split needs the extracted items.
        late = [str(spec) for spec in specs if spec.kind == "category"]
        first = [str(spec) for spec in specs if spec.kind != "category"]
        extract(media.sources, first, format=media.format, reader=media.reader, accept_partial=media.accept_partial)
    if labels is not None:
        summary = annotate(steps.store, labels.files, splits=labels.splits, id_map=labels.id_map)
        logger.info("Items with features, by split: %s", summary.splits_with_features)
        for warning in summary.warnings:
            logger.warning("%s", warning)
    if late:
        extract([], late)
    if steps.concepts is not None:
        train_concepts(steps.store, **vars(steps.concepts), **common)
        extract([], ["concepts"], weights={"concepts": steps.concepts.out})
    for training in steps.train:
        train_captioner(steps.store, **vars(training), **common)
        if (scoring := steps.evaluate) is not None:
            for beam in scoring.beams or [None]:
                result.evaluations[training.out, beam] = evaluate_run(
                    training.out, split=scoring.split, beam=beam, meteor=scoring.meteor, device=device
                )
    return result
