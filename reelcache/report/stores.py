"""What the page says about a store: its description, and a few items with their overlays."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

from reelcache.cache_schema.examples import Example, examples_of
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.maintenance.describe import describe_store
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.cache_schema.store import Store
from reelcache.report.footage import Footage, Picture, Shots, source_of
from reelcache.report.overlays import Strip, graph_strip, mask_strip, plain_strip
from reelcache.report.timelines import Line, VideoTimeline, timeline

SAMPLES, MAX_OVERLAYS, MAX_LISTED = 6, 4, 20
_OVERLAID = ("scene_graph", "concepts", "masks")
_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}


@dataclass(frozen=True)
class Sample:
    """``strips`` go by feature name, which is empty for the bare frames of an item that has no overlay.

    ``captions`` are those of the whole item, and the timed ones are on its ``timeline``.
    """

    id: str
    annotation: Annotation
    captions: list[str]
    timeline: VideoTimeline | None
    strips: dict[str, Strip]


@dataclass(frozen=True)
class StoreSection:
    """``found`` is ``describe_store``'s result."""

    name: str
    found: dict[str, Any]
    splits: dict[str, int]
    samples: list[Sample]
    left_out: list[str]


def store_section(store: Store, name: str, footage: Footage) -> StoreSection:
    found = describe_store(store.location)
    splits = sorted(found["annotations"]["splits"].items(), key=lambda pair: (_SPLIT_ORDER.get(pair[0], 3), pair[0]))
    stored = [store[key] for key in store]
    overlaid = [feature for kind in _OVERLAID for feature in stored if feature.provenance.type == kind]
    shown, annotations = overlaid[:MAX_OVERLAYS], store.annotations()
    samples = []
    for item_id in _choose(store, stored, shown, footage):
        strips = {feature.name: _strip(store, feature, item_id, footage) for feature in shown if item_id in feature}
        captions = examples_of(annotations, [item_id])
        timed = timeline((key.span, list(map(Line, texts))) for key, texts in captions.items() if key.span)
        if not any(strip.tiles for strip in strips.values()):
            middles = [(event.start + event.end) / 2 for event in timed.events] if timed else None
            shots = footage.shots(item_id, source_of(store, item_id, store.features), middles)
            strips[""] = plain_strip(Shots([picture for picture in shots.pictures if picture.uri], shots.note))
        samples.append(
            Sample(item_id, annotations.get(item_id, Annotation()), captions.get(Example(item_id), []), timed, strips)
        )
    left_out = [feature.name for feature in overlaid[MAX_OVERLAYS:]]
    return StoreSection(name, found, dict(splits[:MAX_LISTED]), samples, left_out)


def _choose(store: Store, stored: list[Feature], shown: list[Feature], footage: Footage) -> list[str]:
    """A seeded sample that prefers the items with the most overlays, and of those the ones whose video is at hand."""
    ids = sorted({item_id for feature in stored for item_id in feature.ids})
    random.Random(0).shuffle(ids)
    overlays = Counter(item_id for feature in shown for item_id in feature.ids)
    ids.sort(key=lambda item_id: (-overlays[item_id], footage.find(item_id, None) is None))
    return sorted(ids[:SAMPLES])


def _strip(store: Store, feature: Feature, item_id: str, footage: Footage) -> Strip:
    provenance, inputs = feature.provenance, feature.provenance.derived_from
    source = source_of(store, item_id, [feature.name, *inputs, *store.features])
    try:
        item = feature[item_id]
    except DamageError:
        return Strip([], note="It is damaged in the store. Run `reelcache verify`.")
    if provenance.type == "scene_graph":
        return graph_strip(item, provenance, lambda times: footage.shots(item_id, source, times))
    maps = next(
        (store[key] for key in inputs if key in store and store[key].provenance.fingerprint == inputs[key]), None
    )
    if maps is None or maps.provenance.media_input is None or "times" not in item:
        doubt = "The store does not say which part of which frame these masks cover, so they are shown alone."
    elif item_id not in maps or feature.records[item_id].source.hash != maps.records[item_id].checksum:
        doubt = f"{maps.name} has changed since these masks were made from it, so they are shown alone."
    else:
        return mask_strip(
            item, provenance, maps.provenance.media_input, lambda times: footage.shots(item_id, source, times)
        )
    return mask_strip(item, provenance, {}, lambda times: Shots([Picture(seconds) for seconds in times], doubt))
