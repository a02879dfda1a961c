"""Makes up a video's vector for each sentence, so that a captioner can learn from text and then be given videos."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection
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

_NEIGHBOURS, _TEMPERATURE, _NOISE = 64, 0.07, 1.0
# As near as a paraphrase is, so that a sentence with no paraphrase stands for its own video.
_OWN_COSINE = 0.6
MOST_EMBEDDED, _QUERIES_AT_ONCE = 14_000, 1024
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

    A video tells its topic, and not the words that someone will choose. So a sentence's video is made from another
    sentence of like meaning, with noise for all that no sentence says. Both are drawn anew in each epoch.
    """

    def __init__(self, feature: str, sentences: Captions, embeddings: Tensor, videos: Tensor) -> None:
        """``embeddings`` (E, D) are of the ``sentences`` at their ``embedding_stride``; ``videos`` (N, D) are real."""
        self.feature = feature
        units = functional.normalize(embeddings.float())
        self._topics = functional.normalize(units - units.mean(dim=0))
        self._centre = videos.mean(dim=0)
        self._radius = (videos - self._centre).norm(dim=1).mean()
        self._neighbours, self._cumulative_shares = _neighbours(sentences, self._topics)

    def draw(self, random: np.random.Generator) -> Tensor:
        """A vector (S, D) for each sentence."""
        count, width = len(self._neighbours), self._topics.shape[1]
        draws = torch.from_numpy(random.random((count, 1), np.float32))
        chosen = (self._cumulative_shares[:, :-1] < draws).sum(dim=1, keepdim=True)
        topics = self._topics[self._neighbours.gather(1, chosen)[:, 0]]
        noise = torch.from_numpy(random.standard_normal((count, width), np.float32))
        return self._centre + self._radius * functional.normalize(topics.add_(noise, alpha=_NOISE / math.sqrt(width)))


def _neighbours(sentences: Captions, topics: Tensor) -> tuple[Tensor, Tensor]:
    """The rows (S, K) of the ``topics`` that are nearest to each sentence, and the running sum of their chances."""
    stride = embedding_stride(len(sentences))
    estimate = _estimator(sentences[::stride], topics) if stride > 1 else None
    size, rows, shares = stride * math.ceil(_QUERIES_AT_ONCE / stride), [], []
    for start in range(0, len(sentences), size):
        part, first = sentences[start : start + size], start // stride
        queries = estimate(part) if estimate else topics.new_empty(len(part), topics.shape[1])
        queries[::stride] = topics[first : first + size // stride]
        cosines = queries @ topics.T
        cosines[::stride].diagonal(first).fill_(_OWN_COSINE)
        nearest, places = cosines.topk(min(_NEIGHBOURS, len(topics)))
        rows.append(places)
        shares.append((nearest / _TEMPERATURE).softmax(dim=1))
    return torch.cat(rows), torch.cat(shares).cumsum(dim=1)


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
