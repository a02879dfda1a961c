"""How much a score depends on which items happened to be tested."""

from collections.abc import Iterator

import numpy as np

from reelcache.eval.metrics import Scores, bleu

RESAMPLES = 2000


def resampled_sums(rows: np.ndarray) -> np.ndarray:
    """Sum ``rows`` (N, K) over each resample of the N items: (RESAMPLES, K). Equal N means equal resamples."""
    return np.stack([weights @ rows for weights in _weights(len(rows))])


def resampled_scores(scores: Scores) -> dict[str, np.ndarray]:
    """Each metric's corpus score on each resample. CIDEr keeps the whole set's document frequencies."""
    sums = resampled_sums(np.column_stack([scores.bleu_counts, scores.per_item["ROUGE_L"], scores.per_item["CIDEr"]]))
    return bleu(sums[:, :-2]) | {"ROUGE_L": sums[:, -2] / len(scores.ids), "CIDEr": sums[:, -1] / len(scores.ids)}


def interval(samples: np.ndarray) -> tuple[float, float]:
    """The central 95%."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def p_value(differences: np.ndarray) -> float:
    """Two-sided: twice the share of resamples whose difference is zero or on the rarer side of it."""
    rarer = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    return min(1.0, 2 * (int(rarer) + 1) / (len(differences) + 1))


def _weights(size: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(0)
    return (np.bincount(generator.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
