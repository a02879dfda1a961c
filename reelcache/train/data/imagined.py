"""Makes up a video's vector for each sentence, so that a captioner can learn from text and then be given videos."""

import logging
import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.train.data.maps import evenly
from reelcache.train.data.means import mean_vectors

logger = logging.getLogger(__name__)

_NEIGHBOURS, _TEMPERATURE, _NOISE = 64, 0.07, 1.0
# As near as a paraphrase is, so that a sentence with no paraphrase stands for its own video.
_OWN_COSINE = 0.6
_MOST_SEARCHED, _QUERIES_AT_ONCE = 32_768, 1024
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


class ImaginedVideos:
    """A joint model keeps texts and videos apart, but each differs from its own kind's mean in the same directions.

    A video tells its topic, and not the words that someone will choose. So a sentence's video is made from another
    sentence of like meaning, with noise for all that no sentence says. Both are drawn anew in each epoch.
    """

    def __init__(self, feature: str, embeddings: Tensor, videos: Tensor) -> None:
        """From the sentences' ``embeddings`` (S, D), and the ``feature`` of a sample of real ``videos`` (N, D)."""
        self.feature = feature
        units = functional.normalize(embeddings.float())
        self._directions = functional.normalize(units - units.mean(dim=0))
        self._centre = videos.mean(dim=0)
        self._radius = (videos - self._centre).norm(dim=1).mean()
        self._neighbours, self._cumulative_shares = _neighbours(self._directions)

    def draw(self, random: np.random.Generator) -> Tensor:
        """A vector (S, D) for each sentence."""
        count, width = self._directions.shape
        draws = torch.from_numpy(random.random((count, 1), np.float32))
        chosen = (self._cumulative_shares[:, :-1] < draws).sum(dim=1, keepdim=True)
        topics = self._directions[self._neighbours.gather(1, chosen)[:, 0]]
        noise = torch.from_numpy(random.standard_normal((count, width), np.float32)) * (_NOISE / math.sqrt(width))
        return self._centre + self._radius * functional.normalize(topics + noise)


def _neighbours(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Each sentence and those nearest to it (S, K), and the running sum of their chances (S, K).

    Only some sentences of a large file are searched, so the cost grows no faster than the file.
    """
    searched = torch.from_numpy(evenly(len(directions), _MOST_SEARCHED))
    keys, rows, shares = directions[searched].T, [], []
    for own in torch.arange(len(directions)).split(_QUERIES_AT_ONCE):
        cosines = (directions[own] @ keys).masked_fill(own[:, None] == searched, -torch.inf)
        nearest, places = cosines.topk(min(_NEIGHBOURS, len(searched)))
        rows.append(torch.cat([searched[places], own[:, None]], dim=1))
        shares.append((functional.pad(nearest, (0, 1), value=_OWN_COSINE) / _TEMPERATURE).softmax(dim=1))
    return torch.cat(rows), torch.cat(shares).cumsum(dim=1)
