"""Makes up a video's vector for each sentence, so that a captioner can learn from text and then be given videos."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.eval.consensus import Captions
from reelcache.train.data.maps import evenly
from reelcache.train.data.means import mean_vectors

logger = logging.getLogger(__name__)

_FELLOWS, _GROUP_NOISE = 5, 1.4
_NEIGHBOURS, _TEMPERATURE, _LONE_NOISE = 64, 0.07, 1.0
# As near as a paraphrase is, so that a sentence with no paraphrase stands for its own video.
_OWN_COSINE = 0.6
MOST_EMBEDDED, _ROWS_AT_ONCE = 14_000, 1024
_MOST_WORDS, _RIDGE = 4000, 0.2
_ENOUGH_VIDEOS, _MOST_VIDEOS = 30, 5000


def video_sample(store: Store, name: str, test_items: Collection[str]) -> Tensor:
    """The mean rows (N, D) of some of the store's items. Test items are among them only if there are few others."""
    ids = sorted(store[name].ids)
    if len(others := [item for item in ids if item not in test_items]) >= _ENOUGH_VIDEOS:
        ids = others
    vectors, present = mean_vectors(store, name, "values", [ids[row] for row in evenly(len(ids), _MOST_VIDEOS)])
    if len(np.unique(vectors[present], axis=0)) < 2:
        raise ReelcacheError(
            f"--sentences tells videos apart by how each differs from the store's mean, and {name!r} has fewer than "
            f"two different ones. Extract {_ENOUGH_VIDEOS} or more."
        )
    if present.sum() < _ENOUGH_VIDEOS:
        logger.warning("The mean of %d videos is rough. Sentences work better with %d.", present.sum(), _ENOUGH_VIDEOS)
    return torch.from_numpy(vectors[present])


def embedding_stride(sentences: int) -> int:
    """The text side reads every so many of the sentences. It is by far the slowest step, and few are needed."""
    return math.ceil(sentences / MOST_EMBEDDED)


class ImaginedVideos:
    """A joint model keeps texts and videos apart, but each differs from its own kind's mean in the same directions.

    A video tells its topic, and not the words that someone will choose. So a sentence's video is made from other
    sentences, with noise for all that no sentence says. Those are a few of its own group, or else one of like meaning.
    They and the noise are drawn anew in each epoch.
    """

    def __init__(self, feature: str, groups: Sequence[Captions], embeddings: Tensor, videos: Tensor) -> None:
        """``embeddings`` (E, D) are of the sentences at their ``embedding_stride``; ``videos`` (N, D) are real."""
        self.feature = feature
        self._centre = videos.mean(dim=0)
        self._radius = (videos - self._centre).norm(dim=1).mean()
        self._topics = _topics(list(chain.from_iterable(groups)), embeddings)
        sizes = torch.tensor(list(map(len, groups)))
        self._group_sizes = sizes.repeat_interleave(sizes)[:, None]
        self._group_starts = (sizes.cumsum(dim=0) - sizes).repeat_interleave(sizes)[:, None]
        self._is_lone = self._group_sizes[:, 0] == 1
        self._neighbours, self._cumulative_shares = _neighbours(self._is_lone.nonzero()[:, 0], self._topics)

    def draw(self, random: np.random.Generator) -> Tensor:
        """A vector (S, D) for each sentence."""
        count, width = self._topics.shape
        sources = self._draw_fellows(random)
        sources[self._is_lone] = self._draw_neighbour(random)
        topics = functional.normalize(functional.embedding_bag(sources, self._topics))
        noise = torch.from_numpy(random.standard_normal((count, width), np.float32))
        strengths = torch.where(self._is_lone, _LONE_NOISE, _GROUP_NOISE)[:, None] / math.sqrt(width)
        return functional.normalize(topics.addcmul_(noise, strengths)).mul_(self._radius).add_(self._centre)

    def _draw_fellows(self, random: np.random.Generator) -> Tensor:
        """Other rows (S, F) of each sentence's group."""
        others = (self._group_sizes - 1).clamp(min=1).numpy()
        steps = 1 + torch.from_numpy(random.integers(others, size=(len(others), _FELLOWS)))
        places = torch.arange(len(others))[:, None] - self._group_starts
        return self._group_starts + (places + steps) % self._group_sizes

    def _draw_neighbour(self, random: np.random.Generator) -> Tensor:
        """A row (L, 1) for each lone sentence."""
        draws = torch.from_numpy(random.random((len(self._neighbours), 1), np.float32))
        return self._neighbours.gather(1, (self._cumulative_shares[:, :-1] < draws).sum(dim=1, keepdim=True))


def _topics(sentences: Captions, embeddings: Tensor) -> Tensor:
    """Each sentence's direction (S, D) from the mean of all. One that was not embedded is placed by its words."""
    units, stride = functional.normalize(embeddings.float()), embedding_stride(len(sentences))
    known = functional.normalize(units - units.mean(dim=0))
    if stride == 1:
        return known
    estimate = _estimator(sentences[::stride], known)
    topics = torch.cat(
        [estimate(sentences[row : row + _ROWS_AT_ONCE]) for row in range(0, len(sentences), _ROWS_AT_ONCE)]
    )
    topics[::stride] = known
    return topics


def _neighbours(rows: Tensor, topics: Tensor) -> tuple[Tensor, Tensor]:
    """The embedded sentences (L, K) that are nearest to each of ``rows``, and the running sum of their chances."""
    stride = embedding_stride(len(topics))
    embedded, nearest, shares = topics[::stride].contiguous(), [], []
    for part in rows.split(_ROWS_AT_ONCE):
        cosines, is_embedded = topics[part] @ embedded.T, part % stride == 0
        cosines[is_embedded, part[is_embedded] // stride] = _OWN_COSINE
        highest, places = cosines.topk(min(_NEIGHBOURS, len(embedded)))
        nearest.append(places * stride)
        shares.append((highest / _TEMPERATURE).softmax(dim=1))
    return torch.cat(nearest), torch.cat(shares).cumsum(dim=1)


def _estimator(sentences: Captions, topics: Tensor) -> Callable[[Captions], Tensor]:
    """Tells a sentence's topic from its words, by ridge regression on these ``sentences`` and their ``topics``."""
    commonest = Counter(chain.from_iterable(sentences)).most_common(_MOST_WORDS)
    columns = {word: column for column, (word, _) in enumerate(commonest)}

    def bags(texts: Captions) -> Tensor:
        """Which words each has, and last a column for the intercept, scaled to length 1."""
        pairs = [(row, columns.get(word, -1)) for row, words in enumerate(texts) for word in (*words, "")]
        found = torch.zeros(len(texts), len(columns) + 1)
        found[torch.tensor(pairs).unbind(dim=1)] = 1
        return functional.normalize(found).to_sparse()

    known = bags(sentences)
    gram = known.T @ known.to_dense() + _RIDGE * torch.eye(known.shape[1])
    weights = torch.linalg.solve(gram, known.T @ topics)
    return lambda texts: functional.normalize(bags(texts) @ weights)
