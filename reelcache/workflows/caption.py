"""``caption_files``: captions new files by repeating a run's own extraction, or the items of a store."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.examples import Example, coarseness_warnings, whole_items
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.shots import stored_shots
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.extraction import Extraction
from reelcache.extract.media.copies import local_copies
from reelcache.extract.media.events import Clip
from reelcache.extract.planning.sources import Item, clip_at, find_items, is_collection, is_list, once_for_each_archive
from reelcache.extract.registry import Spec
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.privacy import shown_place
from reelcache.progress import Progress, silent
from reelcache.runs.settings import SearchSettings
from reelcache.train.data.corpus import usable_ids
from reelcache.train.predict import Predictor, ScoredCaption
from reelcache.train.trained import TrainedRun
from reelcache.urls import is_url
from reelcache.workflows.caption_described import describe_clips, describe_shots, describer_spec, names_a_model
from reelcache.workflows.caption_output import SUBTITLES, Captioned, Cue, check_output, write_captions
from reelcache.workflows.caption_stored import caption_items, store_among
from reelcache.workflows.pieces import (
    SHOT_SECONDS,
    SHOTS,
    check_every,
    for_each_piece,
    pieces_of,
    shot_spans,
    with_equal_neighbours_joined,
)
from reelcache.workflows.run_features import Weights, require_as_trained, specs_by_reader
from reelcache.workflows.top_captions import wide_enough

logger = logging.getLogger(__name__)


def caption_files(
    run: str | os.PathLike[str],
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    every: float | None = None,
    shots: bool = False,
    top: int | None = None,
    out: str | os.PathLike[str] | None = None,
    beam: int | None = None,
    settings: Mapping[str, Any] | None = None,
    category: str | None = None,
    weights: Weights | None = None,
    device: str = "auto",
    trust_code: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Captioned:
    """Caption ``files``, which may be folders, archives, lists and URLs, from the features that ``run`` learnt from.

    ``files`` may also be one store, whose items are captioned from the features that it holds. ``run`` may also
    be ``hf:MODEL``, a vision-language model, for which ``settings`` are the options of the feature ``describe``.

    ``every`` captions each piece of that many seconds, from one decode. ``shots`` captions each shot instead, and
    joins neighbours whose captions are equal. ``top`` gives up to that many captions of each, with their scores.
    ``out`` is a ``.vtt``, ``.srt``, ``.csv`` or ``.json`` file to write. ``weights`` locates
    the weights of features that were extracted from a local file; they must be the same ones. ``category`` is needed
    by a run that reads category vectors. ``trust_code`` allows code that came with the run. ``settings`` and ``beam``
    change the search, as in ``evaluate_run``. ``overwrite`` lets ``out`` replace a file that this function did not
    write, or that has captions of other files.
    """
    check_every(every)
    if shots and every is not None:
        raise UsageError("Give either --every or --shots.")
    in_pieces = shots or every is not None
    sources = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    as_subtitles = Path(out or "").suffix.lower() in SUBTITLES
    if top is not None and as_subtitles:
        raise UsageError("Subtitles have one caption at a time. Leave out --top, or write .csv or .json.")
    store = store_among(sources)
    if store is not None and (in_pieces or as_subtitles or category is not None):
        raise UsageError("--every, --shots, --category and subtitles are for files, not for a store. Name the videos.")
    clips = _named_clips(sources) if store is None else _stored_items(store)
    output = None
    if out is not None:
        inputs = [run, *(filter(os.path.isfile, sources) if store is None else sources)]
        output = check_output(Path(out), inputs, clips, overwrite=overwrite)
    timed = in_pieces or as_subtitles
    if names_a_model(run):
        if store is not None:
            raise UsageError("A store holds no videos for hf:MODEL to see. Add --feature said=describe to `extract`.")
        spec = describer_spec(run, settings, every, top=top, beam=beam, category=category, weights=weights or None)
        if shots:
            best, failures = describe_shots(spec, clips, device=device, progress=progress)
        else:
            best, failures = describe_clips(spec, clips, timed=timed, device=device, progress=progress)
        ranked: dict[Example, list[ScoredCaption]] = {}
    else:
        trained = TrainedRun.open(run, trust_code=trust_code)
        trained.require_code()
        count = 1 if top is None else top
        search = wide_enough(trained.search_with(settings, beam), count)
        common: dict[str, Any] = {"count": count, "device": device, "progress": progress}
        if store is not None:
            ranked, failures = caption_items(trained, store, list(clips), search, **common)
        else:
            specs = specs_by_reader(trained, weights, category)
            ranked, failures = _caption_clips(
                trained, specs, clips, search, every=every, shots=shots, timed=timed, category=category, **common
            )
        best = {example: captions[0].caption for example, captions in ranked.items()}
    if shots and top is None:
        best = with_equal_neighbours_joined(best)
    names = {example: example.id if in_pieces else example.item for example in best}
    result = Captioned(
        captions={names[example]: text for example, text in best.items()},
        failures=failures,
        cues=[Cue(example.item, *example.span, text) for example, text in best.items() if example.span],
        top={} if top is None else {names[example]: captions for example, captions in ranked.items()},
    )
    if output is not None and result.captions:
        write_captions(output, result, clips)
    return result


def _stored_items(store: Store) -> dict[str, Clip]:
    """Each item with a place in its store, by which an output tells whose captions it holds."""
    if not (ids := sorted(store.item_sources())):
        raise ReelcacheError(f"{store.location} has no items. Add them with `reelcache extract`.")
    return {item: Clip(f"{store.contents.root}#{item}") for item in ids}


def _named_clips(sources: Sequence[str]) -> dict[str, Clip]:
    """A lone file is not looked for here, so that a missing one fails by name while the others are captioned."""
    clips: dict[str, Clip] = {}
    for source in once_for_each_archive(sources):
        for name, clip in _clips_in(source).items():
            if clips.setdefault(name, clip) != clip:
                raise ReelcacheError(f"Two of the clips would both be called {name!r}. Give them other ids.")
    return clips


def _clips_in(source: str) -> dict[str, Clip]:
    """An entry of a list goes by its id, and any other file by the way to it from what was given."""
    if not is_collection(source):
        return {shown_place(source): clip_at(source)}
    items = find_items([source])
    if os.path.isdir(source):
        return {os.path.join(source, item.label): item.clip for item in items}
    if is_list(source):
        return {item.id: item.clip for item in items}
    is_whole = is_url(source) or os.path.isabs(source)
    return {item.clip.path if is_whole else os.path.relpath(item.clip.path): item.clip for item in items}


def _caption_clips(
    run: TrainedRun,
    specs: Mapping[str, list[Spec]],
    clips: Mapping[str, Clip],
    search: SearchSettings,
    *,
    count: int,
    every: float | None,
    shots: bool,
    timed: bool,
    category: str | None,
    device: str,
    progress: Progress,
) -> tuple[dict[Example, list[ScoredCaption]], dict[str, str]]:
    """The ``count`` best captions of each clip or piece, which has a span if ``timed``, and why others have none."""
    names = {str(number): name for number, name in enumerate(clips)}
    items = [Item(key, clips[name], os.path.basename(clips[name].path)) for key, name in names.items()]
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        with create_store(folder).writer() as writer:
            for item in items:
                writer.annotate(item.id, Annotation(category=category))
        failures = _extract(run, specs, items, folder, every, shots, device, progress)
        store = open_store(folder)
        ids = usable_ids(store, run.features, [key for key in names if key not in failures])
        examples = whole_items(ids)
        if timed:
            examples = _pieces(store, run.features, {key: clips[names[key]] for key in ids}, every, shots, failures)
        for warning in coarseness_warnings([store[name] for name in run.features], examples if every else ()):
            logger.warning("%s", warning)
        asked = examples if every or shots else whole_items(example.item for example in examples)
        found = Predictor(run, device=device).ranked(store, asked, search, count) if examples else {}
    ranked = {Example(names[one.item], one.span): found[key] for one, key in zip(examples, asked, strict=True)}
    done, nothing = {example.item for example in examples}, f"it has nothing for {', '.join(run.features)}"
    return ranked, {names[key]: failures.get(key, nothing) for key in names if key not in done}


def _extract(
    run: TrainedRun,
    specs: Mapping[str, list[Spec]],
    items: Sequence[Item],
    folder: str,
    every: float | None,
    shots: bool,
    device: str,
    progress: Progress,
) -> dict[str, str]:
    """Fill the store in ``folder``, in a pass for each video reader, and return why items failed."""
    failures: dict[str, dict[str, str]] = {}
    every = SHOT_SECONDS if shots else every
    for number, (reader, share) in enumerate(specs.items()):
        options = PipelineOptions(device=device, reader=reader)
        extraction = Extraction(folder, share, options, progress=progress)
        require_as_trained(run, extraction.features)
        wanted = [for_each_piece(spec, run.provenances, every) for spec in share] if every else share
        wanted = [*wanted, SHOTS] if shots and number == 0 else wanted
        if wanted != share:
            extraction = Extraction(folder, wanted, options, progress=progress)
        extraction.run(extraction.plan(items, retry_failed=False), items, format=None, scheduler=None)
        failures |= extraction.summary.failures
    return {key: "; ".join(dict.fromkeys(reasons.values())) for key, reasons in failures.items()}


def _pieces(
    store: Store,
    inputs: Sequence[str],
    clips: Mapping[str, Clip],
    every: float | None,
    shots: bool,
    failures: dict[str, str],
) -> list[Example]:
    """The pieces of each clip. One whose pieces would all look the same to the run's ``inputs`` fails."""
    timed = [store[name] for name in store if "times" in store[name].fields]
    pieces: list[Example] = []
    for key, clip in local_copies(clips):
        if isinstance(clip, str):
            failures[key] = clip
            continue
        times = {one.name: one.read(key, ["times"])["times"] for one in timed if key in one}
        last = max((_last_row_seconds(store[name], rows) for name, rows in times.items()), default=0.0)
        try:
            spans = (shots and shot_spans(stored_shots(store, key))) or pieces_of(clip, last, every)
        except ReelcacheError as error:
            failures[key] = str(error)
            continue
        if len(spans) > 1 and all(len(times.get(name, ())) <= 1 for name in inputs):
            failures[key] = (
                "the run's features have one row for all of it, so every piece would get the same caption. "
                f"Leave out {'--shots' if shots else '--every'}, or give its pieces in a .csv list with the columns "
                "id,path,start,end"
            )
        else:
            pieces += [Example(key, span) for span in spans]
    order = {key: number for number, key in enumerate(clips)}
    return sorted(pieces, key=lambda piece: order[piece.item])


def _last_row_seconds(feature: Feature, times: np.ndarray) -> float:
    """A centred row of sound counts from its start, since its centre may lie past the end."""
    seconds, wanted = float(times.max(initial=0)), feature.provenance.media_input or {}
    if wanted.get("type") == "Audio" and "align" not in wanted:
        return max(0.0, seconds - wanted["window_samples"] / wanted["sample_rate"] / 2)
    return seconds
