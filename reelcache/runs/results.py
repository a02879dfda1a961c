"""The scores, captions and references that ``evaluate`` leaves, and whether they are still current."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_json
from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.outputs import require_no_loss
from reelcache.privacy import last_part
from reelcache.runs import old_formats
from reelcache.runs.folder import Run, reading
from reelcache.runs.learnt import item_prints
from reelcache.runs.places import share_a_place
from reelcache.runs.settings import SearchSettings
from reelcache.seals import digest, sealed, unsealed

EVERYTHING = "all"
_PARTS = ("predictions", "references", "scores")


class StaleResults(ReelcacheError):
    """They were made from other weights, values or captions than there are now."""


@dataclass(frozen=True, kw_only=True)
class ResultsOrigin:
    """What results were made from, and how they were searched.

    ``weights`` is a digest of those, and ``data`` of the split's items, values and captions. Either is ``None`` if it
    was not noted. ``files`` has the results' checksums. ``warnings`` say why they are not those of held-out items.
    """

    weights: str | None
    split: str
    search: SearchSettings
    stores: list[str]
    data: str | None
    warnings: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)


def store_name(store: Store) -> str:
    return last_part(store.contents.address)


def split_members(store: Store, run: Run, split: str) -> list[str]:
    annotations = store.annotations()
    members = [item_id for item_id, entry in annotations.items() if entry.split == split]
    return sorted({*annotations, *store[run.features[0]].ids}) if split == EVERYTHING and not members else members


def split_digest(store: Store, run: Run, split: str) -> str:
    return digest([item[:3] for item in item_prints(store, run.features, split_members(store, run, split))])


@dataclass(frozen=True)
class Results:
    """One evaluation's files.

    The first results on a split have its name as their ``label``. Those of another store or another search add ``@``
    and the store, ``@`` and the search, or both.
    """

    run: Run
    folder: Path
    label: str

    @classmethod
    def all_in(cls, run: Run) -> list["Results"]:
        names = [path.stem for part in ("scores", "origin") for path in run.folder.glob(f"{part}-*.json")]
        return [cls(run, run.folder, label) for label in sorted({name.partition("-")[2] for name in names})]

    @classmethod
    def named(cls, run: Run, label: str) -> "Results":
        """The results under ``label``, or those of the run's own search if another search took that label first."""
        first = cls(run, run.folder, label)
        own = first._of_search(run.search)
        return own if own.path("predictions").exists() else first

    @classmethod
    def place_for(cls, run: Run, folder: Path, origin: ResultsOrigin, store: Store) -> "Results":
        """Where new results go, so that they replace only those of the same split, store and search."""
        place = cls(run, folder, origin.split.replace("/", "_"))
        if place._holds_another_store(origin):
            name = re.sub(r"[^\w.-]", "_", store_name(store))[:64]
            place = cls(run, folder, f"{place.label}@{name}-{digest(origin.stores[0])[:6]}")
        there, apart = place._readable_origin(), place._of_search(origin.search)
        if apart.path("predictions").exists() or (there is not None and there.search != origin.search):
            return apart
        return place

    def _holds_another_store(self, new: ResultsOrigin) -> bool:
        if not self.path("predictions").exists():
            return False
        there = self._readable_origin()
        if there is not None and there.data == new.data:
            return False
        stores = there.stores if there is not None and there.stores else self.run.stores
        return not share_a_place(stores, new.stores)

    def _of_search(self, search: SearchSettings) -> "Results":
        name = f"beam{search.beam}"
        if search.length_penalty != 1:
            name += f"-penalty{search.length_penalty:g}"
        if search.candidates:
            name += f"-candidates{search.candidates}"
        return replace(self, label=f"{self.label}@{name}")

    @property
    def are_in_run(self) -> bool:
        return self.folder.resolve().is_relative_to(self.run.folder.resolve())

    def path(self, part: str) -> Path:
        return self.folder / f"{part}-{self.label}.json"

    def require_replaceable(self, new: ResultsOrigin, *, overwrite: bool) -> None:
        """Results in the run's folder are the run's. Elsewhere they must be of the same weights, and unedited."""
        if self.are_in_run:
            return
        there = self._readable_origin()
        for part in (*_PARTS, "origin"):
            if not self.path(part).exists():
                continue
            objection = None
            if there is None or (part != "origin" and not self._is_unedited(part, there)):
                objection = "`reelcache evaluate` did not write it, or it has been edited"
            elif there.weights != new.weights:
                objection = "it has the results of other weights"
            require_no_loss(self.path(part), objection, overwrite=overwrite)

    def _is_unedited(self, part: str, origin: ResultsOrigin) -> bool:
        try:
            return bool(digest(self._part(part)) == origin.files.get(part))
        except ReelcacheError:
            return False

    def write(self, origin: ResultsOrigin, parts: Mapping[str, Any]) -> None:
        """The origin is deleted first and written last, so that a set of results with an origin is whole."""
        for part in ("origin", *_PARTS):
            self.path(part).unlink(missing_ok=True)
        for part, content in parts.items():
            replace_json(self.path(part), content)
        files = {part: digest(json.loads(json.dumps(content))) for part, content in parts.items()}
        replace_json(self.path("origin"), sealed(asdict(origin) | {"files": files}))

    def origin(self) -> ResultsOrigin | None:
        with reading(path := self.path("origin")):
            saved = unsealed(json.loads(path.read_bytes())) if path.exists() else None
        with reading(self.path("scores")):
            current = old_formats.results_origin(
                saved,
                run_format=self.run.format,
                split=self.label,
                search=asdict(self.run.validation),
                read_parts=lambda: {part: self._part(part) for part in _PARTS if self.path(part).exists()},
            )
        with reading(path):
            return ResultsOrigin(**{**current, "search": SearchSettings(**current["search"])}) if current else None

    def _readable_origin(self) -> ResultsOrigin | None:
        """Damaged results are no reason to refuse new ones."""
        try:
            return self.origin()
        except ReelcacheError:
            return None

    def _part(self, part: str, checksum: str | None = None) -> Any:
        with reading(path := self.path(part)):
            content = json.loads(path.read_bytes())
            if checksum is not None and digest(content) != checksum:
                raise ValueError("it does not match its checksum")
        return content

    def read(self, others: Sequence[Store] = ()) -> tuple[ResultsOrigin, dict[str, Any]]:
        """The origin and the checked content of each part. Results that are out of date raise ``StaleResults``.

        They are compared with the store that they came from if that is where it was, or is one of ``others``.
        """
        if (origin := self.origin()) is None:
            raise self._stale(f"{self.path('origin').name} is missing, so it is not known what they were made from")
        parts = {part: self._part(part, origin.files[part]) for part in _PARTS if part in origin.files}
        if self.path("origin").exists() and old_formats.scored_seen_items(self._part("origin")):
            raise self._stale("they count items that the run has seen", origin)
        if origin.weights is not None and origin.weights != self.run.weights.digest:
            raise self._stale("the run has other weights now", origin)
        if (store := self.store_of(origin, others)) is not None:
            if not set(self.run.features) <= set(store):
                raise self._stale(f"{store_name(store)} no longer has the run's features", origin)
            if split_digest(store, self.run, origin.split) != origin.data:
                raise self._stale(f"the split's items, values or captions in {store_name(store)} have changed", origin)
        return origin, parts

    def store_of(self, origin: ResultsOrigin, others: Sequence[Store] = ()) -> Store | None:
        """The store that they came from, which has their references. A URL counts only among the ``others``."""
        for store in others:
            if share_a_place(self.run.places_of(store), origin.stores):
                return store
        for path in self.run.local_paths(origin.stores):
            with contextlib.suppress(NoStoreError):
                return open_store(path)
        return None

    def _stale(self, why: str, origin: ResultsOrigin | None = None) -> StaleResults:
        own, used = asdict(self.run.search), asdict(origin.search if origin else self.run.search)
        options = "".join(f" --set {key}={value:g}" for key, value in used.items() if value != own[key])
        return StaleResults(
            f"The results on {self.label} are out of date: {why}. Run `reelcache evaluate{options}` again."
        )
