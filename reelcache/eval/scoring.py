"""Scores captions against references, and compares two systems."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from os import PathLike
from typing import NamedTuple

import numpy as np

from reelcache.cache_schema.written_captions import model_warnings, warnings_of_counts
from reelcache.captions.ids import some
from reelcache.captions.scripts import is_unspaced
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError, UsageError
from reelcache.eval.bootstrap import Bootstrap
from reelcache.eval.inputs import (
    Columns,
    Pairing,
    Predictions,
    ReferenceSet,
    ReferenceSource,
    load_predictions,
    load_references,
    pair,
    run_references,
    run_warnings,
)
from reelcache.eval.meteor import Meteor, poolable
from reelcache.eval.metrics import References
from reelcache.eval.reports import METRIC_LABELS, Comparison, Difference, ScoreReport
from reelcache.eval.spans import by_span, item_of_span, videos_of

# Below this, resamples repeat each other, and their spread understates the noise.
_FEWEST_TO_COMPARE = 10


class _Metric(NamedTuple):
    corpus: float
    per_item: np.ndarray
    resampled: np.ndarray


def score_captions(
    predictions: Predictions,
    references: ReferenceSource,
    *,
    split: str | None = None,
    id_map: str | PathLike[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    meteor: bool = True,
) -> ScoreReport:
    """Score one caption per item as pycocoevalcap would, on the items that have both a prediction and references.

    ``predictions`` is a file, a run's folder or a mapping from id to caption. ``references`` is a caption file, a
    store or a mapping from id to captions, and ``split`` narrows it. ``columns`` is as in ``annotate``, for
    whichever file has those names. Timed captions are scored span by span. If METEOR cannot run, a warning says why.
    """
    (pairing,), known, warnings = _pairings([predictions], references, split, id_map, columns)
    ids = list(pairing.captions)
    warnings += _id_warnings(pairing, "") + run_warnings(predictions, split)
    bootstrap = Bootstrap(videos_of(ids, known))
    (metrics,) = _measure([pairing.captions], known, ids, bootstrap, meteor, warnings)
    return ScoreReport(
        corpus={key: metric.corpus for key, metric in metrics.items()},
        intervals={key: bootstrap.interval(metric.resampled) for key, metric in metrics.items()},
        split=pairing.split,
        split_items=len(ids) + len(pairing.missing),
        warnings=warnings,
        ids=ids,
        captions=list(pairing.captions.values()),
        per_item={key: metric.per_item for key, metric in metrics.items()},
        missing=pairing.missing,
        extra=pairing.extra,
        repeated=pairing.repeated,
        tokens=_tokens(known, ids),
    )


def compare_captions(
    a: Predictions,
    b: Predictions,
    references: ReferenceSource | None = None,
    *,
    split: str | None = None,
    id_map: str | PathLike[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    meteor: bool = True,
) -> Comparison:
    """Tell by a paired bootstrap whether ``b`` differs from ``a`` beyond noise, on the items that both have captioned.

    The arguments are those of ``score_captions``. If ``a`` or ``b`` is a run's folder, its references are the default.
    """
    (first, second), known, warnings = _pairings([a, b], references, split, id_map, columns)
    ids = [item for item in first.captions if item in second.captions]
    if not ids:
        raise ReelcacheError(f"A ({some(first.captions)}) and B ({some(second.captions)}) have no item in common.")
    warnings += _id_warnings(first, "A: ") + _id_warnings(second, "B: ")
    warnings += [f"{side}: {text}" for side, source in (("A", a), ("B", b)) for text in run_warnings(source, split)]
    bootstrap = Bootstrap(videos_of(ids, known))
    enough = bootstrap.videos >= _FEWEST_TO_COMPARE
    if not enough:
        warnings.append(f"With fewer than {_FEWEST_TO_COMPARE} videos in common, no difference is called beyond noise.")
    ours, theirs = _measure([first.captions, second.captions], known, ids, bootstrap, meteor, warnings)
    metrics = {}
    for key, one in ours.items():
        other = theirs[key]
        # pycocoevalcap's guards against dividing by zero make BLEU scores that are 0 differ in far digits.
        differences = np.round(other.resampled - one.resampled, 9)
        low, high = bootstrap.interval(differences)
        beyond_noise = enough and not low <= 0 <= high and abs(other.corpus - one.corpus) >= 1e-4
        metrics[key] = Difference(
            one.corpus,
            other.corpus,
            other.corpus - one.corpus,
            (low, high),
            bootstrap.p_value(differences),
            beyond_noise,
        )
    total = len({*first.captions, *first.missing, *second.captions, *second.missing})
    common_split = first.split if first.split == second.split else None
    return Comparison(
        metrics=metrics,
        items=len(ids),
        split=common_split,
        split_items=total,
        warnings=warnings,
        tokens=_tokens(known, ids),
    )


def _pairings(
    sources: Sequence[Predictions],
    references: ReferenceSource | None,
    split: str | None,
    id_map: str | PathLike[str] | None,
    columns: str | Mapping[str, str] | None,
) -> tuple[list[Pairing], ReferenceSet, list[str]]:
    named = Columns(columns)
    given = [load_predictions(source, split, named) for source in sources]
    known = _run_references(sources, split) if references is None else load_references(references, named)
    named.require_used()
    warnings: list[str] = []
    given, known, id_map = by_span(given, known, id_map, warnings)
    return [pair(predictions, known, split, id_map) for predictions in given], known, warnings


def _tokens(known: ReferenceSet, ids: list[str]) -> str:
    unspaced = {is_unspaced(caption) for item in ids for caption in known.entries[item].captions}
    return " and ".join(name for name, kind in (("words", False), ("characters", True)) if kind in unspaced)


def _run_references(sources: Sequence[Predictions], split: str | None) -> ReferenceSet:
    runs = [source for source in sources if not isinstance(source, Mapping) and os.path.isdir(source)]
    if not runs:
        raise UsageError("Give the references too. They can be left out only when A or B is a run's folder.")
    first, *others = (run_references(run, split) for run in runs)
    for other in others:
        for item, entry in other.entries.items():
            if sorted(first.entries.setdefault(item, entry).captions) != sorted(entry.captions):
                raise ReelcacheError(f"The two runs have other references for {item!r}. Name the references to use.")
    return first


def _id_warnings(pairing: Pairing, prefix: str) -> list[str]:
    problems = [
        (pairing.missing, "have no prediction, so the scores are a subset's"),
        (pairing.extra, "are not among the references, and were left out"),
        (pairing.repeated, "have several predictions, of which the first was scored"),
    ]
    return [f"{prefix}{len(ids):,} of the ids {problem}: {some(ids)}." for ids, problem in problems if ids]


def _model_warnings(known: ReferenceSet, ids: list[str]) -> list[str]:
    if known.store is not None:
        return model_warnings(known.store, {*ids, *map(item_of_span, ids)})
    counts: Counter[str] = Counter()
    for entry in (known.entries[item] for item in ids):
        if entry.written_by:
            counts[entry.written_by] += len(entry.captions)
    return warnings_of_counts(counts)


def _measure(
    systems: Sequence[Mapping[str, str]],
    known: ReferenceSet,
    ids: list[str],
    bootstrap: Bootstrap,
    meteor: bool,
    warnings: list[str],
) -> list[dict[str, _Metric]]:
    """Every metric of each system, on the same items and the same resamples of them."""
    if len(ids) == 1:
        warnings.append(
            "CIDEr is 0 on a single item: it weighs each n-gram by how few of the scored items' references have it, "
            "and with one item every weight is 0. The intervals say nothing either."
        )
    elif bootstrap.videos == 1:
        warnings.append("All items are of one video, so the intervals say nothing of other videos.")
    warnings += _model_warnings(known, ids)
    refs = {item: [tokenize(caption) for caption in known.entries[item].captions] for item in ids}
    hyps = [{item: tokenize(system[item]) for item in ids} for system in systems]
    results = []
    for scores in map(References(refs).score, hyps):
        resampled = bootstrap.scores(scores)
        results.append(
            {key: _Metric(value, scores.per_item[key], resampled[key]) for key, value in scores.corpus.items()}
        )
    if meteor:
        try:
            with closing(Meteor()) as java:
                extras = [_meteor(java, bootstrap, list(system.values()), list(refs.values())) for system in hyps]
            results = [result | {"METEOR": extra} for result, extra in zip(results, extras, strict=True)]
        except ReelcacheError as error:
            warnings.append(f"METEOR is left out. {error}")
    return [{key: result[key] for key in METRIC_LABELS if key in result} for result in results]


def _meteor(java: Meteor, bootstrap: Bootstrap, hyps: list[list[str]], refs: list[list[list[str]]]) -> _Metric:
    statistics = java.statistics(hyps, refs)
    corpus, per_item = java.evaluate(statistics)
    return _Metric(corpus, per_item, java.evaluate(bootstrap.sums(poolable(statistics)))[1])
