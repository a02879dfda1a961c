"""How much a score depends on which videos happened to be tested."""

import math
from collections.abc import Hashable, Iterator, Sequence
from statistics import NormalDist

import numpy as np

from reelcache.eval.metrics import Scores, bleu

RESAMPLES = 2000
_DRAWS_AT_ONCE = 2**20
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(0.975)


class Bootstrap:
    """Resamples whole videos, since a video's items are alike. The same ``videos`` give the same resamples.

    ``videos`` names the video of each of the N items.
    """

    def __init__(self, videos: Sequence[Hashable]) -> None:
        numbers: dict[Hashable, int] = {}
        self._video_of = np.array([numbers.setdefault(video, len(numbers)) for video in videos])
        self.videos = len(numbers)
        self._widening = _widening(np.bincount(self._video_of))

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """Sum ``rows`` (N, K) over each resample: (RESAMPLES, K)."""
        by_video = np.zeros((self.videos, rows.shape[1]))
        np.add.at(by_video, self._video_of, rows)
        return np.concatenate([weights @ by_video for weights in self._weights()])

    def scores(self, scores: Scores) -> dict[str, np.ndarray]:
        """Each metric's corpus score on each resample. CIDEr keeps the whole set's document frequencies."""
        per_item = [scores.per_item["ROUGE_L"], scores.per_item["CIDEr"], np.ones(len(scores.ids))]
        sums = self.sums(np.column_stack([scores.bleu_counts, *per_item]))
        rouge, cider, items = sums[:, -3:].T
        return bleu(sums[:, :-3]) | {"ROUGE_L": rouge / items, "CIDEr": cider / items}

    def interval(self, samples: np.ndarray) -> tuple[float, float]:
        """The expanded percentile interval (Hesterberg 2015) for 95%."""
        tail = _NORMAL.cdf(-_Z * self._widening)
        low, high = np.quantile(samples, [tail, 1 - tail])
        return float(low), float(high)

    def p_value(self, differences: np.ndarray) -> float:
        """Two-sided, from the share of resamples whose difference is zero or on the rarer side of it."""
        rarer = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
        share = min(0.5, (int(rarer) + 1) / (len(differences) + 1))
        return 2 * _NORMAL.cdf(_NORMAL.inv_cdf(share) / self._widening)

    def _weights(self) -> Iterator[np.ndarray]:
        """How often each video is drawn, for some resamples at a time."""
        generator, size = np.random.default_rng(0), self.videos
        step = max(1, _DRAWS_AT_ONCE // size)
        for done in range(0, RESAMPLES, step):
            count = min(step, RESAMPLES - done)
            draws = generator.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
            yield np.bincount(draws.ravel(), minlength=count * size).reshape(count, size).astype(float)


def _widening(sizes: np.ndarray) -> float:
    """By what factor resamples of a few videos, with ``sizes`` items each, understate the noise."""
    videos = max(2, sizes.sum() ** 2 / np.square(sizes).sum())  # Unequal videos count as fewer (Kish).
    freedom = videos - 1
    # The quantile of Student's t, by Fisher's expansion.
    student = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    return math.sqrt(videos / freedom) * student / _Z
