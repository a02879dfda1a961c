"""``caption_files``: captions new files by repeating a run's own extraction."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.binding import spec_of
from reelcache.extract.extraction import Extraction
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item
from reelcache.extract.registry import Spec, kinds
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.progress import Progress, silent
from reelcache.runs.code import require_trusted
from reelcache.runs.folder import FEATURE_WEIGHTS
from reelcache.train.data.corpus import usable_ids
from reelcache.train.predict import choose_beam, predict
from reelcache.train.trained import TrainedRun


@dataclass(frozen=True)
class Captioned:
    """Each file, as it was given, is in one of the two: with its caption, or with why it has none."""

    captions: dict[str, str]
    failures: dict[str, str]


def caption_files(
    run: str | os.PathLike[str],
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    beam: int | None = None,
    category: str | None = None,
    weights: Mapping[str, str | os.PathLike[str]] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    progress: Progress = silent,
) -> Captioned:
    """Extract from ``files`` exactly the features that ``run`` was trained on, and caption them.

    ``weights`` locates the weights of features that were extracted from a local file; they must be the same ones.
    ``category`` is needed by a run that reads category vectors. ``trust_code`` allows code that came with the run.
    """
    trained = TrainedRun.open(run, trust_code=trust_code)
    beam = choose_beam(trained, beam)
    files = [files] if isinstance(files, str | os.PathLike) else files
    paths = list(dict.fromkeys(os.fspath(file) for file in files))
    specs = _specs(trained, {name: os.fspath(path) for name, path in (weights or {}).items()})
    annotated = [name for name, made in trained.provenances.items() if not (made.reader or made.derived_from)]
    if annotated and category is None:
        raise UsageError(f"The run reads {', '.join(annotated)}. Give the files' category with --category NAME.")
    readers = {made.reader for made in trained.provenances.values() if made.reader}
    items = [Item(id=str(number), clip=Clip(path), label=Path(path).name) for number, path in enumerate(paths)]
    failures: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        with create_store(folder).writer() as writer:
            for item in items:
                writer.annotate(item.id, Annotation(category=category))
        # A pass for each video reader that the features were made with; derived ones wait for the last.
        for number, reader in enumerate(sorted(readers) or ["pyav"], start=1):
            allowed = (reader, None) if number >= len(readers) else (reader,)
            share = [spec for spec in specs if trained.provenances[spec.name].reader in allowed]
            extraction = Extraction(folder, share, PipelineOptions(device=device, reader=reader), progress=progress)
            for feature in extraction.features:
                if differences := trained.provenances[feature.name].differences(feature.provenance):
                    raise ReelcacheError(
                        f"{feature.name!r} cannot be extracted as it was for the run: {'; '.join(differences)}. "
                        f"Give the same weights with --weights {feature.name}=PATH."
                    )
            extraction.run(extraction.plan(items, retry_failed=False), items, format=None, scheduler=None)
            failures |= extraction.summary.failures
        store = open_store(folder)
        ids = usable_ids(store, trained.features, [item.id for item in items if item.id not in failures])
        captions = predict(trained, store, ids, beam=beam, device=device) if ids else {}
    nothing = {"": f"it has nothing for {', '.join(trained.features)}"}
    return Captioned(
        captions={paths[int(item_id)]: caption for item_id, caption in captions.items()},
        failures={
            item.clip.path: "; ".join(dict.fromkeys(failures.get(item.id, nothing).values()))
            for item in items
            if item.id not in captions
        },
    )


def _specs(run: TrainedRun, weights: Mapping[str, str]) -> list[Spec]:
    for name in weights.keys() - run.provenances.keys():
        raise UsageError("--weights: " + unknown("feature", name, run.provenances))
    for made in run.provenances.values():
        if ":" in made.kind and made.kind.partition(":")[0] + ":" not in kinds():
            require_trusted(run, made.kind, trust_code=run.trust_code)
        if "weights" in made.settings:
            raise ReelcacheError(f"{run.folder} names a file of weights for {made.kind}, which no run of ours does.")
    for file in run.files:
        run.file(file)
    kept = {name: str(folder) for name in run.provenances if (folder := run.folder / FEATURE_WEIGHTS / name).is_dir()}
    return [spec_of(name, made, weights.get(name, kept.get(name))) for name, made in run.provenances.items()]
