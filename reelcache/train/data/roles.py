"""Decides which of a store's features a model reads, and as what."""

from collections.abc import Sequence

from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.store import Store
from reelcache.cache_schema.word_vectors import has_text_side
from reelcache.errors import ReelcacheError
from reelcache.models.registry import captioner_class
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings

_JOINT_FEATURE = "hf:google/siglip2-base-patch16-224,pool=joint"
_HOW_TO_GET = {
    "vectors": "Extract one, such as --feature timm:resnet50.a1_in1k,frames=6.",
    "maps": "Extract one, such as --feature resnet101.",
    "concepts": "Run `reelcache concepts`, then extract --feature concepts,weights=DIR; or use --set concepts=off.",
    "scene_graph": "Extract reltr or detr; or use --set frame_graph=false --set video_graph=false.",
}


def made_from_captions(store: Store, name: str) -> bool:
    """Whether it may hold the very words that a captioner is to predict. ``category`` reads only the category."""
    return any(made.from_annotations and made.kind != "category" for made in lineage_of(store, name).values())


def _default_features(store: Store) -> list[str]:
    return [name for name in store.features if not made_from_captions(store, name)]


def of_type(store: Store, type: str, named: Sequence[str]) -> list[str]:
    """The named features of that type or, when none is named, all that are not made from the captions."""
    found = [name for name in named if store[name].provenance.type == type]
    found = found or [name for name in _default_features(store) if store[name].provenance.type == type]
    if not found:
        passed = [name for name in store.features if store[name].provenance.type == type]
        but = f" but {', '.join(passed)}, which is made from the captions" if passed else ""
        raise ReelcacheError(f"{store.location} has no feature of type {type}{but}. {_HOW_TO_GET[type]}")
    return found


def the_one(found: Sequence[str], what: str) -> str:
    if len(found) > 1:
        raise ReelcacheError(f"{', '.join(found)} could each be {what}. Choose one with --feature.")
    return found[0]


def choose_inputs(store: Store, model: str, named: Sequence[str], settings: ModelSettings) -> list[ModelInput]:
    named, wanted = list(dict.fromkeys(named)), captioner_class(model).inputs_wanted(settings)
    types = {name: store[name].provenance.type for name in named}
    for name, type in types.items():
        if ("context" if type in ("vectors", "maps") else type) not in wanted:
            raise ReelcacheError(f"--model {model} cannot read {name!r}, which is of type {type}.")
    context = [name for name in named if types[name] in ("vectors", "maps")]
    if not context:
        present = {store[name].provenance.type for name in _default_features(store)}
        only_maps = "maps" in present and "vectors" not in present
        context = [the_one(of_type(store, "maps", ()), "the context")] if only_maps else of_type(store, "vectors", ())
        # A feature that every item lacks, such as the sound of silent videos, has not even a width.
        context = [name for name in context if store[name].fields] or context
    if wanted["context"] == "one":
        context = [the_one(context, f"the vector that {model} reads")]
    inputs = [_context(store[name], settings) for name in context]
    if settings.word_prior and not any(entry.joint for entry in inputs):
        raise ReelcacheError(f"word_prior=true needs a feature with a text side, such as {_JOINT_FEATURE}.")
    by_default = captioner_class(model).Settings.attention
    if settings.attention and not by_default and not any(entry.attention_width for entry in inputs):
        raise ReelcacheError("attention=true needs a feature with several frames, or one with output=maps.")
    roles = [role for role, how in wanted.items() if how != "unused" and (how != "if named" or role in types.values())]
    if "concepts" in roles:
        feature = store[the_one(of_type(store, "concepts", named), "the concepts")]
        classes = len(feature.provenance.labels["classes"])
        inputs.append(
            ModelInput(name=feature.name, role="concepts", width=_row_shape(feature, "values")[0], labels=classes)
        )
    if "scene_graph" in roles:
        feature = store[the_one(of_type(store, "scene_graph", named), "the scene graphs")]
        labels = feature.provenance.labels
        inputs.append(
            ModelInput(name=feature.name, role="scene_graph", labels=len(labels["objects"] + labels["predicates"]))
        )
    return inputs


def sentence_feature(store: Store, names: Sequence[str]) -> str:
    """The feature whose text side reads the sentences: the first of ``names`` that has one."""
    for name in names:
        if has_text_side(store[name].provenance):
            return name
    raise ReelcacheError(f"--sentences needs a feature with a text side, such as {_JOINT_FEATURE}.")


def require_imaginable(store: Store, inputs: Sequence[ModelInput], *, alone: bool) -> None:
    """Only a vector can be made up for a sentence. If sentences are ``alone``, nothing else is ever learnt."""
    for entry in inputs:
        if alone and entry.attention_width:
            raise ReelcacheError("A sentence has no frames to attend to. Use --set attention=false.")
        if entry.role != "context" or (entry.attention_width and store[entry.name].provenance.type == "maps"):
            raise ReelcacheError(
                f"A sentence has no {store[entry.name].provenance.type}, so --sentences cannot go with {entry.name!r}. "
                "Train an lstm on vector features."
            )


def _row_shape(feature: Feature, field: str) -> tuple[int, ...]:
    if field not in feature.fields:
        raise ReelcacheError(
            f"No item has {field} for {feature.name!r}. `reelcache info` shows what failed or is absent."
        )
    return tuple(feature.fields[field][1])


def _context(feature: Feature, settings: ModelSettings) -> ModelInput:
    shape = _row_shape(feature, "values")
    maps = feature.provenance.type == "maps"
    if len(shape) != (3 if maps else 1):
        raise ReelcacheError(f"{feature.name!r} has rows of shape {shape}, which are neither vectors nor maps.")
    attend = settings.attention and (
        maps or any(len(item["values"]) > 1 for _, item in feature.read_many(feature.ids, ["values"]))
    )
    width = _row_shape(feature, "pooled")[0] if "pooled" in feature.fields else shape[0]
    joint = settings.word_prior and has_text_side(feature.provenance)
    attention_width = shape[0] if attend else 0
    return ModelInput(name=feature.name, role="context", width=width, attention_width=attention_width, joint=joint)
