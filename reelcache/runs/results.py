"""The scores, captions and references that ``evaluate`` leaves, and whether they are still current."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_json
from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.runs.folder import Run, reading
from reelcache.runs.learnt import item_prints
from reelcache.seals import digest, sealed, unsealed

EVERYTHING = "all"
_PARTS = ("predictions", "references", "scores")


class StaleResults(ReelcacheError):
    """They were made from other weights, values or captions than there are now."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What results were made from.

    ``data`` covers the split's items, values and captions, and ``files`` the results. ``warnings`` say why they are
    not those of held-out items.
    """

    weights: str
    split: str
    stores: list[str]
    data: str
    warnings: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def store_name(self) -> str:
        return self.stores[-1].partition("?")[0].rstrip("/").rpartition("/")[2]


def split_members(store: Store, run: Run, split: str) -> list[str]:
    annotations = item_annotations(store)
    members = [item_id for item_id, entry in annotations.items() if entry.split == split]
    return sorted({*annotations, *store[run.features[0]].ids}) if split == EVERYTHING and not members else members


def split_digest(store: Store, run: Run, split: str) -> str:
    return digest([item[:3] for item in item_prints(store, run.features, split_members(store, run, split))])


@dataclass(frozen=True)
class Results:
    """One evaluation's files. ``label`` is its split, followed by ``@`` and the store where that had to be told."""

    run: Run
    folder: Path
    label: str

    @classmethod
    def all_in(cls, run: Run) -> list["Results"]:
        names = [path.stem for part in ("scores", "origin") for path in run.folder.glob(f"{part}-*.json")]
        return [cls(run, run.folder, label) for label in sorted({name.partition("-")[2] for name in names})]

    @classmethod
    def place_for(cls, run: Run, folder: Path, origin: Origin) -> "Results":
        """Under the split's name, unless that would replace the results on another store."""
        plain = cls(run, folder, origin.split.replace("/", "_"))
        stores, data = run.stores, None
        with contextlib.suppress(ReelcacheError):
            if (there := plain.origin()) is not None:
                stores, data = there.stores, there.data
        if not plain.path("predictions").exists() or data == origin.data or set(stores) & set(origin.stores):
            return plain
        name = re.sub(r"[^\w.-]", "_", origin.store_name)[:64]
        return cls(run, folder, f"{plain.label}@{name}-{digest(origin.stores[0].partition('?')[0])[:6]}")

    def path(self, part: str) -> Path:
        return self.folder / f"{part}-{self.label}.json"

    def write(self, origin: Origin, parts: Mapping[str, Any]) -> None:
        """The origin goes first and comes back last, so that it vouches only for a whole set."""
        for part in ("origin", *_PARTS):
            self.path(part).unlink(missing_ok=True)
        for part, content in parts.items():
            replace_json(self.path(part), content)
        files = {part: digest(json.loads(json.dumps(content))) for part, content in parts.items()}
        replace_json(self.path("origin"), sealed(asdict(origin) | {"files": files}))

    def origin(self) -> Origin | None:
        with reading(path := self.path("origin")):
            return Origin(**unsealed(json.loads(path.read_bytes()))) if path.exists() else None

    def read(self, others: Sequence[Store] = ()) -> tuple[Origin | None, dict[str, Any]]:
        """The checked content of each part. Those of a run of format 1 have no origin, and cannot be checked.

        They are compared with the store that they came from if that is where it was, or is one of ``others``.
        """
        origin, parts = self.origin(), {}
        if origin is None and self.run.key:
            raise self._stale(f"{self.path('origin').name} is missing, so it is not known what they were made from")
        for part in _PARTS:
            with reading(path := self.path(part)):
                if part in origin.files if origin else path.exists():
                    parts[part] = json.loads(path.read_bytes())
                    if origin and digest(parts[part]) != origin.files[part]:
                        raise ValueError("it does not match its checksum")
        if origin is not None:
            if origin.weights != self.run.weights.digest:
                raise self._stale("the run has other weights now")
            if (store := self._store_of(origin, others)) is not None:
                if not set(self.run.features) <= set(store):
                    raise self._stale(f"{origin.store_name} no longer has the run's features")
                if split_digest(store, self.run, origin.split) != origin.data:
                    raise self._stale(f"the split's items, values or captions in {origin.store_name} have changed")
        return origin, parts

    def _store_of(self, origin: Origin, others: Sequence[Store]) -> Store | None:
        for store in others:
            if set(self.run.places_of(store)) & set(origin.stores):
                return store
        for path in self.run.local_paths(origin.stores):
            with contextlib.suppress(NoStoreError):
                return open_store(path)
        return None

    def _stale(self, why: str) -> StaleResults:
        return StaleResults(f"The results on {self.label} are out of date: {why}. Run `reelcache evaluate` again.")
