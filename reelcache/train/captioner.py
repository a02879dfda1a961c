"""``train_captioner``: trains any captioner from a store alone."""

import dataclasses
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from reelcache.cache_schema.attachments import restore_weights
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.devices import choose_device
from reelcache.errors import ReelcacheError, UsageError
from reelcache.eval.metrics import References
from reelcache.models.captioner import Captioner
from reelcache.models.registry import captioner_class, foreign_keys
from reelcache.models.settings import CaptionerSettings, GraphSettings, TrainSettings
from reelcache.progress import Progress, silent
from reelcache.runs.folder import CHECKPOINT, DESCRIPTION, FEATURE_WEIGHTS, WEIGHTS, epoch_rank
from reelcache.settings import build, option_names
from reelcache.train.data.caption_table import CaptionTable, in_batches
from reelcache.train.data.corpus import Corpus, training_corpora
from reelcache.train.data.maps import to_device
from reelcache.train.data.roles import choose_inputs
from reelcache.train.data.videos import Statistics, VideoTable
from reelcache.train.loop.checkpoint import save_tensors
from reelcache.train.loop.fit import Fit, Metrics, Task, training_on
from reelcache.train.loop.stepper import Batch
from reelcache.train.objectives.losses import cross_entropy, self_critical
from reelcache.train.objectives.reward import CiderReward, DecodingReward
from reelcache.train.predict import search_table
from reelcache.train.trained import TrainedRun

logger = logging.getLogger(__name__)

_BATCH_VIDEOS = 32
_SELF_CRITICAL_DEFAULTS = {"learning_rate": 5e-5, "epochs": 30}
_FREE_ON_RESUME = ("epochs", "patience", "cuda_graphs", "tensorboard")
_FREE_AFTER_INIT = ("dropout", "graph_dropout")


@dataclass(frozen=True)
class TrainingSummary:
    """``best`` is the kept epoch's line of ``metrics.jsonl``."""

    run: Path
    epochs: int
    best: dict[str, float]


def train_captioner(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str = "lstm",
    features: Sequence[str] = (),
    init: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> TrainingSummary:
    """Train ``model`` on the store's train split into the folder ``out``, keeping the epoch of best validation CIDEr.

    ``model`` is a name, such as ``lstm``, or ``module:Class``. ``features`` default to all that suit it.
    ``init`` starts from another run's weights, vocabulary and features. ``settings`` are those of ``--set``.
    The same call resumes an interrupted run.
    """
    start = None if init is None else TrainedRun.read(init)
    chosen = _settings(model, settings or {}, start)
    target, source = choose_device(device), open_store(store)
    if start is not None:
        if features and set(features) != set(start.features):
            raise UsageError(f"--init {init} reads {', '.join(start.features)}, so --feature cannot differ.")
        start.require_features(source)
    inputs = start.inputs if start else choose_inputs(source, model, features, chosen)
    names = [entry.name for entry in inputs]
    train, val = training_corpora(source, names)
    run = TrainedRun(
        folder=Path(out),
        model=model,
        saved_settings=dataclasses.asdict(chosen),
        inputs=inputs,
        provenances=(start.provenances if start else {}) | _provenances(source, names),
        data=xxhash.xxh3_64_hexdigest((train.digest() + val.digest() + (start.data if start else "")).encode()),
    )
    run.settings = chosen
    counted = captioner_class(model).Vocabulary.count
    run.vocabulary = start.vocabulary if start else counted(train.flat, chosen.min_count)
    run.remember_store(source)
    _require_resumable(run)
    logger.info(
        "Training %s on %s: %d items with %d captions, %d for validation, %d words, on %s",
        *(model, ", ".join(names), len(train.ids), len(train.flat), len(val.ids), len(run.vocabulary), target),
    )
    with training_on(target, chosen.seed):
        network, statistics = start.load(target, chosen) if start else (run.build().to(target), None)
        fit = Fit(captioning_task(run, source, network, statistics, train, val), chosen, run.folder, progress)
        run.write(run.vocabulary.words)
        for name in names:
            restore_weights(source, name, run.folder / FEATURE_WEIGHTS / name)
        best = fit.run()
    return TrainingSummary(run.folder, len(fit.history), best)


def checked_settings(model: str, given: Mapping[str, Any]) -> CaptionerSettings:
    cls = captioner_class(model).Settings
    foreign = {key: value for key, value in given.items() if key in foreign_keys(cls)}
    build(TrainSettings, foreign, what="--set")
    return build(cls, {key: value for key, value in given.items() if key not in foreign}, what="--set")


def _settings(model: str, given: Mapping[str, Any], start: TrainedRun | None) -> CaptionerSettings:
    kind = captioner_class(model)
    if unused := sorted(foreign_keys(kind.Settings) & given.keys()):
        logger.warning("%s has no use for %s", model, ", ".join(unused))
    defaults: dict[str, Any] = {} if kind.capturable else {"cuda_graphs": False}
    if given.get("objective") == "self-critical":
        if start is None:
            raise UsageError("Self-critical training refines a cross-entropy run. Name one with --init RUN.")
        defaults |= _SELF_CRITICAL_DEFAULTS
    if start is None:
        return checked_settings(model, {**defaults, **given})
    if start.model != model:
        raise UsageError(f"--init {start.folder} is a {start.model} run, so --model must be {start.model}.")
    free = set(option_names(TrainSettings)) - set(option_names(GraphSettings))
    shape = [key for key in option_names(kind.Settings) if key not in free]
    inherited = {key: getattr(start.settings, key) for key in [*shape, "beam", "length_penalty"]}
    chosen = checked_settings(model, {**defaults, **inherited, **given})
    if changed := [key for key in shape if getattr(chosen, key) != inherited[key] and key not in _FREE_AFTER_INIT]:
        raise UsageError(f"{', '.join(changed)} shape the model, so they cannot differ from those of --init.")
    return chosen


def _provenances(store: Store, names: Sequence[str]) -> dict[str, Provenance]:
    provenances = {key: provenance for name in names for key, provenance in lineage_of(store, name).items()}
    for name, provenance in provenances.items():
        if provenance.has_random_weights:
            logger.warning("%s was extracted with RANDOM WEIGHTS, so this run's captions will mean little", name)
    return provenances


def _require_resumable(run: TrainedRun) -> None:
    """An existing run is carried on or left alone, never overwritten."""
    present = {name for name in (DESCRIPTION, WEIGHTS, CHECKPOINT) if (run.folder / name).exists()}
    if DESCRIPTION not in present or len(present) == 1:
        return
    earlier = TrainedRun.read(run.folder)
    before, now = dataclasses.asdict(earlier.settings), dataclasses.asdict(run.settings)
    differences = [
        f"{key} was {before.get(key)}, now {value}"
        for key, value in now.items()
        if before.get(key) != value and key not in _FREE_ON_RESUME
    ]
    fingerprints = [{name: each.provenances[name].fingerprint for name in each.features} for each in (earlier, run)]
    for what, differs in (
        ("the model", earlier.model != run.model),
        ("the features", fingerprints[0] != fingerprints[1] or earlier.inputs != run.inputs),
        ("the captions, splits or starting run", earlier.data != run.data),
    ):
        differences += [f"{what} changed"] * differs
    if differences:
        raise ReelcacheError(f"{run.folder} holds another run: {'; '.join(differences)}. Choose a new --out.")
    if CHECKPOINT not in present:
        raise ReelcacheError(f"{run.folder} has no {CHECKPOINT} to resume from. Choose a new --out, with --init.")


def captioning_task(
    run: TrainedRun, store: Store, model: Captioner, statistics: Statistics | None, train: Corpus, val: Corpus
) -> Task:
    settings, device = run.settings, next(model.parameters()).device
    videos = VideoTable(store, run.inputs, train.ids, settings, device)
    if statistics is None:
        statistics = videos.statistics() if settings.standardise else {}
    videos.standardise(statistics)
    captions = CaptionTable(train, run.vocabulary, settings.max_words)
    # A small set learns far more in an epoch of small batches, which on a CPU takes no longer.
    size = settings.batch_videos or max(1, min(_BATCH_VIDEOS, int(0.4 * math.sqrt(len(train.ids)))))
    reinforce, steady = settings.objective == "self-critical", settings.cuda_graphs and device.type == "cuda"
    objective = partial(cross_entropy, model, label_smoothing=settings.label_smoothing)
    if settings.objective != "xe":
        if run.vocabulary.tokens_are_words:
            reward = CiderReward(captions, device)
        else:
            reward = DecodingReward(train, run.vocabulary, settings.max_words, device)
        if reinforce:
            longest = run.vocabulary.max_tokens(settings.max_words)
            objective = partial(self_critical, model, reward=reward, settings=settings, max_tokens=longest)
        else:
            captions.weights = reward.consensus()

    def batches(random: np.random.Generator) -> Iterator[Batch]:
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
        validate=_Validation(run, store, model, statistics, val, device) if val.ids else None,
        rank=epoch_rank,
        keep=lambda weights, best: save_tensors(
            run.folder / WEIGHTS, {"model": weights, "statistics": statistics}, best
        ),
    )


class _Validation:
    def __init__(
        self, run: TrainedRun, store: Store, model: Captioner, statistics: Statistics, val: Corpus, device: torch.device
    ) -> None:
        self._run, self._model = run, model
        self._videos = VideoTable(store, run.inputs, val.ids, run.settings, device)
        self._videos.standardise(statistics)
        self._captions = CaptionTable(val, run.vocabulary, run.settings.max_words)
        self._references = References(dict(zip(val.ids, val.captions, strict=True)))

    def __call__(self) -> Metrics:
        videos = self._videos
        parts = in_batches(np.arange(len(videos.ids)), _BATCH_VIDEOS * (4 if videos.device.type == "cuda" else 1))
        total = torch.zeros((), device=videos.device)
        for rows, batch in zip(parts, videos.batches(parts), strict=True):
            text = self._captions.batch(rows, videos.device, steady_shapes=False)
            total += cross_entropy(self._model, {"videos": batch, **text})[0] * len(text["targets"])
        found = search_table(self._run, self._model, videos, self._run.settings.beam)
        scores = self._references.score(dict(zip(videos.ids, found, strict=True))).corpus
        loss = total.item() / int(self._captions.lengths.sum())
        return {"val_loss": loss} | {f"val_{key}": float(value) for key, value in scores.items()}
