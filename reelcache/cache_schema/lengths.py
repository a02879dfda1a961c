"""Refuses timed captions that lie far past the end of their item, as those do that count from another start."""

from collections.abc import Collection, Mapping
from itertools import compress

import numpy as np

from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import OK, Annotation
from reelcache.cache_schema.store import Store, despite_compaction
from reelcache.errors import ReelcacheError

# Published spans overshoot a little, and a video's sound and picture need not end together.
_SLACK_SECONDS, _SLACK_SHARE = 5.0, 0.25
_EVEN_GAPS = 1.5  # Rows are evenly spaced if no gap is over this many times the usual one.


def require_spans_within(store: Store, annotations: Mapping[str, Annotation], *, outcome: str) -> None:
    """Raise if a span ends far past its item. ``outcome`` is a sentence on what has become of the command's work."""
    ends = {item: max(span[1] for span in note.spans if span) for item, note in annotations.items() if any(note.spans)}
    lengths = _greatest_lengths(store, {item for item, end in ends.items() if end > _SLACK_SECONDS})
    late = sorted(item for item, length in lengths.items() if ends[item] > (1 + _SLACK_SHARE) * length + _SLACK_SECONDS)
    if late:
        others = f" So do the captions of {len(late) - 1:,} more." if len(late) > 1 else ""
        raise ReelcacheError(
            f"A caption of {late[0]!r} runs to {ends[late[0]]:g} s, far past the item's end at about "
            f"{lengths[late[0]]:,.0f} s.{others} {outcome} Times must be seconds from the start of the item. Correct "
            "them, or give the file to `reelcache annotate` with --columns span= for captions of whole items."
        )


def require_spans_of_items(store: Store, items: Collection[str]) -> None:
    """Check the captions that were waiting for ``items``, which a job has just stored. No others are read."""
    if not any(segment.groups[ANNOTATIONS].get("timed") for segment in store.contents.holders(ANNOTATIONS)):
        return

    def check() -> None:
        annotations = store.stored_annotation_columns(items).annotations()
        require_spans_within(store, annotations, outcome="The features are saved.")

    despite_compaction([store], check)


def _greatest_lengths(store: Store, items: Collection[str]) -> dict[str, float]:
    """The most seconds that each item can last, for those of which the store can tell."""
    lengths: dict[str, float] = {}
    for feature in (store[name] for name in store if items and _covers_its_items(store[name])):
        latest = store.contents.latest(feature.name)
        positions = latest.find(items)
        is_whole = latest.statuses(positions) == OK
        is_whole[is_whole] = latest.take("partial", positions[is_whole]) == 0
        whole = compress(items, is_whole)
        for item, arrays in feature.read_many(whole, ["times"]):
            if (length := _length(arrays["times"], feature.provenance.media_input or {})) is not None:
                lengths[item] = max(length, lengths.get(item, 0))
    return lengths


def _covers_its_items(feature: Feature) -> bool:
    """Keyframes and the lines of a transcript may stop long before the item does."""
    made = feature.provenance
    if "times" not in feature.fields or "end_times" in feature.fields or made.derived_from or made.from_annotations:
        return False
    return not (made.media_input or {}).get("keyframes") and (made.type != "scene_graph" or bool(made.media_input))


def _length(times: np.ndarray, media_input: Mapping[str, float | None]) -> float | None:
    """Evenly spaced rows end less than a step, and a window, before their item does. Others say nothing of its end."""
    if len(times) == 1 == media_input.get("frames"):
        return 2 * float(times[0])  # It is the middle frame.
    gaps = np.diff(np.unique(times))
    if not len(gaps) or gaps.max() > _EVEN_GAPS * np.median(gaps):
        return None
    steps_in_a_window = (media_input.get("length") or 0) / (media_input.get("stride") or 1)
    return float(times.max() + gaps.max() * (1 + steps_in_a_window))
