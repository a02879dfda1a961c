"""A run's folder: all that is needed to score a trained captioner and to caption new files with it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from reelcache.atomic import replace_file
from reelcache.cache_schema.container.tables import is_safe_name
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.ngrams import DocumentFrequencies
from reelcache.outputs import Location, checked_path, claim_folder
from reelcache.privacy import without_places
from reelcache.runs import old_formats, places
from reelcache.runs.learnt import Learnt, parse_learnt
from reelcache.runs.settings import SearchSettings, names_a_beam, resolve_search
from reelcache.runs.tensor_files import TensorFile
from reelcache.seals import digest, sealed
from reelcache.settings import option_names

RUN_FORMAT = 3
DESCRIPTION, VOCABULARY, WEIGHTS, FEATURE_WEIGHTS = "run.json", "vocabulary.json", "model.safetensors", "weights"
CHECKPOINT, METRICS, ITEMS, MODEL_SOURCE = "checkpoint.safetensors", "metrics.jsonl", "items.json", "model.py.txt"
ENSEMBLE, MEMBERS, NGRAMS, PROBE = "ensemble", "members", "ngrams.safetensors", "probe.json"
WORDS = "words"
_OPTIONAL_KEYS = ("model_commit", "has_first_consensus", "suited", "phrase_length", "sentences")


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """One stored feature as a model sees it.

    ``width`` is that of a context or region vector, ``attention_width`` that of a frame or map cell to attend to
    (0 for none), and ``labels`` the number of concept classes or graph node labels. The word prior reads those
    that are ``joint``.
    """

    name: str
    role: Literal["context", "concepts", "scene_graph"]
    width: int = 0
    attention_width: int = 0
    labels: int = 0
    joint: bool = False


def claim_run_folder(folder: Path, inputs: Iterable[Location]) -> None:
    """Make a run's folder, or take up one in which a run would replace nobody's files."""
    checked_path(folder, inputs)
    if described := (folder / DESCRIPTION).exists():
        Run.read(folder)  # It refuses another program's file of that name.
    # Weights without a description are refused by the caller, as a run that has arrived in part.
    recognised = described or (folder / WEIGHTS).exists() or (folder / CHECKPOINT).exists()
    names = (VOCABULARY, METRICS, ITEMS, MODEL_SOURCE, NGRAMS, PROBE, WORDS, MEMBERS, FEATURE_WEIGHTS)
    claim_folder(folder, "run", names, recognised=recognised)


def frequencies_file(frequencies: DocumentFrequencies) -> bytes:
    """The content of ``NGRAMS``."""
    documents = np.array([frequencies.documents])
    return safetensors.numpy.save({"documents": documents, "keys": frequencies.keys, "counts": frequencies.counts})


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns an error in reading or parsing ``path`` into one that names the file."""
    try:
        yield
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        state = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        raise ReelcacheError(f"{path} is {state}. Copy the run again, or repeat the command that wrote it.") from error


@dataclass(kw_only=True)
class Run:
    """``provenances`` covers the inputs and what they are derived from.

    ``data`` identifies the captions that it was trained on, and ``start`` the weights that it began from. ``files``
    has the checksums of the files that never change. ``key`` ties the weights to the run. ``stores`` and
    ``model_places`` are the ``places`` of its store, and of its language model if that is in a folder.
    ``model_commit`` is the commit of a language model on the Hub.

    ``validation`` is the search that the run began with. All its epochs are validated by that, so that they can be
    ranked even if the run's own ``search`` is changed later. ``tokens_are_spaced`` puts a space between any two
    tokens of a caption, even in a script that has none. ``has_first_consensus`` is true of a run that began in format
    1 or 2, which samples as those did and counts every phrase that recurs.

    ``suited`` has the defaults that were chosen for its data. With a ``phrase_length``, its consensus says only such
    runs of so many tokens as its training captions have. ``sentences`` is a digest of those of ``--sentences``.
    """

    folder: Path
    model: str
    saved_settings: dict[str, Any]
    validation: SearchSettings
    inputs: list[ModelInput]
    provenances: dict[str, Provenance]
    data: str
    stores: list[str] = field(default_factory=list)
    model_places: list[str] = field(default_factory=list)
    model_commit: str = ""
    start: str = ""
    key: str = ""
    files: dict[str, str] = field(default_factory=dict)
    tokens_are_spaced: bool = False
    has_first_consensus: bool = False
    suited: dict[str, Any] = field(default_factory=dict)
    phrase_length: int = 0
    sentences: str = ""
    format: int = RUN_FORMAT

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        if not (folder / DESCRIPTION).is_file():
            raise ReelcacheError(
                f"{folder} is not a run: it has no {DESCRIPTION}. Give the --out of `reelcache train`."
            )
        with reading(folder / DESCRIPTION):
            saved = json.loads((folder / DESCRIPTION).read_bytes())
            if saved["format"] > RUN_FORMAT:
                raise ReelcacheError(
                    f"{folder / DESCRIPTION} is of run format {saved['format']}. "
                    "Upgrade reelcache, unless the file is damaged."
                )
            saved = old_formats.read_description(saved)
            whole = partial(places.with_own_paths, run_key=saved["key"])
            run = cls(
                folder=folder,
                model=str(saved["model"]),
                saved_settings=dict(whole(saved["settings"])),
                validation=SearchSettings(**saved["validation"]),
                inputs=[ModelInput(**entry) for entry in saved["inputs"]],
                provenances={name: Provenance.from_json(whole(made)) for name, made in saved["provenances"].items()},
                data=saved["data"],
                stores=list(map(str, saved["stores"])),
                model_places=list(map(str, saved["model_places"])),
                model_commit=str(saved.get("model_commit", "")),
                tokens_are_spaced=saved.get("tokens_are_spaced", False),
                has_first_consensus=saved.get("has_first_consensus", False),
                suited=dict(saved.get("suited", {})),
                phrase_length=int(saved.get("phrase_length", 0)),
                sentences=saved.get("sentences", ""),
                **{key: saved[key] for key in ("start", "key", "files", "format")},
            )
            for name in [*run.provenances, *(part for file in run.files for part in file.split("/"))]:
                if not is_safe_name(name):
                    raise ValueError(f"{name!r} cannot name a feature or a file")
            if not run.features or not run.provenances.keys() >= set(run.features):
                raise ValueError("it does not say how its features were made")
            if run.phrase_length not in (0, *range(2, 9)):
                raise ValueError(f"its phrase_length is {run.phrase_length}")
        if not run.model_places:
            run.name_model(run.model)
        return run

    def name_model(self, model: str) -> None:
        self.model, folder = places.short_model_name(model)
        self.model_places = places.places_of(folder, self.folder) if folder else []

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the ``files``, and last the description with their checksums."""
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not (self.folder / name).parent.resolve().is_relative_to(self.folder.resolve()):
                raise ReelcacheError(f"{(self.folder / name).parent} is a link that leads out of the run. Remove it.")
            replace_file(self.folder / name, content)
        before, self.files = self.files, {name: digest(content) for name, content in files.items()}
        replace_file(self.folder / DESCRIPTION, self.description())
        # The phrases of an earlier training in this folder must not stay behind unannounced.
        for name in {NGRAMS, *(before.keys() & {old_formats.PHRASES})} - files.keys():
            (self.folder / name).unlink(missing_ok=True)

    def description(self) -> bytes:
        """The content of ``run.json``, which names no folder and no URL."""
        shared = partial(places.leave_out_paths, run_key=self.key)
        description = {
            "format": RUN_FORMAT,
            "model": self.model,
            "settings": shared(self.saved_settings, without_places(self.saved_settings)),
            "validation": dataclasses.asdict(self.validation),
            "inputs": [dataclasses.asdict(entry) for entry in self.inputs],
            "provenances": {
                name: shared(made.to_json(), made.for_sharing().to_json()) for name, made in self.provenances.items()
            },
            "stores": list(map(places.hidden, self.stores)),
            **{key: getattr(self, key) for key in ("model_places", "data", "start", "key", "files")},
            **{key: getattr(self, key) for key in _OPTIONAL_KEYS if getattr(self, key)},
        }
        return json.dumps(sealed(description), indent=1).encode()

    def file(self, name: str) -> bytes:
        """The checked content of a file that never changes."""
        with reading(path := self.folder / name):
            content = path.read_bytes()
            if name in self.files and digest(content) != self.files[name]:
                raise ValueError("it does not match its checksum")
        return content

    @cached_property
    def weights(self) -> TensorFile:
        """Read once, so that a score and its record are of the same weights even while training goes on."""
        if not (path := self.folder / WEIGHTS).exists():
            raise ReelcacheError(
                f"{self.folder} has no weights: {WEIGHTS} is missing. Copy it again, or run the `reelcache train` "
                "command again to resume."
            )
        file = TensorFile.read(path)
        with reading(path):
            if file.record.get("run", self.key) != self.key:
                raise ReelcacheError(f"{path} belongs to another run than {DESCRIPTION} does. Copy the run again.")
        return file

    @cached_property
    def learnt(self) -> Learnt | None:
        """The items that the run has learnt from, or ``None`` if it does not list them."""
        return parse_learnt(json.loads(self.file(ITEMS))) if ITEMS in self.files else None

    @cached_property
    def search(self) -> SearchSettings:
        """The search that ``evaluate`` and ``caption`` use unless they are given another."""
        with reading(self.folder / DESCRIPTION):
            keys = option_names(SearchSettings)
            return SearchSettings(**{key: value for key, value in self.saved_settings.items() if key in keys})

    def search_with(self, given: Mapping[str, Any] | None, beam: int | None = None) -> SearchSettings:
        """Its search as the user changes it. A beam that is named takes the place of a default consensus."""
        own = self.search
        if self.suited.get("candidates") and (beam is not None or names_a_beam(given or {})):
            own = dataclasses.replace(own, candidates=0)
        return resolve_search(own, given, beam)

    @property
    def private_contents(self) -> list[str]:
        """What it holds of its training captions beyond their words, for the user to know before sharing it."""
        contents = []
        if self.saved_settings.get("retrieve"):
            contents.append("every training caption, for retrieve")
        if self.has_first_consensus and self.files.keys() & {NGRAMS, old_formats.PHRASES}:
            contents.append("the phrases that recur in the training captions, for candidates")
        return contents

    def read_frequencies(self) -> DocumentFrequencies | None:
        """How common each n-gram is in the training captions, or ``None`` if the run did not keep that."""
        with reading(self.folder / NGRAMS):
            if NGRAMS not in self.files:
                return old_formats.document_frequencies(self.files, self.file)
            arrays = safetensors.numpy.load(self.file(NGRAMS))
            return DocumentFrequencies(arrays["documents"].item(), arrays["keys"], arrays["counts"])

    @property
    def features(self) -> list[str]:
        return [entry.name for entry in self.inputs]

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """Each epoch's metrics, up to the last one that was saved. The weights hold their checksum."""
        path, saved = self.folder / METRICS, any((self.folder / name).exists() for name in (WEIGHTS, CHECKPOINT))
        record = self.weights.record if saved else {}
        with reading(path):
            lines = path.read_bytes().splitlines() if path.exists() or "history" in record else []
            epochs = list(map(json.loads, filter(bytes.strip, lines)))[: record.get("epochs")]
            if record.get("history") not in (None, digest(epochs)):
                raise ValueError("it does not match its checksum")
            return [
                {key: float(value) for key, value in line.items() if value is not None} | {"epoch": int(line["epoch"])}
                for line in epochs
            ]

    def epoch_rank(self, metrics: dict[str, float]) -> tuple[float, ...]:
        """The epoch of highest rank is kept. The loss decides a tie, as when CIDEr is 0 on a single item."""
        # A consensus gains from truer probabilities, even in epochs where the likeliest caption scores less.
        if self.validation.candidates and self.saved_settings.get("objective") != "self-critical":
            return (-metrics.get("val_loss", 0),)
        return metrics.get("val_CIDEr", 0), -metrics.get("val_loss", 0)

    @property
    def kept(self) -> dict[str, float]:
        """The epoch whose weights the run holds."""
        validated = [epoch for epoch in self.history if epoch.keys() & {"val_CIDEr", "val_loss"}]
        return max(validated, key=self.epoch_rank, default=self.history[-1] if self.history else {})

    @property
    def random_weights(self) -> list[str]:
        return [name for name, provenance in self.provenances.items() if provenance.has_random_weights]

    def read_tokens(self) -> list[str]:
        with reading(self.folder / VOCABULARY):
            return list(json.loads(self.file(VOCABULARY)))

    def places_of(self, store: Store) -> list[str]:
        return places.places_of(store.location, self.folder)

    def local_paths(self, of: list[str]) -> list[Path]:
        return places.local_paths(of, self.folder)

    def open_store(self, location: str | os.PathLike[str] | None) -> Store:
        """The given store, or else the one that the run was trained on."""
        if location is None:
            location = next(iter(self.local_paths(self.stores)), None) or places.remembered_url(self.stores)
            if location is None:
                raise ReelcacheError(
                    f"The store that {self.folder} was trained on has moved, or is at a URL. Name it with --store."
                )
        store = open_store(location)
        self.require_features(store)
        return store

    def require_features(self, store: Store) -> None:
        for name in self.features:
            wanted = self.provenances[name]
            if name not in store:
                same = [other for other in store if store[other].provenance.fingerprint == wanted.fingerprint]
                hint = f" It has it as {same[0]!r}, which `reelcache rename` can change." if same else ""
                raise ReelcacheError(
                    f"{store.location} lacks the feature {name!r} ({wanted.kind}), which the run reads.{hint}"
                )
            if store[name].provenance.fingerprint != wanted.fingerprint:
                raise ReelcacheError(
                    f"{name!r} in {store.location} has another fingerprint than the run was trained on: "
                    f"{'; '.join(wanted.differences(store[name].provenance))}. Extract it with the run's settings."
                )
