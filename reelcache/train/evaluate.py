"""``evaluate_run``: captions a split with a trained run, and scores the result."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelcache.atomic import alone_in
from reelcache.cache_schema.examples import Example, coarseness_warnings, examples_of
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError, unknown
from reelcache.eval.inputs import canonical_split, load_references
from reelcache.eval.reports import ScoreReport
from reelcache.eval.scoring import score_captions
from reelcache.outputs import checked_path
from reelcache.runs.learnt import Overlap
from reelcache.runs.places import remember_location
from reelcache.runs.results import EVERYTHING, Results, ResultsOrigin, split_digest, split_members
from reelcache.runs.settings import SearchSettings
from reelcache.train.data.corpus import usable_ids
from reelcache.train.data.roles import made_from_captions
from reelcache.train.held_out import seen_by
from reelcache.train.predict import predict
from reelcache.train.trained import TrainedRun

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """``scores`` is ``None`` for a split without references. ``predictions`` is the file of COCO results.

    ``search`` has the ``beam``, ``length_penalty`` and ``candidates`` that found the captions.
    """

    captions: dict[str, str]
    split_items: int
    scores: ScoreReport | None
    predictions: Path
    search: SearchSettings


def evaluate_run(
    run: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = None,
    split: str = "test",
    beam: int | None = None,
    settings: Mapping[str, Any] | None = None,
    meteor: bool = True,
    include_seen: bool = False,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    overwrite: bool = False,
) -> Evaluation:
    """Caption the items of ``split`` (``all`` is every item) in ``store``, by default the one the run was trained on.

    Each span of a video with timed captions is captioned and scored by itself, under the id ``VIDEO@START-END``.
    Items that the run has seen are left out, unless the split is ``train`` or ``all``, or with ``include_seen``.

    ``predictions-SPLIT.json`` and, where there are references, ``scores-SPLIT.json`` are written to the folder ``out``,
    by default the run's own. A folder outside the run also gets ``references-SPLIT.json``. The results of another
    store or search are never replaced: the new names then end in the store or the search. ``overwrite`` replaces files
    in ``out`` that are not the results of these very weights.

    ``settings`` changes the run's ``beam``, ``length_penalty`` or ``candidates``, and ``beam`` is short for the first.
    ``trust_code`` allows code that the run names, and that you have not trained with.
    """
    trained = TrainedRun.open(run, trust_code=trust_code)
    trained.require_code()
    search, split = trained.search_with(settings, beam), canonical_split(split)
    source = trained.open_store(store)
    annotations = source.annotations()
    splits = {entry.split for entry in annotations.values() if entry.split}
    if split not in (*splits, EVERYTHING):
        raise ReelcacheError(unknown("split", split, [*splits, EVERYTHING]))
    members = split_members(source, trained, split)
    examples, usable = examples_of(annotations, members), set(usable_ids(source, trained.features, members))
    ids = [example for example in examples if example.item in usable]
    if not ids:
        raise ReelcacheError(
            f"None of the {len(members)} items of the {split} split has {', '.join(trained.features)}. "
            "Extract them, or choose another --split."
        )
    references = {example.id: texts for example, texts in examples.items() if texts}
    # To name the training split, or every item, is to ask for what the run has seen. So is to want no score.
    as_asked = include_seen or split in ("train", EVERYTHING) or not any(one.id in references for one in ids)
    seen = seen_by(trained, source, [example.item for example in ids], split)
    warnings = [*seen.findings, "So this is not a held-out score."] if seen.findings else []
    if seen.findings and not as_asked:
        ids = _unseen(ids, seen, references)
        references = {one.id: references[one.id] for one in examples if one.item not in seen.seen and examples[one]}
        warnings = [*seen.findings, "Those are left out of the captions and the scores."]
    origin = _origin(trained, source, split, search, ids, [" ".join(warnings)] if warnings else [])
    try:
        folder = checked_path(run if out is None else out, [source.location])
    except ReelcacheError as error:
        raise type(error)(f"{error} Name a folder for the predictions with --out.") from None
    Results.place_for(trained, folder, origin, source).require_replaceable(origin, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    captions = {key.id: text for key, text in predict(trained, source, ids, search=search, device=device).items()}
    numbers = {item_id: note.source_id for item_id, note in annotations.items() if isinstance(note.source_id, int)}
    public = {example.id: numbers.get(example.id, example.id) for example in examples}
    parts: dict[str, Any] = {"predictions": [{"image_id": public[key], "caption": captions[key]} for key in captions]}
    scores = None
    if references.keys() & captions.keys():
        known = dataclasses.replace(load_references(references), store=source)
        scores = score_captions(captions, known, meteor=meteor)
        warnings = [*origin.warnings, *scores.warnings]
        scores = dataclasses.replace(scores, split=split, split_items=len(examples), warnings=warnings)
        parts["scores"] = _saved_scores(scores, origin, ids)
    else:
        for warning in origin.warnings:
            logger.warning("%s", warning)
    with alone_in(folder, lock=".results.lock"):
        results = Results.place_for(trained, folder, origin, source)
        if scores is not None and not results.are_in_run:  # A run is given away, and the references are not its own.
            parts["references"] = {public[item_id]: texts for item_id, texts in references.items()}
        results.write(origin, parts)
    remember_location(source.location)
    return Evaluation(captions, len(examples), scores, results.path("predictions"), search)


def _unseen(examples: Sequence[Example], seen: Overlap, references: Collection[str]) -> list[Example]:
    unseen = [example for example in examples if example.item not in seen.seen]
    if not seen.complete or not any(example.id in references for example in unseen):
        raise ReelcacheError(
            f"No item is known to be held out. {' '.join(seen.findings)} "
            "Train a run that has not seen these videos, or score them all the same with --include-seen."
        )
    return unseen


def _saved_scores(scores: ScoreReport, origin: ResultsOrigin, examples: Sequence[Example]) -> dict[str, Any]:
    per_item = {"ids": scores.ids, "captions": scores.captions, "CIDEr": scores.per_item["CIDEr"].tolist()}
    if spans := {example.id: [example.item, *example.span] for example in examples if example.span}:
        per_item["spans"] = [spans.get(example) for example in scores.ids]
        videos = len({item for item, *_ in spans.values()})
        logger.info(
            "Each of %d spans in %d %s counts as an item", len(spans), videos, "video" if videos == 1 else "videos"
        )
    made = {"beam": origin.search.beam, "search": dataclasses.asdict(origin.search), "weights": origin.weights}
    return scores.to_json() | made | {"per_item": per_item}


def _origin(
    run: TrainedRun, store: Store, split: str, search: SearchSettings, examples: Sequence[Example], warnings: list[str]
) -> ResultsOrigin:
    if leaky := [name for name in run.features if made_from_captions(store, name)]:
        warnings.append(f"The run reads {', '.join(leaky)}, which is made from the annotations that it is scored on.")
    warnings += coarseness_warnings([store[name] for name in run.features], examples)
    return ResultsOrigin(
        weights=run.weights.digest,
        split=split,
        search=search,
        stores=run.places_of(store),
        data=split_digest(store, run, split),
        warnings=warnings,
    )
