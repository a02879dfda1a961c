"""Fills a hinted captioner's tables from its training data."""

from collections import Counter
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch.nn import functional

from reelcache.models.captioner import Captioner
from reelcache.models.hints.hinted import Hinted
from reelcache.models.hints.word_prior import WordPrior
from reelcache.models.search import mask_through_first_end
from reelcache.models.vocabulary import Vocabulary
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.videos import Statistics, VideoTable
from reelcache.train.trained import TrainedRun
from reelcache.train.word_embeddings import WordEmbeddings


def fill_priors(
    model: Hinted,
    run: TrainedRun,
    train: Corpus,
    videos: VideoTable,
    statistics: Statistics,
    words: WordEmbeddings,
) -> None:
    tokens = _single_tokens(run, train) if model.joint else {}
    seen = Counter(chain.from_iterable(train.flat)) if tokens else Counter()
    counts = torch.tensor([seen[word] for word in tokens])
    for name, prior in zip(model.joint, model.priors, strict=True):
        fields = videos.tensors[name]
        rows = words.of(name, list(tokens))
        embeddings = torch.from_numpy(rows).float()
        spread = statistics[name][1] if name in statistics else 1.0
        vectors = fields["vector"][fields["present"]].cpu()
        prior.learn(vectors, embeddings, torch.tensor(list(tokens.values())), counts, spread)  # type: ignore[operator]


def _single_tokens(run: TrainedRun, train: Corpus) -> dict[str, int]:
    """The words that are one token each. A language model may spell others in pieces, which get no prior."""
    vocabulary = run.vocabulary
    words = vocabulary.words
    if not vocabulary.tokens_are_words:
        words = Vocabulary.count(train.flat, run.settings.model.min_count).words
    ids, specials = vocabulary.encode([[word] for word in words], 1), vocabulary.specials
    single = (ids[:, 1] == specials.end) & ~np.isin(ids[:, 0], [specials.end, *specials.never])
    by_token = {int(ids[row, 0]): words[row] for row in np.flatnonzero(single)}
    return {word: token for token, word in by_token.items()}


def fill_retrieval(model: Hinted, videos: VideoTable, captions: CaptionTable) -> None:
    if model.retrieval is None:
        return
    ids = torch.from_numpy(captions.ids).long()
    model.retrieval.learn(
        [videos.tensors[name]["vector"] for name in model.contexts],
        videos.tensors[model.contexts[0]]["source"],
        torch.where(mask_through_first_end(ids, captions.specials.end), ids, -1),
        torch.from_numpy(captions.counts),
    )


def keep_neighbours(model: Captioner, videos: VideoTable) -> None:
    """Training does not change which examples are nearest, so they are found once and then come with each batch."""
    if isinstance(model, Hinted) and model.retrieval is not None:
        first = videos.tensors[model.contexts[0]]
        first["neighbours"], first["cosines"] = model.neighbours(videos.tensors)


@torch.no_grad()
def begin_with_words(model: Hinted, captions: CaptionTable) -> None:
    """A new decoder begins knowing how common each word is and, from a text side, which words are alike."""
    if (layers := model.inner._word_layers()) is None:
        return
    embedding, output = layers
    said = captions.ids[np.arange(captions.ids.shape[1]) < captions.lengths[:, None]]
    logits = torch.from_numpy(np.bincount(said, minlength=output.out_features) + 0.1).log()
    output.bias.copy_(logits - logits.mean())
    if model.joint:
        priors = cast(list[WordPrior], model.priors)
        joined = torch.cat([functional.normalize(prior.directions) for prior in priors], dim=1)
        axes, lengths, _ = torch.pca_lowrank(joined, min(embedding.embedding_dim, *joined.shape))
        rows = axes * lengths.sqrt()
        rows = rows / rows.square().mean().sqrt().clamp(min=1e-6)
        embedding.weight[priors[0].tokens, : len(lengths)] = embedding.weight.std() * rows
        output.weight[priors[0].tokens, : len(lengths)] = output.weight.std() * rows
