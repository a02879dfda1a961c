"""Trains any captioner from a store alone."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.atomic import alone_in, clear_leftovers
from reelcache.cache_schema.attachments import attached_weights
from reelcache.cache_schema.examples import coarseness_warnings
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.cache_schema.word_vectors import WORD_FILES
from reelcache.devices import choose_device
from reelcache.errors import UsageError
from reelcache.models.registry import captioner_class, is_built_in, is_own_class
from reelcache.ngrams import DocumentFrequencies
from reelcache.progress import Progress
from reelcache.runs.folder import (
    ENSEMBLE,
    FEATURE_WEIGHTS,
    ITEMS,
    MODEL_SOURCE,
    NGRAMS,
    PROBE,
    VOCABULARY,
    WEIGHTS,
    claim_run_folder,
    frequencies_file,
)
from reelcache.runs.learnt import Learnt, item_prints, items_file, with_earlier
from reelcache.runs.places import remember_location, short_model_name
from reelcache.runs.settings import ModelSettings, resolve
from reelcache.seals import digest
from reelcache.train.captioning_task import captioning_task
from reelcache.train.continuing import grown_vocabulary, require_resumable, run_in, run_key, started_from
from reelcache.train.data.corpus import Corpus, training_corpora
from reelcache.train.data.roles import choose_inputs, made_from_captions
from reelcache.train.data.suitability import require_coverage, require_distinct_spans
from reelcache.train.held_out import learnt_by
from reelcache.train.lengths import note_cut_captions, with_room_for
from reelcache.train.loop.fit import Fit, Metrics, Task, training_on
from reelcache.train.own_models import make_probe
from reelcache.train.trained import TrainedRun, own_source
from reelcache.train.word_embeddings import EmbedWords, WordEmbeddings
from reelcache.trust import remember_module

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """``best`` is the kept epoch's line of ``metrics.jsonl``."""

    run: Path
    epochs: int
    best: dict[str, float]


def train_from_store(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str,
    features: Sequence[str],
    init: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    device: str,
    trust_code: bool,
    progress: Progress,
    on_epoch: Callable[[Metrics], None] | None,
    embed_words: EmbedWords,
) -> TrainingSummary:
    """The work of ``train_captioner``, which describes the arguments."""
    start = None if init is None else TrainedRun.open(init, trust_code=trust_code)
    if ENSEMBLE in (model, start and start.model):
        raise UsageError("An ensemble is not trained. Train its members, and join them with `reelcache ensemble`.")
    if start is not None and start.model != short_model_name(model)[0]:
        raise UsageError(f"--init {start.folder} is a {start.model} run, so --model must be {start.model}.")
    code = start.code if start else model
    chosen = resolve(captioner_class(code), settings, start.settings if start else None)
    if start is None and is_own_class(model):
        remember_module(model, own=True)
    if chosen.objective.self_critical and start is None:
        raise UsageError("Self-critical training refines a cross-entropy run. Name one with --init RUN.")
    target, source = choose_device(device), open_store(store)
    if start is not None:
        if features and set(features) != set(start.features):
            raise UsageError(f"--init {init} reads {', '.join(start.features)}, so --feature cannot differ.")
        start.require_features(source)
    inputs = start.inputs if start else choose_inputs(source, model, features, chosen.model)
    names = [entry.name for entry in inputs]
    is_new = not Path(out, WEIGHTS).exists()  # A run that has begun goes on with what it began with.
    if is_new and start is None:
        require_coverage(source, names, features)
    train, val = training_corpora(source, names)
    if is_new:
        require_distinct_spans(source, names, train.examples)
    for warning in coarseness_warnings([source[name] for name in names], [*train.examples, *val.examples]):
        logger.warning("%s", warning)
    run = TrainedRun(
        folder=Path(out),
        model=model,
        saved_settings=chosen.to_json(),
        validation=chosen.search,
        inputs=inputs,
        provenances=(start.provenances if start else {}) | _provenances(source, names),
        data=digest([train.digest(), val.digest()]),
        start=start.weights.digest if start else "",
    )
    run.code, run.settings, run.stores = code, chosen, run.places_of(source)
    run.name_model(model if is_own_class(model) else code)
    learnt = _learnt(source, names, train, val, start)
    if start is None:
        run.vocabulary = captioner_class(code).Vocabulary.count(train.flat, chosen.model.min_count)
    claim_run_folder(run.folder, [store])
    with alone_in(run.folder, refusal=f"Another training is using {out}. Wait for it, or choose a new --out."):
        clear_leftovers(run.folder)
        earlier = run_in(run.folder)
        if "max_words" not in settings and _length_is_open(run, start, earlier, learnt):
            run.settings = with_room_for(train, (start or run).vocabulary, chosen)
            run.saved_settings = run.settings.to_json()
        if earlier is not None:
            require_resumable(earlier, run, learnt, (train, val), start)
            run.vocabulary, run.validation = earlier.vocabulary, earlier.validation
            run.data, run.files = earlier.data, earlier.files
        elif start is not None:
            run.vocabulary = grown_vocabulary(start, train.flat, chosen.model.min_count)
        run.key = earlier.key if earlier else run_key(run, learnt)
        items = items_file(learnt)
        del learnt  # It is as large as the captions.
        logger.info(
            "Training %s on %s: %d examples with %d captions, %d for validation, %d words, on %s",
            *(model, ", ".join(names), len(train.ids), len(train.flat), len(val.ids), len(run.vocabulary), target),
        )
        note_cut_captions(train, run.vocabulary, run.settings.model.max_words)
        with training_on(target, chosen.fit.seed):
            network, statistics = started_from(start, run, target) if start else (run.build().to(target), None)
            words = WordEmbeddings(source, run.folder, embed_words, progress)
            task = captioning_task(run, source, network, statistics, train, val, words)
            fit = Fit(task, chosen.fit, run.folder, progress)
            run.write(_fixed_files(run, source, items, train, task))
            del items
            remember_location(source.location)
            if model_folder := short_model_name(code)[1]:
                remember_location(model_folder)
            if run.private_contents:
                logger.warning("Before you share %s: it holds %s", out, ", and ".join(run.private_contents))
            best = fit.run(on_epoch)
    return TrainingSummary(run.folder, len(fit.history), best)


def _length_is_open(run: TrainedRun, start: TrainedRun | None, earlier: TrainedRun | None, learnt: Learnt) -> bool:
    """Whether ``max_words`` is left to the captions: no model has set it, nor any run that has had these captions."""
    max_words = run.settings.model.max_words
    if earlier is not None and earlier.saved_settings.get("max_words") == max_words:
        return False
    if start is None:
        return max_words == ModelSettings.max_words
    known = {item.captions for item in (start.learnt or {}).get("train", ())}
    return any(item.captions not in known for item in learnt["train"])


def _learnt(store: Store, names: Sequence[str], train: Corpus, val: Corpus, start: TrainedRun | None) -> Learnt:
    own = {role: item_prints(store, names, part.items) for role, part in (("train", train), ("val", val))}
    return own if start is None else with_earlier(own, learnt_by(start, store))


def _fixed_files(run: TrainedRun, store: Store, items: bytes, train: Corpus, task: Task) -> dict[str, bytes]:
    files = {
        VOCABULARY: json.dumps(run.vocabulary.words, indent=1, ensure_ascii=False).encode(),
        ITEMS: items,
    }
    if run.settings.search.candidates:
        files[NGRAMS] = frequencies_file(DocumentFrequencies.of_documents(train.captions))
    if not is_built_in(run.model):
        batch = next(iter(task.batches(np.random.default_rng(0))))
        files[PROBE] = json.dumps(make_probe(run.build_without_hints, batch["videos"])).encode()
    if source := own_source(run.code):
        files[MODEL_SOURCE] = source
    for name in run.features:
        for file, data in attached_weights(store, name).items():
            if not file.startswith(WORD_FILES):
                files[f"{FEATURE_WEIGHTS}/{name}/{file}"] = data
    return files


def _provenances(store: Store, names: Sequence[str]) -> dict[str, Provenance]:
    provenances = {key: provenance for name in names for key, provenance in lineage_of(store, name).items()}
    for name, provenance in provenances.items():
        if provenance.has_random_weights:
            logger.warning("%s was extracted with RANDOM WEIGHTS, so this run's captions will mean little", name)
    for name in names:
        if made_from_captions(store, name):
            logger.warning("%s is made from the annotations, so it may give the captions away", name)
    return provenances
