"""``caption_files``: captions new files by repeating a run's own extraction."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.examples import Example, coarseness_warnings, whole_items
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.binding import spec_of
from reelcache.extract.extraction import Extraction
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item, find_items, is_collection
from reelcache.extract.registry import Spec, kinds
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.progress import Progress, silent
from reelcache.runs.code import require_trusted
from reelcache.runs.folder import FEATURE_WEIGHTS
from reelcache.runs.settings import resolve_search
from reelcache.train.data.corpus import usable_ids
from reelcache.train.predict import predict
from reelcache.train.trained import TrainedRun
from reelcache.workflows.caption_output import SUBTITLES, Cue, check_output, write_captions
from reelcache.workflows.pieces import check_every, for_each_piece, pieces_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Captioned:
    """Each file is in ``captions`` or, with why it has none, in ``failures``.

    A file goes by its path as it was given, and an entry of a list by its id. With ``every``, ``captions`` has each
    piece as ``NAME@START-END``, and ``cues`` has the same with the name and the times apart.
    """

    captions: dict[str, str]
    failures: dict[str, str]
    cues: list[Cue] = field(default_factory=list)


def caption_files(
    run: str | os.PathLike[str],
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    every: float | None = None,
    out: str | os.PathLike[str] | None = None,
    beam: int | None = None,
    settings: Mapping[str, Any] | None = None,
    category: str | None = None,
    weights: Mapping[str, str | os.PathLike[str]] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Captioned:
    """Caption ``files``, which may be folders and lists, from the very features that ``run`` was trained on.

    ``every`` captions each piece of that many seconds, from one decode. ``out`` is a ``.vtt``, ``.srt``, ``.csv`` or
    ``.json`` file to write. ``weights`` locates the weights of features that were extracted from a local file; they
    must be the same ones. ``category`` is needed by a run that reads category vectors. ``trust_code`` allows code that
    came with the run. ``settings`` and ``beam`` change the search, as in ``evaluate_run``. ``overwrite`` lets
    ``out`` replace a file that this function did not write, or that has captions of other files.
    """
    check_every(every)
    sources = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    clips = _named_clips(sources)
    output = (
        None
        if out is None
        else check_output(Path(out), [run, *filter(os.path.isfile, sources)], clips, overwrite=overwrite)
    )
    timed = every is not None or Path(out or "").suffix.lower() in SUBTITLES
    trained = TrainedRun.open(run, trust_code=trust_code)
    trained.require_code()
    search = resolve_search(trained.search, settings, beam)
    for name, made in trained.provenances.items():
        if made.from_annotations and made.kind.startswith("text:"):
            raise ReelcacheError(
                f"The run reads {name!r}, which is made from an item's own captions, and a new file has none. "
                "Train a run without that feature."
            )
    specs = _specs(trained, {name: os.fspath(path) for name, path in (weights or {}).items()})
    annotated = [name for name, made in trained.provenances.items() if not (made.reader or made.derived_from)]
    if annotated and category is None:
        raise UsageError(f"The run reads {', '.join(annotated)}. Give the files' category with --category NAME.")
    names = {str(number): name for number, name in enumerate(clips)}
    items = [Item(key, clips[name], os.path.basename(clips[name].path)) for key, name in names.items()]
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        with create_store(folder).writer() as writer:
            for item in items:
                writer.annotate(item.id, Annotation(category=category))
        failures = _extract(trained, specs, items, folder, every, device, progress)
        store = open_store(folder)
        ids = usable_ids(store, trained.features, [key for key in names if key not in failures])
        examples = whole_items(ids)
        if timed:
            examples = _pieces(store, trained.features, {key: clips[names[key]] for key in ids}, every, failures)
        for warning in coarseness_warnings([store[name] for name in trained.features], examples if every else ()):
            logger.warning("%s", warning)
        asked = examples if every else whole_items(example.item for example in examples)
        found = predict(trained, store, asked, search=search, device=device) if examples else {}
    texts = {example: found[key] for example, key in zip(examples, asked, strict=True)}
    cues = [Cue(names[key.item], *key.span, text) for key, text in texts.items() if key.span]
    if every:
        captions = {Example(cue.id, (cue.start, cue.end)).id: cue.caption for cue in cues}
    else:
        captions = {names[key.item]: text for key, text in found.items()}
    if output is not None and captions:
        write_captions(output, captions, cues, clips)
    done, nothing = {example.item for example in examples}, f"it has nothing for {', '.join(trained.features)}"
    return Captioned(captions, {names[key]: failures.get(key, nothing) for key in names if key not in done}, cues)


def _named_clips(sources: Sequence[str]) -> dict[str, Clip]:
    """A lone file is not looked for here, so that a missing one fails by name while the others are captioned."""
    clips: dict[str, Clip] = {}
    for source in sources:
        if os.path.isdir(source):
            found = {os.path.join(source, item.label): item.clip for item in find_items([source])}
        elif is_collection(source):
            found = {item.id: item.clip for item in find_items([source])}
        else:
            found = {source: Clip(os.path.abspath(source))}
        for name, clip in found.items():
            if clips.setdefault(name, clip) != clip:
                raise ReelcacheError(f"Two of the clips would both be called {name!r}. Give them other ids.")
    return clips


def _extract(
    run: TrainedRun,
    specs: Sequence[Spec],
    items: Sequence[Item],
    folder: str,
    every: float | None,
    device: str,
    progress: Progress,
) -> dict[str, str]:
    """Fill the store in ``folder``, and return why items failed."""
    readers = {made.reader for made in run.provenances.values() if made.reader}
    failures: dict[str, dict[str, str]] = {}
    # A pass for each video reader that the features were made with; derived ones wait for the last.
    for number, reader in enumerate(sorted(readers) or ["pyav"], start=1):
        allowed = (reader, None) if number >= len(readers) else (reader,)
        share = [spec for spec in specs if run.provenances[spec.name].reader in allowed]
        options = PipelineOptions(device=device, reader=reader)
        extraction = Extraction(folder, share, options, progress=progress)
        for feature in extraction.features:
            if differences := run.provenances[feature.name].differences(feature.provenance):
                raise ReelcacheError(
                    f"{feature.name!r} cannot be extracted as it was for the run: {'; '.join(differences)}. "
                    f"Give the same weights with --weights {feature.name}=PATH."
                )
        if every and (denser := [for_each_piece(spec, run.provenances, every) for spec in share]) != share:
            extraction = Extraction(folder, denser, options, progress=progress)
        extraction.run(extraction.plan(items, retry_failed=False), items, format=None, scheduler=None)
        failures |= extraction.summary.failures
    return {key: "; ".join(dict.fromkeys(reasons.values())) for key, reasons in failures.items()}


def _pieces(
    store: Store, inputs: Sequence[str], clips: Mapping[str, Clip], every: float | None, failures: dict[str, str]
) -> list[Example]:
    """The pieces of each clip. One whose pieces would all look the same to the run's ``inputs`` fails."""
    timed = [store[name] for name in store if "times" in store[name].fields]
    pieces: list[Example] = []
    for key, clip in clips.items():
        times = {one.name: one.read(key, ["times"])["times"] for one in timed if key in one}
        last = max((_last_row_seconds(store[name], rows) for name, rows in times.items()), default=0.0)
        try:
            spans = pieces_of(clip, last, every)
        except ReelcacheError as error:
            failures[key] = str(error)
            continue
        if len(spans) > 1 and all(len(times.get(name, ())) <= 1 for name in inputs):
            failures[key] = (
                "the run's features have one row for all of it, so every piece would get the same caption. "
                "Leave out --every, or give its pieces in a .csv list with the columns id,path,start,end"
            )
        else:
            pieces += [Example(key, span) for span in spans]
    return pieces


def _last_row_seconds(feature: Feature, times: np.ndarray) -> float:
    """A centred row of sound counts from its start, since its centre may lie past the end."""
    seconds, wanted = float(times.max(initial=0)), feature.provenance.media_input or {}
    if wanted.get("type") == "Audio" and "align" not in wanted:
        return max(0.0, seconds - wanted["window_samples"] / wanted["sample_rate"] / 2)
    return seconds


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
