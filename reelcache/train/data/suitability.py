"""Refuses to begin a training that its features would spoil."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from reelcache.cache_schema.container.tables import KEYS
from reelcache.cache_schema.examples import Example, Timeline
from reelcache.cache_schema.records import ABSENT, OK
from reelcache.cache_schema.store import Store
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError

_MOST_LOST = 0.1  # A few files of any real set fail.
_MOST_ALIKE = 0.2  # Real captions have some spans that are too brief, or too like another, for any rate.


def require_coverage(store: Store, names: Sequence[str], named: Sequence[str]) -> None:
    """Refuse features that were not ``named``, if many captioned items would be left out for lack of them."""
    if len(names) < 2 or set(names) <= set(named):
        return
    annotations = store.annotation_columns()
    captioned = annotations.column(KEYS)[(annotations.caption_counts > 0) & (annotations.column("splits") != "")]
    covered = {}
    for name in names:
        latest = store.contents.latest(name)
        covered[name] = np.isin(latest.statuses(latest.index.find(captioned)), (OK, ABSENT))
    if asked := [covered[name] for name in names if name in named]:
        possible = np.logical_and.reduce(asked)
    else:
        of_media = [covered[name] for name in names if not store[name].provenance.from_annotations]
        possible = max(of_media or covered.values(), key=np.count_nonzero)
    left = np.logical_and.reduce([possible, *covered.values()]).sum()
    if left < (1 - _MOST_LOST) * possible.sum():
        counts = ", ".join(f"{name} has {(covered[name] & possible).sum():,}" for name in names)
        raise ReelcacheError(
            f"Only {left:,} of {possible.sum():,} captioned items have all the features that would be read: "
            f"{counts}. Extract the rest, or name each feature to train on with --feature."
        )


def require_distinct_spans(store: Store, names: Sequence[str], examples: Sequence[Example]) -> None:
    """Refuse spans of which many see the very same rows of every feature as another span of their video."""
    spans: dict[str, list[Span]] = defaultdict(list)
    for example in examples:
        if example.span:
            spans[example.item].append(example.span)
    seen: dict[Example, list[bytes]] = {Example(item, span): [] for item in spans for span in spans[item]}
    for feature in (store[name] for name in names if spans and "times" in store[name].fields):
        for item, arrays in feature.read_many([item for item in spans if item in feature], ["times"]):
            timeline = Timeline(arrays["times"])
            for span in spans[item]:
                seen[Example(item, span)].append(timeline.seen(span).tobytes())
    alike = len(seen) - len({(example.item, *rows) for example, rows in seen.items()})
    if alike > _MOST_ALIKE * len(examples):
        raise ReelcacheError(
            f"{', '.join(names)} cannot tell the spans apart: {alike:,} of {len(seen):,} would have the same input as "
            "another span of their video. Extract a feature with a row every second or so, as with fps=1, or import "
            "one with its times. To caption whole videos, annotate them without times."
        )
