"""``train_concepts``: runs the three stages, and redoes only those whose inputs have changed."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from reelcache.atomic import alone_in, replace_file, replace_json
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.devices import choose_device
from reelcache.errors import ReelcacheError
from reelcache.models.cmg.concept_attention import ConceptAttention
from reelcache.models.cmg.localizer import Localizer
from reelcache.models.cmg.localizer_files import DESCRIPTION, LOCALIZER_FORMAT, TAGGER_PREFIX, WEIGHTS
from reelcache.models.cmg.tagger import Tagger
from reelcache.models.vocabulary import Vocabulary
from reelcache.outputs import checked_path, claim_folder
from reelcache.progress import Progress, silent
from reelcache.runs.settings import FitSettings
from reelcache.train.concepts import classes as concept_classes
from reelcache.train.concepts.attention import Split, attention_task, masks_of
from reelcache.train.concepts.classes import Classes
from reelcache.train.concepts.digests import INPUTS, Digests
from reelcache.train.concepts.localizer import localizer_task
from reelcache.train.concepts.settings import ConceptSettings, concept_settings, mask_shift_for
from reelcache.train.concepts.tagging import Examples, activation_masks, new_tagger, tagger_task
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import Corpus, training_corpora
from reelcache.train.data.maps import MapTable
from reelcache.train.data.roles import of_type, the_one
from reelcache.train.loop.fit import Fit, Metrics, Task, training_on

logger = logging.getLogger(__name__)

MASKS = "pseudo_masks"
_CLASSES, _SYNONYMS = "classes.txt", "synonyms.txt"
_STAGES = ("attention", "tagger", "localizer", "masks")
_ATTENTION_SETTINGS = (
    *("seed", "attention_batch", "attention_rate", "hidden", "dropout"),
    *("frames", "grid", "margin", "alignment", "coverage"),
)
_TAGGER_SETTINGS = ("seed", "tagger_epochs", "tagger_rate", "folds")
_MASK_SETTINGS = ("mask_threshold", "mask_scaling")
_LOCALIZER_SETTINGS = ("seed", "localizer_batch", "localizer_rate", "localizer_width", "positive_weight")


@dataclass(frozen=True)
class ConceptSummary:
    """The classes, and the metrics of each trained stage's kept epoch. A stage that did not run has none."""

    classes: list[str]
    attention: dict[str, float]
    localizer: dict[str, float]
    tagger: dict[str, float] = field(default_factory=dict)


def train_concepts(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    feature: str | None = None,
    classes: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> ConceptSummary:
    """Learn a concept localizer from the training captions and cached keyframe maps, into the folder ``out``.

    ``feature`` names the maps when the store has several. ``classes`` is a list of concepts to use in place of the
    captions' commonest nouns. The same call resumes, and follows edits of ``classes.txt`` and ``synonyms.txt``.
    """
    chosen = _settings(settings or {}, Path(out))
    source, folder, target = open_store(store), Path(out), choose_device(device)
    maps = source[feature or the_one(of_type(source, "maps", ()), "the keyframe maps")]
    if maps.provenance.type != "maps":
        raise ReelcacheError(
            f"{maps.name!r} is of type {maps.provenance.type}. Concepts need a feature with output=maps."
        )
    corpora = [corpus for corpus in training_corpora(source, [maps.name]) if corpus.ids]
    if any(corpus.ids != corpus.items for corpus in corpora):
        raise ReelcacheError(
            f"Concepts are learnt from captions of whole videos, and {store} has timed ones. Learn them on a store of "
            "clips, or train with --set concepts=off."
        )
    checked_path(folder, [store])
    # A list of classes or synonyms may be put there beforehand, and is then read.
    recognised = any((folder / stage / INPUTS).exists() for stage in _STAGES)
    claim_folder(folder, "localizer", (DESCRIPTION, WEIGHTS, INPUTS, *_STAGES), recognised=recognised)
    with alone_in(folder, refusal=f"Another training is using {out}. Wait for it, or choose a new --out."):
        found = _classes(folder, corpora[0], chosen.classes, classes)
        logger.info("%d concepts: %s", len(found), ", ".join(found))
        with training_on(target, chosen.seed):
            stages = _Stages(source, maps, corpora, found, folder, chosen, target, progress)
            if chosen.mask_source == "attention":
                masks, metrics = stages.attention()
                return ConceptSummary(list(found), metrics, stages.localizer(masks, None))
            tagger, masks, metrics = stages.tagger()
            return ConceptSummary(list(found), {}, stages.localizer(masks, tagger), metrics)


def _settings(given: Mapping[str, Any], folder: Path) -> ConceptSettings:
    """Only ``mask_source`` changes the source of masks, so a folder that has used the other one must be told."""
    chosen = concept_settings(given, what="--set")
    if "mask_source" not in given and (folder / "attention").is_dir() and not (folder / "tagger").is_dir():
        raise ReelcacheError(
            f"{folder} was trained with mask_source=attention. Set that to go on with it, or set "
            "mask_source=activations to replace its localizer."
        )
    return chosen


def _classes(folder: Path, train: Corpus, count: int, given: str | os.PathLike[str] | None) -> Classes:
    """A list that the user has edited is never replaced, and one that was supplied only by supplying another."""
    path, synonyms_path, digests = folder / _CLASSES, folder / _SYNONYMS, Digests(folder)
    made = digests.read(folder)
    if given is not None:
        wanted = concept_classes.read_classes(Path(given))
        there = digests.of(concept_classes.read_classes(path)) if path.exists() else None
        if there not in (None, digests.of(wanted), made.get("classes"), made.get("supplied")):
            raise ReelcacheError(f"{path} is a list of your own. Move it away, or leave out --classes to use it.")
        if there != digests.of(wanted):
            replace_file(path, concept_classes.format_classes(wanted).encode())
            digests.write(folder, {"supplied": digests.of(wanted)})
        return wanted
    if path.exists() and made.get("classes") != digests.of(concept_classes.read_classes(path)):
        return concept_classes.read_classes(path)
    if not synonyms_path.exists():
        replace_file(synonyms_path, concept_classes.SHIPPED_SYNONYMS.read_bytes())
    synonyms = concept_classes.read_groups(synonyms_path)
    inputs = digests.of(digests.of_corpus(train), synonyms, count)
    if not path.exists() or made["inputs"] != inputs:
        logger.info("Parsing %d captions for their nouns", len(train.flat))
        found = concept_classes.top_classes(concept_classes.head_nouns(train.flat), synonyms, count)
        replace_file(path, concept_classes.format_classes(found).encode())
        digests.write(folder, {"inputs": inputs, "classes": digests.of(found)})
    return concept_classes.read_classes(path)


class _Stages:
    def __init__(
        self,
        store: Store,
        maps: Feature,
        corpora: Sequence[Corpus],
        classes: Classes,
        folder: Path,
        settings: ConceptSettings,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self._store, self._maps, self._classes, self._folder = store, maps, classes, folder
        self._settings, self._device, self._progress = settings, device, progress
        seen = {word for caption in corpora[0].flat for word in caption}
        if unseen := [name for name, words in classes.items() if not seen.intersection(words)]:
            logger.warning(
                "No training caption names these concepts, so they will never be found: %s", ", ".join(unseen)
            )
        self._vocabulary = Vocabulary.count(corpora[0].flat, None)
        longest = max(len(caption) for corpus in corpora for caption in corpus.flat)
        self._splits = [
            Split(corpus, CaptionTable(corpus, self._vocabulary, longest), MapTable(maps, corpus.examples, device))
            for corpus in corpora
        ]
        self._channels = self._splits[0].maps.row_shape[0]
        checksums = [maps.records[item_id].checksum for corpus in corpora for item_id in corpus.ids]
        self._digests = Digests(folder)
        captions = list(map(self._digests.of_corpus, corpora))
        self._data = self._digests.of(maps.provenance.fingerprint, checksums, captions)

    def _chosen(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: getattr(self._settings, name) for name in names}

    def _fit(self, task: Task, inputs: dict[str, Any], **settings: Any) -> Metrics:
        folder = self._folder / task.name
        if self._digests.read(folder) not in ({}, inputs):
            logger.info("%s starts afresh, as its settings or inputs have changed", task.name)
            shutil.rmtree(folder)
        folder.mkdir(exist_ok=True)
        self._digests.write(folder, inputs)
        common: dict[str, Any] = {"clip_norm": 5.0, "average_epochs": 0} | self._chosen(("seed", "cuda_graphs"))
        return Fit(task, FitSettings(**common | settings), folder, self._progress).run()

    def tagger(self) -> tuple[Tagger, Feature, Metrics]:
        settings, classes = self._settings, self._classes
        train, *val = [Examples(split.corpus, split.maps, classes) for split in self._splits]
        model, chosen = new_tagger(train, settings.folds), self._chosen(_TAGGER_SETTINGS)
        inputs = {"data": self._data, "classes": self._digests.of(classes)}
        best = self._fit(
            tagger_task(model, train, val[0] if val else None),
            inputs | chosen,
            epochs=settings.tagger_epochs,
            patience=settings.tagger_epochs,
            learning_rate=settings.tagger_rate,
            schedule="cosine",
        )
        masks = self._masks(
            lambda split: activation_masks(model, split.corpus, split.maps, classes, settings),
            chosen,
            {"tagger": self._digests.of(inputs, best["epoch"], best["loss"])},
        )
        return model, masks, best

    def attention(self) -> tuple[Feature, Metrics]:
        settings, (train, *val) = self._settings, self._splits
        with training_on(self._device, settings.seed):
            model = ConceptAttention(
                self._channels, len(self._vocabulary), hidden=settings.hidden, dropout=settings.dropout
            )
        task = attention_task(model.to(self._device), train, val[0] if val else None, self._vocabulary, settings)
        best = self._fit(
            task,
            {"data": self._data} | self._chosen(_ATTENTION_SETTINGS),
            epochs=settings.attention_epochs,
            patience=settings.attention_patience,
            learning_rate=settings.attention_rate,
        )
        class_of = {word: number for number, words in enumerate(self._classes.values()) for word in words}
        class_of_word = np.array([class_of.get(word, -1) for word in self._vocabulary.words])
        masks = self._masks(
            lambda split: masks_of(model, split, class_of_word, len(self._classes), settings),
            self._chosen(_ATTENTION_SETTINGS),
            {"attention": self._digests.of(self._data, best["epoch"], best["loss"], self._classes)},
        )
        return masks, best

    def _masks(
        self,
        make: Callable[[Split], Iterator[tuple[str, np.ndarray]]],
        settings: dict[str, Any],
        identity: dict[str, str],
    ) -> Feature:
        """Kept in the store or, where that cannot be written to, in a small one beside the localizer."""
        home = self._store if self._store.contents.is_writable() else create_store(self._folder / "masks")
        home.refresh()  # Another run may have left its masks while this one was training.
        provenance = Provenance(
            kind="pseudo_masks",
            type="masks",
            settings=settings | self._chosen(_MASK_SETTINGS),
            identity={"inputs": {self._maps.name: self._maps.provenance.fingerprint}, **identity},
            labels={"classes": list(self._classes)},
        )
        held = home[MASKS].provenance if MASKS in home else provenance
        if held.type == "masks" and held.fingerprint != provenance.fingerprint:
            with home.writer() as writer:
                writer.remove_feature(MASKS)
        with home.writer() as writer:
            writer.declare(MASKS, provenance)
            for split in self._splits:
                ids = split.corpus.ids
                if MASKS in home and all(item_id in home[MASKS] for item_id in ids):
                    continue
                for done, (item_id, values) in enumerate(make(split), start=1):
                    times = self._maps.read(item_id, ["times"]) if "times" in self._maps.fields else {}
                    writer.add(
                        MASKS, item_id, {"values": values} | times, Source(hash=self._maps.records[item_id].checksum)
                    )
                    self._progress("pseudo masks", done, len(ids))
        return home[MASKS]

    def localizer(self, masks: Feature, tagger: Tagger | None) -> Metrics:
        settings = self._settings
        with training_on(self._device, settings.seed):
            model = Localizer(channels=self._channels, classes=len(self._classes), width=settings.localizer_width)
        train, *val = [(split.maps, MapTable(masks, split.corpus.examples, self._device)) for split in self._splits]
        best = self._fit(
            localizer_task(model.to(self._device), train, val[0] if val else None, settings),
            {"masks": masks.provenance.fingerprint} | self._chosen(_LOCALIZER_SETTINGS),
            epochs=settings.localizer_epochs,
            patience=settings.localizer_patience,
            learning_rate=settings.localizer_rate,
            average_epochs=0 if tagger is None else 1,
        )
        state = model.state_dict()
        description: dict[str, Any] = {
            "format": 1,  # Which has no tagger. These bytes are in the fingerprint of the concepts.
            "maps": self._maps.name,
            "fingerprint": self._maps.provenance.fingerprint,
            "channels": self._channels,
            "width": settings.localizer_width,
            "classes": list(self._classes),
        }
        if tagger is not None:
            state |= tagger.state_dict(prefix=TAGGER_PREFIX)
            sizes = {"folds": settings.folds, "frames": len(tagger.keys)}
            shift = mask_shift_for(self._maps.provenance) if settings.mask_shift is None else settings.mask_shift
            description |= {"format": LOCALIZER_FORMAT, "tagger": sizes, "shift": shift}
        weights = {key: value.cpu().contiguous() for key, value in state.items()}
        # The description goes first and comes back last, so that it never stands beside other weights.
        (self._folder / DESCRIPTION).unlink(missing_ok=True)
        replace_file(self._folder / WEIGHTS, safetensors.torch.save(weights))
        replace_json(self._folder / DESCRIPTION, description)
        return best
