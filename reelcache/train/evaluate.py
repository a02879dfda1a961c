"""``evaluate_run``: captions a split with a trained run, and scores the result."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelcache.atomic import alone_in
from reelcache.cache_schema.examples import Example, coarseness_warnings, examples_of
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError, unknown
from reelcache.eval.inputs import canonical_split
from reelcache.eval.reports import ScoreReport
from reelcache.eval.scoring import score_captions
from reelcache.outputs import checked_path
from reelcache.runs.learnt import item_prints, overlap_warnings
from reelcache.runs.results import EVERYTHING, Results, ResultsOrigin, split_digest, split_members
from reelcache.runs.settings import SearchSettings, resolve_search
from reelcache.train.continuing import learnt_by
from reelcache.train.data.corpus import usable_ids
from reelcache.train.data.roles import made_from_captions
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
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    trust_code: bool = False,
    overwrite: bool = False,
) -> Evaluation:
    """Caption the items of ``split`` (``all`` is every item) in ``store``, by default the one the run was trained on.

    Each span of a video with timed captions is captioned and scored by itself, under the id ``VIDEO@START-END``.
    ``predictions-SPLIT.json`` and, where there are references, ``references-SPLIT.json`` and ``scores-SPLIT.json``
    are written to the folder ``out``, by default the run's own. Those of another store or search are never replaced:
    the new names then end in the store or the search. ``settings`` changes the run's ``beam``, ``length_penalty`` or
    ``candidates``, and ``beam`` is short for the first. ``trust_code`` allows code that came with the run.
    ``overwrite`` replaces files in ``out`` that are not the results of these very weights.
    """
    trained = TrainedRun.open(run, trust_code=trust_code)
    trained.require_code()
    search, split = resolve_search(trained.search, settings, beam), canonical_split(split)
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
    origin = _origin(trained, source, split, search, ids)
    try:
        folder = checked_path(run if out is None else out, [source.location])
    except ReelcacheError as error:
        raise type(error)(f"{error} Name a folder for the predictions with --out.") from None
    Results.place_for(trained, folder, origin).require_replaceable(origin, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    captions = {key.id: text for key, text in predict(trained, source, ids, search=search, device=device).items()}
    numbers = {item_id: note.source_id for item_id, note in annotations.items() if isinstance(note.source_id, int)}
    public = {example.id: numbers.get(example.id, example.id) for example in examples}
    parts: dict[str, Any] = {"predictions": [{"image_id": public[key], "caption": captions[key]} for key in captions]}
    references = {example.id: texts for example, texts in examples.items() if texts}
    scores = None
    if references.keys() & captions.keys():
        parts["references"] = {public[item_id]: texts for item_id, texts in references.items()}
        scores = score_captions(captions, references, meteor=meteor)
        warnings = [*origin.warnings, *scores.warnings]
        scores = dataclasses.replace(scores, split=split, split_items=len(examples), warnings=warnings)
        per_item = {"ids": scores.ids, "captions": scores.captions, "CIDEr": scores.per_item["CIDEr"].tolist()}
        if spans := {example.id: [example.item, *example.span] for example in ids if example.span}:
            per_item["spans"] = [spans.get(example) for example in scores.ids]
            videos = len({item for item, *_ in spans.values()})
            noun = "video" if videos == 1 else "videos"
            logger.info("Each of %d spans in %d %s counts as an item", len(spans), videos, noun)
        made = {
            "beam": search.beam,
            "search": dataclasses.asdict(search),
            "weights": origin.weights,
            "store": origin.store_name,
        }
        parts["scores"] = scores.to_json() | made | {"per_item": per_item}
    else:
        for warning in origin.warnings:
            logger.warning("%s", warning)
    with alone_in(folder, lock=".results.lock"):
        results = Results.place_for(trained, folder, origin)
        results.write(origin, parts)
    return Evaluation(captions, len(examples), scores, results.path("predictions"), search)


def _origin(
    run: TrainedRun, store: Store, split: str, search: SearchSettings, examples: Sequence[Example]
) -> ResultsOrigin:
    items = [example.item for example in examples]
    warnings = overlap_warnings(learnt_by(run, store), item_prints(store, run.features, items), split=split)
    if leaky := [name for name in run.features if made_from_captions(store, name)]:
        warnings.append(f"The run reads {', '.join(leaky)}, which is made from the annotations that it is scored on.")
    warnings += coarseness_warnings([store[name] for name in run.features], examples)
    data = split_digest(store, run, split)
    return ResultsOrigin(
        weights=run.weights.digest,
        split=split,
        search=search,
        stores=run.places_of(store),
        data=data,
        warnings=warnings,
    )
