"""Trains any captioner from a store alone."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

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
from reelcache.runs.settings import ModelSettings, RunSettings, resolve
from reelcache.seals import digest
from reelcache.train.baseline import BaselineComparison, compare_with_baseline
from reelcache.train.captioning_task import captioning_task
from reelcache.train.consensus_search import training_frequencies
from reelcache.train.continuing import grown_vocabulary, require_resumable, run_in, run_key, started_from
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.imagined import ImaginedVideos, embedding_stride, video_sample
from reelcache.train.data.roles import choose_inputs, made_from_captions, require_imaginable, sentence_feature
from reelcache.train.data.sentences import read_sentences
from reelcache.train.data.suitability import require_coverage, require_distinct_spans
from reelcache.train.data.training_data import TrainingData, training_data
from reelcache.train.defaults import inherited_defaults, phrase_length, still_suited, suited_defaults
from reelcache.train.held_out import learnt_by
from reelcache.train.lengths import note_cut_captions, with_room_for
from reelcache.train.loop.fit import Fit, Metrics, Task, training_on
from reelcache.train.own_models import make_probe
from reelcache.train.sentence_embeddings import sentence_embeddings
from reelcache.train.text_sides import GetTextSides, TextSides
from reelcache.train.trained import TrainedRun, own_source
from reelcache.train.word_embeddings import WordEmbeddings
from reelcache.trust import remember_module

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSummary:
    """``best`` is the kept epoch's line of ``metrics.jsonl``.

    ``baseline`` compares the run with one caption for everything. It is ``None`` without validation videos, and if the
    run was finished already.
    """

    run: Path
    epochs: int
    best: dict[str, float]
    baseline: BaselineComparison | None = None


def train_from_store(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str,
    features: Sequence[str],
    init: str | os.PathLike[str] | None,
    sentences: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
    device: str,
    trust_code: bool,
    progress: Progress,
    on_epoch: Callable[[Metrics], None] | None,
    text_sides: Callable[[str, bool], TextSides],
) -> TrainingSummary:
    """The work of ``train_captioner``, which describes the arguments.

    ``text_sides`` is given the device, and whether bfloat16 is allowed.
    """
    start = None if init is None else TrainedRun.open(init, trust_code=trust_code)
    code = start.code if start and start.model != ENSEMBLE else model
    plain = _plain_settings(model, code, settings, start, has_sentences=sentences is not None)
    if start is None and is_own_class(model):
        remember_module(model, own=True)
    groups = [] if sentences is None else read_sentences(sentences)
    target, source, folder = choose_device(device), open_store(store), Path(out)
    if start is not None:
        if features and set(features) != set(start.features):
            raise UsageError(f"--init {init} reads {', '.join(start.features)}, so --feature cannot differ.")
        start.require_features(source)
    names = start.features if start else [entry.name for entry in choose_inputs(source, model, features, plain.model)]
    is_new = not (folder / WEIGHTS).exists()  # A run that has begun goes on with what it began with.
    if is_new and start is None:
        require_coverage(source, names, features)
    data = training_data(source, names, groups)
    if is_new:
        require_distinct_spans(source, names, data.train.examples)
    if groups:
        joint = sentence_feature(source, names)
        if start is None and not data.train.ids:  # No other feature could be learnt.
            features = names = [joint]
    get_text_sides = partial(text_sides, str(target), plain.fit.bfloat16)
    words = WordEmbeddings(source, folder, get_text_sides, progress)
    if begun := run_in(folder):
        suited = still_suited(begun.suited, settings)
    elif start is not None:
        suited = inherited_defaults(start.suited, settings)
    else:
        suited = suited_defaults(model, plain, settings, data, store=source, names=names, words=words)
    chosen = resolve(captioner_class(code), settings, start.settings if start else None, suited)
    inputs = start.inputs if start else choose_inputs(source, model, features, chosen.model)
    if groups:
        require_imaginable(source, inputs, alone=start is None and not data.train.ids)
    examples = [*data.train.examples, *data.val.examples]
    for warning in coarseness_warnings([source[name] for name in names], examples):
        logger.warning("%s", warning)
    run = TrainedRun(
        folder=folder,
        model=model,
        saved_settings=chosen.to_json(),
        validation=chosen.search,
        suited=suited,
        phrase_length=phrase_length(data, suited, start),
        inputs=inputs,
        provenances=(start.provenances if start else {}) | _provenances(source, names),
        data=digest([data.learnt.digest(), data.val.digest()]),
        sentences=digest(groups) if groups else "",
        start=start.weights.digest if start else "",
    )
    run.code, run.settings, run.stores = code, chosen, run.places_of(source)
    run.name_model(model if is_own_class(model) else code)
    claim_run_folder(folder, [store, sentences] if sentences else [store])
    with alone_in(folder, refusal=f"Another training is using {out}. Wait for it, or choose a new --out."):
        clear_leftovers(folder)
        items = _settle(run, source, data, start, may_lengthen="max_words" not in settings)
        _announce(run, model, data, target)
        imagined = _imagined(source, joint, data, get_text_sides, progress) if groups else None
        with training_on(target, chosen.fit.seed):
            network, statistics = started_from(start, run, target) if start else (run.build().to(target), None)
            task = captioning_task(run, source, network, statistics, data, words, imagined)
            fit = Fit(task, chosen.fit, folder, progress)
            run.write(_fixed_files(run, source, items, data, task))
            del items
            remember_location(source.location)
            if model_folder := short_model_name(code)[1]:
                remember_location(model_folder)
            if run.private_contents:
                logger.warning("Before you share %s: it holds %s", out, ", and ".join(run.private_contents))
            summary = TrainingSummary(folder, best=fit.run(on_epoch), epochs=len(fit.history))
        if fit.was_finished or not data.val.ids:
            return summary
        del network, task, fit  # The comparison loads the kept weights, as any use of the run will.
        return replace(summary, baseline=compare_with_baseline(run, source, data, str(target)))


def _plain_settings(
    model: str, code: str, given: Mapping[str, Any], start: TrainedRun | None, *, has_sentences: bool
) -> RunSettings:
    """The settings before the data is known. Arguments that do not go together are refused here."""
    if ENSEMBLE in (model, start and start.model):
        raise UsageError("An ensemble is not trained. Train its members, and join them with `reelcache ensemble`.")
    if start is not None and start.model != short_model_name(model)[0]:
        raise UsageError(f"--init {start.folder} is a {start.model} run, so --model must be {start.model}.")
    settings = resolve(captioner_class(code), given, start.settings if start else None)
    if settings.objective.self_critical and start is None:
        raise UsageError("Self-critical training refines a cross-entropy run. Name one with --init RUN.")
    if has_sentences and settings.objective.objective != "xe":
        raise UsageError(
            f"objective={settings.objective.objective} compares a video's captions, so leave out --sentences."
        )
    return settings


def _settle(
    run: TrainedRun, store: Store, data: TrainingData, start: TrainedRun | None, *, may_lengthen: bool
) -> bytes:
    """Give the run its vocabulary, length and key, or those of the run that it resumes. Returns its ``ITEMS``."""
    earlier, min_count = run_in(run.folder), run.settings.model.min_count
    learnt = _learnt(store, run.features, data.train, data.val, start)
    if start is None:
        run.vocabulary = captioner_class(run.code).Vocabulary.count(data.learnt.flat, min_count)
    if may_lengthen and _length_is_open(run, start, earlier, learnt):
        run.settings = with_room_for(data.learnt, (start or run).vocabulary, run.settings)
        run.saved_settings = run.settings.to_json()
    if earlier is not None:
        require_resumable(earlier, run, learnt, (data.train, data.val), start)
        run.vocabulary, run.validation = earlier.vocabulary, earlier.validation
        run.data, run.files = earlier.data, earlier.files
        run.has_first_consensus, run.phrase_length = earlier.has_first_consensus, earlier.phrase_length
    elif start is not None:
        run.vocabulary = grown_vocabulary(start, data.learnt.flat, min_count)
    run.key = earlier.key if earlier else run_key(run, learnt)
    return items_file(learnt)


def _imagined(
    store: Store, name: str, data: TrainingData, text_sides: GetTextSides, progress: Progress
) -> ImaginedVideos:
    annotations = store.annotation_columns()
    videos = video_sample(store, name, set(annotations.column("ids")[annotations.column("splits") == "test"].tolist()))
    read = data.sentences[:: embedding_stride(len(data.sentences))]
    embeddings = torch.from_numpy(sentence_embeddings(store, name, read, text_sides, progress))
    return ImaginedVideos(name, data.group_words, embeddings, videos)


def _announce(run: TrainedRun, model: str, data: TrainingData, device: torch.device) -> None:
    sentences = f" and {len(data.sentences)} sentences" if data.sentences else ""
    logger.info(
        "Training %s on %s: %d examples with %d captions%s, %d for validation, %d words, on %s",
        *(model, ", ".join(run.features), len(data.train.ids), len(data.train.flat), sentences),
        *(len(data.val.ids), len(run.vocabulary), device),
    )
    note_cut_captions(data.learnt, run.vocabulary, run.settings.model.max_words)


def _length_is_open(run: TrainedRun, start: TrainedRun | None, earlier: TrainedRun | None, learnt: Learnt) -> bool:
    """Whether ``max_words`` is left to the captions: no model has set it, nor any run that has had these captions."""
    max_words = run.settings.model.max_words
    if earlier is not None and earlier.saved_settings.get("max_words") == max_words:
        return False
    if start is None:
        return max_words == ModelSettings.max_words
    known = {item.captions for item in (start.learnt or {}).get("train", ())}
    return run.sentences not in ("", start.sentences) or any(item.captions not in known for item in learnt["train"])


def _learnt(store: Store, names: Sequence[str], train: Corpus, val: Corpus, start: TrainedRun | None) -> Learnt:
    own = {role: item_prints(store, names, part.items) for role, part in (("train", train), ("val", val))}
    return own if start is None else with_earlier(own, learnt_by(start, store))


def _fixed_files(run: TrainedRun, store: Store, items: bytes, data: TrainingData, task: Task) -> dict[str, bytes]:
    files = {
        VOCABULARY: json.dumps(run.vocabulary.words, indent=1, ensure_ascii=False).encode(),
        ITEMS: items,
    }
    if run.settings.search.candidates:
        files[NGRAMS] = frequencies_file(training_frequencies(run, data.documents))
    if not is_built_in(run.model):
        batch = next(iter(task.batches(np.random.default_rng(0))))
        files[PROBE] = json.dumps(make_probe(run.build_without_hints, batch["videos"])).encode()
    if source := own_source(run.code):
        files[MODEL_SOURCE] = source
    for name in run.features:
        for file, content in attached_weights(store, name).items():
            if not file.startswith(WORD_FILES):
                files[f"{FEATURE_WEIGHTS}/{name}/{file}"] = content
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
