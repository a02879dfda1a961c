"""Works out how to extract from a new file the very features that a run was trained on."""

import os
from collections.abc import Iterable, Mapping

from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.binding import BoundExtractor, spec_of
from reelcache.extract.registry import Spec, kinds
from reelcache.runs.code import require_trusted
from reelcache.runs.folder import FEATURE_WEIGHTS
from reelcache.train.trained import TrainedRun

Weights = Mapping[str, str | os.PathLike[str]]


def specs_by_reader(run: TrainedRun, weights: Weights | None, category: str | None) -> dict[str, list[Spec]]:
    """The features for each video reader that the run's were made with. Derived ones go with the last."""
    for name, made in run.provenances.items():
        if made.from_annotations and made.kind.startswith("text:"):
            raise ReelcacheError(
                f"The run reads {name!r}, which is made from an item's own captions, and a new file has none. "
                "Train a run without that feature."
            )
    specs = _specs(run, {name: os.fspath(path) for name, path in (weights or {}).items()})
    annotated = [name for name, made in run.provenances.items() if not (made.reader or made.derived_from)]
    if annotated and category is None:
        raise UsageError(f"The run reads {', '.join(annotated)}. Give the files' category with --category NAME.")
    readers = sorted({made.reader for made in run.provenances.values() if made.reader}) or ["pyav"]
    return {
        reader: [spec for spec in specs if (run.provenances[spec.name].reader or readers[-1]) == reader]
        for reader in readers
    }


def require_as_trained(run: TrainedRun, features: Iterable[BoundExtractor]) -> None:
    for feature in features:
        if differences := run.provenances[feature.name].differences(feature.provenance):
            raise ReelcacheError(
                f"{feature.name!r} cannot be extracted as it was for the run: {'; '.join(differences)}. "
                f"Give the same weights with --weights {feature.name}=PATH."
            )


def _specs(run: TrainedRun, weights: Mapping[str, str]) -> list[Spec]:
    if strangers := weights.keys() - run.provenances.keys():
        raise UsageError("--weights: " + unknown("feature", min(strangers), run.provenances))
    for made in run.provenances.values():
        if ":" in made.kind and made.kind.partition(":")[0] + ":" not in kinds():
            require_trusted(run, made.kind, trust_code=run.trust_code)
        if "weights" in made.settings:
            raise ReelcacheError(f"{run.folder} names a file of weights for {made.kind}, which no run of ours does.")
    for file in run.files:
        run.file(file)
    kept = {name: str(folder) for name in run.provenances if (folder := run.folder / FEATURE_WEIGHTS / name).is_dir()}
    return [spec_of(name, made, weights.get(name, kept.get(name))) for name, made in run.provenances.items()]
