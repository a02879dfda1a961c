"""``run_recipe``: carries out the steps of a TOML file, from extraction to a table of scores."""

import contextlib
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_json
from reelcache.cache_schema.annotate import annotate
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError
from reelcache.eval.inputs import canonical_split
from reelcache.eval.reports import METRIC_LABELS
from reelcache.extract.extraction import ExtractionSummary, extract_features
from reelcache.extract.inputs import Annotations, Stored
from reelcache.extract.kinds.category import Category
from reelcache.extract.kinds.hf.text import HfText
from reelcache.extract.registry import Spec
from reelcache.models.registry import captioner_class
from reelcache.progress import Progress, silent
from reelcache.runs.folder import DESCRIPTION, WEIGHTS, Run
from reelcache.runs.results import split_digest
from reelcache.runs.settings import resolve
from reelcache.seals import digest, sealed, unsealed
from reelcache.train.concepts.stages import train_concepts
from reelcache.train.evaluate import evaluate_run
from reelcache.workflows.recipe_advice import in_words_of
from reelcache.workflows.recipe_file import Steps, Variant, folder_name, read_recipe
from reelcache.workflows.recipe_inputs import require_inputs
from reelcache.workflows.training import train_captioner

logger = logging.getLogger(__name__)

_SCORED = "scored.json"


@dataclass
class RecipeRow:
    """One variant at one beam, with its whole ``search`` in words.

    ``scores`` has a fraction for each seed, and is empty for a split without references.
    """

    variant: str
    beam: int
    search: str
    items: int
    split_items: int
    scores: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class RecipeResult:
    extractions: list[ExtractionSummary] = field(default_factory=list)
    runs: list[Path] = field(default_factory=list)
    rows: list[RecipeRow] = field(default_factory=list)


def run_recipe(
    path: str | os.PathLike[str], *, device: str = "auto", retry_failed: bool = False, progress: Progress = silent
) -> RecipeResult:
    """Run a recipe's steps in order. Its paths are relative to the working directory. Finished work is not redone.

    ``retry_failed`` extracts the items again that failed before.
    """
    with in_words_of("extract"):
        steps = read_recipe(path)
    require_inputs(path, steps)
    common: dict[str, Any] = {"device": device, "progress": progress}
    result = RecipeResult(_fill_store(steps, common, retry_failed))
    for name, variant in steps.variants.items():
        rows: dict[int, RecipeRow] = {}
        for seed in steps.seeds:
            run = _run_folder(steps, name, seed)
            logger.info("Variant %s, seed %d, in %s", name, seed, run)
            _require_unchanged(steps, variant, run)
            with in_words_of("train"):
                train_captioner(
                    steps.store,
                    run,
                    model=variant.model,
                    features=variant.features,
                    init=None if variant.init is None else _run_folder(steps, variant.init, seed),
                    sentences=variant.sentences,
                    settings=variant.settings | {"seed": seed},
                    weights={spec.name: spec.options["weights"] for spec in _specs(steps) if "weights" in spec.options},
                    **common,
                )
            result.runs.append(run)
            trained = Run.read(run)
            for beam, scored in _scores(steps, trained, device).items():
                search = trained.search_with(None, beam if steps.evaluate.beams else None).describe()
                row = rows.setdefault(beam, RecipeRow(name, beam, search, scored["items"], scored["split_items"]))
                for metric in METRIC_LABELS:
                    if metric in scored:
                        row.scores.setdefault(metric, []).append(scored[metric])
        result.rows += rows.values()
    return result


def _run_folder(steps: Steps, variant: str, seed: int) -> Path:
    return Path(steps.out, f"{folder_name(variant)}-seed{seed}")


def _fill_store(steps: Steps, common: dict[str, Any], retry_failed: bool) -> list[ExtractionSummary]:
    done: list[ExtractionSummary] = []

    def extract(sources: list[str], features: list[str], **options: Any) -> None:
        if features:
            with in_words_of("extract"):
                done.append(extract_features(sources, steps.store, features, **options, **common))

    # Some features are computed from the annotations, while a seeded split needs the extracted items.
    specs = _specs(steps)
    later = _from_annotations(specs)
    if (media := steps.extract) is not None:
        first = [str(spec) for spec in specs if spec.name not in later]
        options = {key: getattr(media, key) for key in ("format", "reader", "accept_partial", "bfloat16", "overwrite")}
        extract(media.sources, first, retry_failed=retry_failed, **options)
    if (labels := steps.annotate) is not None:
        with in_words_of("annotate"):
            summary = annotate(steps.store, **vars(labels))
        counts = ", ".join(f"{split} {count}" for split, count in summary.splits_with_features.items())
        logger.info("Items with captions and features: %s%s", counts, " (a seeded split)" if summary.seeded else "")
        for warning in summary.warnings:
            logger.warning("%s", warning)
    if media is not None:
        extract([], [str(spec) for spec in specs if spec.name in later], format=media.format, bfloat16=media.bfloat16)
    if steps.concepts is not None:
        localizer = Path(steps.out, "concepts")
        with in_words_of("concepts"):
            train_concepts(steps.store, localizer, **vars(steps.concepts), **common)
        extract([], ["concepts"], weights={"concepts": localizer})
    return done


def _specs(steps: Steps) -> list[Spec]:
    return steps.extract.specs if steps.extract else []


def _from_annotations(specs: Sequence[Spec]) -> set[str]:
    """The names of the features that read the annotations, or read a feature that does."""
    inputs = {}
    for spec in specs:
        extractor = spec.extractor()
        # The other built-in kinds read media, and may need their weights to say how.
        if isinstance(extractor, Category | HfText) or not type(extractor).__module__.startswith("reelcache."):
            with contextlib.suppress(ValueError):  # The extraction explains it.
                inputs[spec.name] = extractor.input()
    found = {name for name, wanted in inputs.items() if isinstance(wanted, Annotations)}
    while more := {name for name, one in inputs.items() if isinstance(one, Stored) and one.feature in found} - found:
        found |= more
    return found


def _extracted_names(steps: Steps) -> list[str]:
    names = [spec.name for spec in _specs(steps)]
    return names if steps.concepts is None else [*names, "concepts"]


def _read_scored(folder: Path) -> dict[str, Any]:
    """What the last ``run`` noted in a run's folder. It is only a cache, so a damaged file counts as none."""
    try:
        return unsealed(json.loads((folder / _SCORED).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _require_unchanged(steps: Steps, variant: Variant, folder: Path) -> None:
    """Refuse a run that ``train`` would go on with, but that the recipe as it is now would not have given."""
    if not (folder / WEIGHTS).exists() or not (folder / DESCRIPTION).exists():
        return
    run = Run.read(folder)
    fit = resolve(captioner_class(variant.model), variant.settings, suited=run.suited).fit
    before = run.saved_settings
    changed = {
        # A cosine schedule is spread over all the epochs, so more of them change the early ones too.
        "epochs": fit.epochs != before["epochs"] if fit.schedule == "cosine" else fit.epochs < len(run.history),
        "patience": fit.patience < before["patience"],
        "bfloat16": fit.bfloat16 != before["bfloat16"],
    }
    differences = [f"{key} was {before[key]}, now {getattr(fit, key)}" for key in changed if changed[key]]
    # A variant that names no features reads all of the store's, and those outlast their line in the recipe.
    dropped = set(_read_scored(folder).get("extracted", ())) - {*_extracted_names(steps), *variant.features}
    differences += [
        f"it reads {name}, which the recipe no longer extracts (`reelcache remove` takes it out of the store)"
        for name in run.features
        if name in dropped and steps.extract is not None and variant.init is None
    ]
    if differences:
        raise ReelcacheError(
            f"{folder} holds another run: {'; '.join(differences)}. Rename the variant, or delete its folders."
        )


@in_words_of("evaluate")
def _scores(steps: Steps, run: Run, device: str) -> dict[int, dict[str, Any]]:
    """Each beam's scores, kept in the run until its weights, its search, the store's content or the request changes."""
    wanted, kept = steps.evaluate, _read_scored(run.folder)
    data = split_digest(open_store(steps.store), run, canonical_split(wanted.split))
    inputs = digest([asdict(wanted), asdict(run.search), run.weights.digest, data])
    if kept.get("inputs") != inputs:
        kept = {"inputs": inputs, "extracted": _extracted_names(steps), "beams": {}}
        for number, beam in enumerate(wanted.beams or [None]):
            # The first beam's files lie in the run itself, where `report` and `compare` look.
            out = run.folder / f"beam{beam}" if number else run.folder
            asked: dict[str, Any] = {"store": steps.store, "split": wanted.split, "meteor": wanted.meteor}
            found = evaluate_run(
                run.folder, beam=beam, out=out, device=device, include_seen=wanted.include_seen, **asked
            )
            counts = {"items": len(found.captions), "split_items": found.split_items, "warnings": []}
            kept["beams"][str(found.search.beam)] = found.scores.to_json() if found.scores else counts
        replace_json(run.folder / _SCORED, sealed(kept))
    for warning in dict.fromkeys(warning for scored in kept["beams"].values() for warning in scored["warnings"]):
        logger.warning("%s", warning)
    return {int(beam): scored for beam, scored in kept["beams"].items()}
