"""Makes captions of a feature's text, marked as written by its model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.tables import ANNOTATIONS, MODEL_COLUMN
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.entries import tidy
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError


def captions_from(store: Store, name: str) -> dict[str, Annotation]:
    """A caption for each row of the field ``text``. It is timed if the feature has ``end_times``."""
    feature = store[name]
    if feature.provenance.type != "text":
        raise ReelcacheError(f"{name!r} holds no text. Name a feature of the kind describe or transcript.")
    if "text" not in feature.fields or not len(feature):
        raise ReelcacheError(f"No item has any text in {name!r}. `reelcache info` says why.")
    feature.require_undamaged()
    made = feature.provenance.for_sharing()
    model = tidy(str(made.notes.get("weights_file") or made.settings.get("model") or made.kind))
    written = {}
    for item, fields in feature.read_many(feature.ids):
        texts = list(map(tidy, fields["text"].tolist()))
        rows = [row for row, text in enumerate(texts) if text]
        timed = rows if {"times", "end_times"} <= fields.keys() else []
        spans = tuple((float(fields["times"][row]), float(fields["end_times"][row])) for row in timed)
        if rows:
            written[item] = Annotation(tuple(texts[row] for row in rows), spans=spans, written_by=model)
    return written


def spared_items(
    fresh: Mapping[str, Annotation], stored: Mapping[str, Annotation], warnings: list[str]
) -> dict[str, Annotation]:
    """What is left of ``fresh`` for the items whose stored captions a model's may not replace: splits and labels."""
    taken = [item for item, new in fresh.items() if new.written_by and item in stored and _stay(stored[item], new)]
    if taken:
        warnings.append(
            f"{len(taken):,} items ({some(sorted(taken))}) keep the captions that they have from a file or from "
            "another model. --overwrite replaces them."
        )
    return {item: replace(fresh[item], captions=(), spans=(), origins=(), written_by=None) for item in taken}


def _stay(old: Annotation, new: Annotation) -> bool:
    """Whether the ``old`` captions stay, given ``new`` ones by a model."""
    if not old.captions:
        return False
    if not new.origins:  # They are a feature's, which replace no file's.
        return old.written_by != new.written_by or any(old.origins)
    is_same_file = bool(old.origins) and set(old.origins) <= set(new.origins)
    return old.written_by != new.written_by and not is_same_file


def has_model_captions(store: Store) -> bool:
    """False if it surely has none. No caption is read."""
    return any(segment.groups[ANNOTATIONS].get("by_model") for segment in store.contents.holders(ANNOTATIONS))


def model_captions(annotations: AnnotationColumns) -> dict[str, int]:
    """How many of the captions each model wrote."""
    models = annotations.column(MODEL_COLUMN)
    return {model: int(annotations.caption_counts[models == model].sum()) for model in sorted(set(models) - {""})}


def model_warnings(store: Store, items: Iterable[str]) -> list[str]:
    """For a score against the captions of ``items``."""
    return warnings_of_counts(model_captions(store.annotation_columns(items))) if has_model_captions(store) else []


def warnings_of_counts(counts: Mapping[str, int]) -> list[str]:
    """For a score against references of which each model wrote that many."""
    return [
        f"{count:,} of the references were written by a model, {model!r}. "
        "The scores measure agreement with it, and not with people."
        for model, count in sorted(counts.items())
    ]
