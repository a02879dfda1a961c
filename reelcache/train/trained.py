"""A run's folder: all that is needed to score a trained captioner and to caption new files with it."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from reelcache.atomic import replace_json
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.models.captioner import Captioner
from reelcache.models.registry import build_captioner, own_class
from reelcache.models.settings import ModelInput
from reelcache.models.vocabulary import Vocabulary
from reelcache.train.data.videos import Statistics
from reelcache.train.loop.checkpoint import load_tensors
from reelcache.train.settings import TrainSettings

RUN_FORMAT = 1
DESCRIPTION, VOCABULARY, WEIGHTS, FEATURE_WEIGHTS = "run.json", "vocabulary.json", "model.safetensors", "weights"


def settings_class(model: str) -> type[TrainSettings]:
    """A researcher's class may bring settings of its own, as a nested ``Settings`` dataclass."""
    return getattr(own_class(model), "Settings", TrainSettings)


@dataclass(kw_only=True)
class Run:
    """``provenances`` covers the inputs and what they are derived from. ``data`` identifies the training set."""

    folder: Path
    model: str
    settings: TrainSettings
    inputs: list[ModelInput]
    provenances: dict[str, Provenance]
    vocabulary: Vocabulary
    data: str
    stores: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Run":
        folder = Path(folder)
        if not (folder / DESCRIPTION).is_file():
            raise ReelcacheError(
                f"{folder} is not a run: it has no {DESCRIPTION}. Give the --out of `reelcache train`."
            )
        try:
            saved: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
            if saved["format"] > RUN_FORMAT:
                raise ReelcacheError(f"{folder} is a run of format {saved['format']}. Upgrade reelcache to read it.")
            return cls(
                folder=folder,
                model=saved["model"],
                settings=settings_class(saved["model"])(**saved["settings"]),
                inputs=[ModelInput(**entry) for entry in saved["inputs"]],
                provenances={name: Provenance.from_json(provenance) for name, provenance in saved["recipes"].items()},
                vocabulary=Vocabulary(json.loads((folder / VOCABULARY).read_bytes())),
                data=saved["data"],
                stores=saved["stores"],
            )
        except (ValueError, KeyError, TypeError) as error:
            raise ReelcacheError(f"The run in {folder} is damaged ({error!r}). Copy it again.") from error

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_json(self.folder / VOCABULARY, self.vocabulary.words)
        description = {
            "format": RUN_FORMAT,
            "model": self.model,
            "settings": dataclasses.asdict(self.settings),
            "inputs": [dataclasses.asdict(entry) for entry in self.inputs],
            "recipes": {name: provenance.to_json() for name, provenance in self.provenances.items()},
            "data": self.data,
            "stores": self.stores,
        }
        replace_json(self.folder / DESCRIPTION, description)

    @property
    def features(self) -> list[str]:
        return [entry.name for entry in self.inputs]

    def remember_store(self, store: Store) -> None:
        """Both relative to the run and absolute, so that it is found whether they move together or not."""
        if "://" in store.location:
            self.stores = [store.location]
        else:
            path = Path(store.location).expanduser().resolve()
            self.stores = [os.path.relpath(path, self.folder.resolve()), str(path)]

    def open_store(self, location: str | os.PathLike[str] | None) -> Store:
        """The given store, or else the one that the run was trained on."""
        if location is None:
            places = [
                place if "://" in place else os.path.normpath(self.folder.resolve() / place) for place in self.stores
            ]
            location = next((place for place in places if "://" in place or os.path.exists(place)), None)
            if location is None:
                raise ReelcacheError(f"The store that {self.folder} was trained on has moved. Name it with --store.")
        store = open_store(location)
        self.require_features(store)
        return store

    def require_features(self, store: Store) -> None:
        for name in self.features:
            wanted = self.provenances[name]
            if name not in store:
                raise ReelcacheError(
                    f"{store.location} lacks the feature {name!r} ({wanted.kind}), which the run reads."
                )
            if store[name].provenance.fingerprint != wanted.fingerprint:
                raise ReelcacheError(
                    f"{name!r} in {store.location} has another fingerprint than the run was trained on: "
                    f"{'; '.join(wanted.differences(store[name].provenance))}. Extract it with the run's settings."
                )

    def build(self) -> Captioner:
        return build_captioner(self.model, self.inputs, self.settings, len(self.vocabulary))

    def load(self, device: torch.device) -> tuple[Captioner, Statistics]:
        """The best epoch's model, ready to caption, and the statistics that standardise its inputs."""
        if not (self.folder / WEIGHTS).exists():
            raise ReelcacheError(
                f"{self.folder} has no weights yet. Run its `reelcache train` command again to resume."
            )
        groups, _ = load_tensors(self.folder / WEIGHTS)
        model = self.build()
        try:
            model.load_state_dict(groups["model"])
        except RuntimeError as error:
            raise ReelcacheError(
                f"The weights in {self.folder} do not fit {self.model} as it is now: {error}"
            ) from error
        return model.to(device).eval(), groups.get("statistics", {})
