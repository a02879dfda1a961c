"""``evaluate_run``: captions a split with a trained run, and scores the result."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from reelcache.atomic import replace_json
from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.records import Annotation
from reelcache.errors import ReelcacheError, unknown
from reelcache.eval.inputs import canonical_split
from reelcache.eval.reports import ScoreReport
from reelcache.eval.scoring import score_captions
from reelcache.train.data.corpus import usable_ids
from reelcache.train.predict import choose_beam, predict
from reelcache.train.trained import TrainedRun

EVERYTHING = "all"


@dataclass(frozen=True)
class Evaluation:
    """``scores`` is ``None`` for a split without references. ``predictions`` is the file of COCO results."""

    captions: dict[str, str]
    split_items: int
    scores: ScoreReport | None
    predictions: Path


def evaluate_run(
    run: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] | None = None,
    split: str = "test",
    beam: int | None = None,
    meteor: bool = True,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> Evaluation:
    """Caption the items of ``split`` (``all`` is every item) in ``store``, by default the one the run was trained on.

    ``predictions-SPLIT.json`` and, where there are references, ``references-SPLIT.json`` and ``scores-SPLIT.json``
    are written to the folder ``out``, by default the run's own. ``beam`` defaults to the run's setting.
    """
    trained = TrainedRun.read(run)
    beam, split = choose_beam(trained, beam), canonical_split(split)
    source = trained.open_store(store)
    annotations = item_annotations(source)
    splits = {entry.split for entry in annotations.values() if entry.split}
    if split in splits:
        members = [item_id for item_id, entry in annotations.items() if entry.split == split]
    elif split == EVERYTHING:
        members = sorted({*annotations, *source[trained.features[0]].ids})
    else:
        raise ReelcacheError(unknown("split", split, [*splits, EVERYTHING]))
    ids = usable_ids(source, trained.features, members)
    if not ids:
        raise ReelcacheError(
            f"None of the {len(members)} items of the {split} split has {', '.join(trained.features)}. "
            "Extract them, or choose another --split."
        )
    folder = Path(run if out is None else out)
    if not os.access(next(place for place in (folder, *folder.absolute().parents) if place.exists()), os.W_OK):
        raise ReelcacheError(f"The predictions cannot be written to {folder}. Name another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    captions = predict(trained, source, ids, beam=beam, device=device)
    notes = {item_id: annotations.get(item_id, Annotation()) for item_id in members}
    public = {
        item_id: note.source_id if isinstance(note.source_id, int) else item_id for item_id, note in notes.items()
    }
    paths = {
        what: folder / f"{what}-{split.replace('/', '_')}.json" for what in ("predictions", "references", "scores")
    }
    for path in paths.values():
        path.unlink(missing_ok=True)
    replace_json(paths["predictions"], [{"image_id": public[key], "caption": text} for key, text in captions.items()])
    references = {item_id: list(note.captions) for item_id, note in notes.items() if note.captions}
    scores = None
    if references.keys() & captions.keys():
        replace_json(paths["references"], {public[item_id]: texts for item_id, texts in references.items()})
        scores = score_captions(captions, references, meteor=meteor)
        scores = dataclasses.replace(scores, split=split, split_items=len(members))
        per_item = {"ids": scores.ids, "captions": scores.captions, "CIDEr": scores.per_item["CIDEr"].tolist()}
        replace_json(paths["scores"], scores.to_json() | {"beam": beam, "per_item": per_item})
    return Evaluation(captions, len(members), scores, paths["predictions"])
