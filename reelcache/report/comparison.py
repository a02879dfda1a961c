"""What the page says about runs: one alone is a comparison with a single column."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reelcache.eval.reports import METRIC_LABELS
from reelcache.report.footage import Footage, source_of
from reelcache.report.overlays import Strip, plain_strip
from reelcache.report.plots import Chart, chart
from reelcache.report.runs import ScoredCaption, ScoredSplit, ShownRun
from reelcache.report.timelines import Line, VideoTimeline, timeline
from reelcache.report.wording import short_names

EXAMPLES = 3
_CURVES = {
    "loss": ("Training loss", 1),
    "reward": ("Training reward × 100", 100),
    "val_loss": ("Validation loss", 1),
    "val_CIDEr": ("Validation CIDEr", 100),
    "val_Bleu_4": ("Validation BLEU-4", 100),
}
_SPLIT_ORDER = {"test": 0, "val": 1}

Scored = dict[int, ScoredSplit]
"""One split's results, by the position of the run."""


@dataclass(frozen=True)
class ScoreTable:
    """``tops`` is where each metric's bars end. Scores on other items than each other's are not ``comparable``."""

    split: str
    rows: Scored
    tops: dict[str, float]
    comparable: bool


@dataclass(frozen=True)
class GalleryEntry:
    id: str
    captions: dict[int, ScoredCaption]
    references: list[str]
    strip: Strip


@dataclass(frozen=True)
class Gallery:
    """Examples, under their headings, from the ``common`` items that some runs have all captioned.

    Where those are spans, a few of their videos have ``timelines``.
    """

    split: str
    common: int
    groups: dict[str, list[GalleryEntry]]
    timelines: dict[str, VideoTimeline | None]


@dataclass(frozen=True)
class RunsSection:
    runs: Sequence[ShownRun]
    tables: list[ScoreTable]
    charts: list[Chart]
    galleries: list[Gallery]
    differing: dict[str, list[Any]]
    shared: dict[str, Any]
    store_names: dict[str, str]
    metric_labels = METRIC_LABELS


def runs_section(runs: Sequence[ShownRun], footage: Footage) -> RunsSection:
    names = sorted({name for run in runs for name in run.splits}, key=lambda name: (_SPLIT_ORDER.get(name, 2), name))
    splits = {name: {at: run.splits[name] for at, run in enumerate(runs) if name in run.splits} for name in names}
    galleries, seen = [], set[int]()
    for name, scored in splits.items():
        if scored.keys() - seen:
            galleries += [_gallery(name, group, ids, runs, footage) for group, ids in _on_common_items(scored)]
            seen |= scored.keys()
    settings = [_settings(run) for run in runs]
    rows = {key: [each.get(key, "–") for each in settings] for key in {key: 0 for each in settings for key in each}}
    differing = {key: values for key, values in rows.items() if values.count(values[0]) < len(values)}
    shared = {key: values[0] for key, values in rows.items() if key not in differing}
    tables = [_table(name, scored) for name, scored in splits.items()]
    stores = sorted({row.store for scored in splits.values() for row in scored.values() if row.store})
    store_names = dict(zip(stores, short_names(stores), strict=True))
    return RunsSection(runs, tables, _charts(runs), galleries, differing, shared, store_names)


def _settings(run: ShownRun) -> dict[str, Any]:
    features = {f"feature {name}": f"{made.kind} ({made.fingerprint})" for name, made in run.provenances.items()}
    return {"model": run.model, **features, **run.saved_settings}


def _charts(runs: Sequence[ShownRun]) -> list[Chart]:
    kept = {at: run.kept["epoch"] for at, run in enumerate(runs) if run.history}
    charts = []
    for key, (title, scale) in _CURVES.items():
        series = {
            at: [(line["epoch"], scale * line[key]) for line in run.history if key in line]
            for at, run in enumerate(runs)
        }
        charts.append(chart(title, series, kept))
    return [drawn for drawn in charts if drawn]


def _table(split: str, scored: Scored) -> ScoreTable:
    highs = {key: [row.scores[key].high for row in scored.values() if key in row.scores] for key in METRIC_LABELS}
    tops = {key: max(*ends, 0.01) for key, ends in highs.items() if ends}
    first, *others = scored.values()
    comparable = all(len(_common(first, row)) == len(first.captioned) == len(row.captioned) for row in others)
    return ScoreTable(split, scored, tops, comparable)


def _common(one: ScoredSplit, other: ScoredSplit) -> set[str]:
    """Two data sets may number their items alike, so the references, where known, must agree too."""
    pairs = (
        (key, one.captioned[key].references, other.captioned[key].references)
        for key in one.captioned.keys() & other.captioned.keys()
    )
    return {key for key, ours, theirs in pairs if ours == theirs or not (ours and theirs)}


def _on_common_items(scored: Scored) -> list[tuple[Scored, set[str]]]:
    """Group the runs that have items in common."""
    groups: list[tuple[Scored, set[str]]] = []
    for at, row in scored.items():
        for members, ids in groups:
            if common := ids & _common(next(iter(members.values())), row):
                members[at] = row
                ids.intersection_update(common)
                break
        else:
            groups.append(({at: row}, set(row.captioned)))
    return groups


def _gallery(split: str, scored: Scored, ids: set[str], runs: Sequence[ShownRun], footage: Footage) -> Gallery:
    ciders = {key: [row.captioned[key].cider for row in scored.values()] for key in sorted(ids)}
    ranked = sorted(ciders, key=lambda key: -sum(ciders[key]))
    disputed = [key for key in ciders if max(ciders[key]) > min(ciders[key])]
    orders = {
        "Best": ranked[: (len(ranked) + 1) // 2],
        "Worst": ranked[::-1],
        "Where the runs differ most": sorted(disputed, key=lambda key: min(ciders[key]) - max(ciders[key])),
        "At random": random.Random(0).sample(list(ciders), min(len(ciders), 4 * EXAMPLES)),
    }
    holder = next((runs[at] for at in scored if runs[at].store is not None), None)

    def example(key: str) -> GalleryEntry:
        captions = {at: row.captioned[key] for at, row in scored.items()}
        item, span = next(iter(captions.values())).example
        store = holder.store if holder else None
        source = source_of(store, item, list(holder.provenances)) if holder and store is not None else None
        references = max((entry.references for entry in captions.values()), key=len)
        return GalleryEntry(key, captions, references, plain_strip(footage.shots(item, source, span=span)))

    groups, taken = {}, set[str]()
    for heading, order in orders.items():
        if chosen := [key for key in order if key not in taken][:EXAMPLES]:
            groups[heading] = [example(key) for key in chosen]
            taken.update(chosen)
    return Gallery(split, len(ids), groups, _timelines(scored, sorted(ids)))


def _timelines(scored: Scored, ids: Sequence[str]) -> dict[str, VideoTimeline | None]:
    by_video = defaultdict(list)
    for key in ids:
        item, span = next(iter(scored.values())).captioned[key].example
        if span:
            by_video[item].append((span, key))

    def lines(key: str) -> list[Line]:
        references = max((row.captioned[key].references for row in scored.values()), key=len)
        return [*(Line(row.captioned[key].caption, at) for at, row in scored.items()), *map(Line, references[:2])]

    videos = sorted(random.Random(0).sample(list(by_video), min(len(by_video), EXAMPLES)))
    return {video: timeline((span, lines(key)) for span, key in by_video[video]) for video in videos}
