"""What the epoch loop does for a captioner: its batches, its objective and its validation."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch

from reelcache.cache_schema.store import Store
from reelcache.eval.metrics import References
from reelcache.models.captioner import Captioner
from reelcache.models.hints.hinted import Hinted
from reelcache.runs.folder import WEIGHTS
from reelcache.runs.settings import default_batch_videos
from reelcache.train.data.caption_table import CaptionTable, in_batches
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.imagined import ImaginedVideos
from reelcache.train.data.maps import to_device
from reelcache.train.data.training_data import TrainingData
from reelcache.train.data.videos import Statistics, VideoTable
from reelcache.train.hints import begin_with_words, fill_priors, fill_retrieval, keep_neighbours
from reelcache.train.loop.checkpoint import save_tensors
from reelcache.train.loop.fit import Metrics, Task
from reelcache.train.loop.stepper import Batch, Objective
from reelcache.train.objectives.losses import cross_entropy, self_critical
from reelcache.train.objectives.reward import CiderReward, DecodingReward
from reelcache.train.predict import search_table
from reelcache.train.trained import TrainedRun
from reelcache.train.word_embeddings import WordEmbeddings


def captioning_task(
    run: TrainedRun,
    store: Store,
    model: Captioner,
    statistics: Statistics | None,
    data: TrainingData,
    words: WordEmbeddings,
    imagined: ImaginedVideos | None = None,
) -> Task:
    settings, device = run.settings, next(model.parameters()).device
    train, val = data.learnt, data.val
    videos = VideoTable(store, run.inputs, data.train.examples, settings.model, device)
    if imagined is not None:
        videos.add_sentences(imagined.feature, imagined.draw(np.random.default_rng(0)))
    if statistics is None:
        statistics = videos.statistics() if settings.model.standardise else {}
    videos.standardise(statistics)
    captions = CaptionTable(train, run.vocabulary, settings.model.max_words)
    if isinstance(model, Hinted):
        fill_priors(model, run, train, videos, statistics, words)
        fill_retrieval(model, videos, captions)
        if not run.start:
            begin_with_words(model, captions)
    size = settings.fit.batch_videos or default_batch_videos(len(train.ids))
    reinforce, steady = settings.objective.self_critical, settings.fit.cuda_graphs and device.type == "cuda"
    objective = _objective(run, model, train, captions)

    def batches(random: np.random.Generator) -> Iterator[Batch]:
        if imagined is not None:
            vectors = imagined.draw(random)
            if imagined.feature in statistics:
                mean, spread = statistics[imagined.feature].cpu()
                vectors = (vectors - mean) / spread
            videos.tensors[imagined.feature]["vector"][-len(vectors) :] = vectors.to(device)
        keep_neighbours(model, videos)  # Not sooner, as a resumed run first loads its own tables.
        parts = in_batches(random.permutation(len(train.ids)), size)
        for rows, batch in zip(parts, videos.batches(parts), strict=True):
            text = (
                {"rows": to_device(rows, device)} if reinforce else captions.batch(rows, device, steady_shapes=steady)
            )
            yield {"videos": batch, **text}

    return Task(
        name=run.model,
        model=model,
        objective=objective,
        figure="reward" if reinforce else "loss",
        steps_per_epoch=math.ceil(len(train.ids) / size),
        batches=batches,
        validate=_Validation(run, store, model, statistics, val, size) if val.ids else None,
        rank=run.epoch_rank,
        key=run.key,
        keep=lambda weights, record: save_tensors(
            run.folder / WEIGHTS, {"model": weights, "statistics": statistics}, record
        ),
    )


def _objective(run: TrainedRun, model: Captioner, train: Corpus, captions: CaptionTable) -> Objective:
    """For ``weighted-xe`` this also sets the weights of ``captions``."""
    settings, max_words, device = run.settings.objective, run.settings.model.max_words, next(model.parameters()).device
    if settings.objective != "xe":
        if run.vocabulary.tokens_are_words:
            reward = CiderReward(captions, device, settings.bleu_weight)
        else:
            reward = DecodingReward(train, run.vocabulary, max_words, device, settings.bleu_weight)
        if settings.self_critical:
            max_tokens = run.vocabulary.max_tokens(max_words)
            return partial(self_critical, model, reward=reward, settings=settings, max_tokens=max_tokens)
        captions.weights = reward.caption_weights()
    return partial(cross_entropy, model, label_smoothing=settings.label_smoothing)


class _Validation:
    """Takes as many videos at once as a training step does, so it needs no more memory than one."""

    def __init__(
        self, run: TrainedRun, store: Store, model: Captioner, statistics: Statistics, val: Corpus, batch_size: int
    ) -> None:
        self._run, self._model, self._batch_size = run, model, batch_size
        device = next(model.parameters()).device
        self._videos = VideoTable(store, run.inputs, val.examples, run.settings.model, device)
        self._videos.standardise(statistics)
        self._captions = CaptionTable(val, run.vocabulary, run.settings.model.max_words)
        self._val = val

    @cached_property
    def _references(self) -> References:
        return References(dict(zip(self._val.ids, self._val.captions, strict=True)))

    def __call__(self) -> Metrics:
        videos = self._videos
        keep_neighbours(self._model, videos)
        parts = in_batches(np.arange(len(videos.ids)), self._batch_size)
        total = torch.zeros((), device=videos.device)
        for rows, batch in zip(parts, videos.batches(parts), strict=True):
            text = self._captions.batch(rows, videos.device, steady_shapes=False)
            total += cross_entropy(self._model, {"videos": batch, **text})[0] * len(text["targets"])
        metrics = {"val_loss": total.item() / int(self._captions.lengths.sum())}
        found = search_table(self._run, self._model, videos, self._run.validation)
        scores = self._references.score(dict(zip(videos.ids, found, strict=True))).corpus
        return metrics | {f"val_{key}": float(value) for key, value in scores.items()}
