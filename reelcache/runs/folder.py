"""A run's folder: all that is needed to score a trained captioner and to caption new files with it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from reelcache.atomic import replace_json
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError

RUN_FORMAT = 1
DESCRIPTION, VOCABULARY, WEIGHTS, FEATURE_WEIGHTS = "run.json", "vocabulary.json", "model.safetensors", "weights"
CHECKPOINT, METRICS = "checkpoint.safetensors", "metrics.jsonl"


@dataclass(frozen=True, kw_only=True)
class ModelInput:
    """One stored feature as a model sees it.

    ``width`` is that of a context or region vector, ``attention_width`` that of a frame or map cell to attend to
    (0 for none), and ``labels`` the number of concept classes or graph node labels.
    """

    name: str
    role: Literal["context", "concepts", "scene_graph"]
    width: int = 0
    attention_width: int = 0
    labels: int = 0


def epoch_rank(metrics: dict[str, float]) -> tuple[float, float]:
    """The epoch of highest rank is kept. CIDEr is 0 on a single item, and there the loss decides."""
    return metrics["val_CIDEr"], -metrics.get("val_loss", 0)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ReelcacheError(
            f"{path}, or a file that goes with it, is damaged ({error!r}). Copy the run again, or repeat the command "
            "that wrote it."
        ) from error


@dataclass(kw_only=True)
class Run:
    """``provenances`` covers the inputs and what they are derived from. ``data`` identifies the training set."""

    folder: Path
    model: str
    saved_settings: dict[str, Any]
    inputs: list[ModelInput]
    provenances: dict[str, Provenance]
    data: str
    stores: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        if not (folder / DESCRIPTION).is_file():
            raise ReelcacheError(
                f"{folder} is not a run: it has no {DESCRIPTION}. Give the --out of `reelcache train`."
            )
        with reading(folder / DESCRIPTION):
            saved: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
            if saved["format"] > RUN_FORMAT:
                raise ReelcacheError(f"{folder} is a run of format {saved['format']}. Upgrade reelcache to read it.")
            return cls(
                folder=folder,
                model=saved["model"],
                saved_settings=dict(saved["settings"]),
                inputs=[ModelInput(**entry) for entry in saved["inputs"]],
                provenances={name: Provenance.from_json(provenance) for name, provenance in saved["recipes"].items()},
                data=saved["data"],
                stores=saved["stores"],
            )

    def write(self, tokens: list[str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_json(self.folder / VOCABULARY, tokens)
        description = {
            "format": RUN_FORMAT,
            "model": self.model,
            "settings": self.saved_settings,
            "inputs": [dataclasses.asdict(entry) for entry in self.inputs],
            "recipes": {name: provenance.to_json() for name, provenance in self.provenances.items()},
            "data": self.data,
            "stores": self.stores,
        }
        replace_json(self.folder / DESCRIPTION, description)

    @property
    def features(self) -> list[str]:
        return [entry.name for entry in self.inputs]

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """Each epoch's metrics."""
        with reading(path := self.folder / METRICS):
            lines = path.read_bytes().splitlines() if path.exists() else []
            return [
                {key: float(value) for key, value in line.items() if value is not None} | {"epoch": int(line["epoch"])}
                for line in map(json.loads, filter(bytes.strip, lines))
            ]

    @property
    def kept(self) -> dict[str, float]:
        """The epoch whose weights the run holds."""
        validated = [epoch for epoch in self.history if "val_CIDEr" in epoch]
        return max(validated, key=epoch_rank, default=self.history[-1] if self.history else {})

    @property
    def random_weights(self) -> list[str]:
        return [name for name, provenance in self.provenances.items() if provenance.has_random_weights]

    def read_tokens(self) -> list[str]:
        with reading(self.folder / VOCABULARY):
            return list(json.loads((self.folder / VOCABULARY).read_bytes()))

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
            local = (os.path.normpath(self.folder.resolve() / place) for place in self.stores)
            location = self.stores[0] if "://" in "".join(self.stores) else next(filter(os.path.exists, local), None)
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
