"""``extract_features``: plans an extraction and carries it out here or on a cluster."""

import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

from reelcache.cache_schema.arrivals import adding_items
from reelcache.cache_schema.attachments import attach_weights
from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.container.keys import IdList
from reelcache.cache_schema.lengths import require_spans_of_items
from reelcache.cache_schema.store import Store, create_store, despite_compaction
from reelcache.devices import check_device_name, visible_gpus
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.binding import BoundExtractor, bind_features
from reelcache.extract.default_features import default_specs
from reelcache.extract.edits import unedited
from reelcache.extract.faults import reader_versions
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.plan import Due, FetchPlan
from reelcache.extract.fetching.triage import Rules
from reelcache.extract.inputs import MediaInput, Stored
from reelcache.extract.media.events import Clip
from reelcache.extract.planning import clashes
from reelcache.extract.planning.derived import plan_derived
from reelcache.extract.planning.items import Catalogue, Clips, Item, Shipment
from reelcache.extract.planning.outdated import add_outdated
from reelcache.extract.planning.plan import Plan, plan_media, vanished_ids
from reelcache.extract.planning.settled import are_settled
from reelcache.extract.planning.sources import find_sources, may_be_collection
from reelcache.extract.registry import Spec, gather_specs
from reelcache.extract.runtime.derived import run_derived
from reelcache.extract.runtime.here import extract_here
from reelcache.extract.runtime.outcome import Job, Outcome
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.extract.source_memory import remember_sources
from reelcache.extract.summary import ExtractionSummary
from reelcache.progress import Progress, silent

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def extract_features(
    sources: PathLike | Sequence[PathLike],
    store: PathLike,
    features: str | Sequence[str] = (),
    *,
    preset: str | None = None,
    weights: Mapping[str, PathLike] | None = None,
    format: Literal["hdf5", "zarr"] | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    shard: str | None = None,
    reader: str = "pyav",
    accept_partial: bool = False,
    bfloat16: bool = False,
    retry_failed: bool = False,
    overwrite: bool = False,
    segment_seconds: float = 30.0,
    stall_seconds: float = 120.0,
    dry_run: bool = False,
    progress: Progress = silent,
) -> ExtractionSummary:
    """Add to ``store`` whichever of ``features`` it lacks for the media in ``sources``, decoding each file once.

    ``sources`` are files, folders, archives or lists, here or at URLs. There may be none if every feature is derived.
    ``features`` are specs such as ``"r18=timm:resnet18.a1_in1k,fps=5"``. They default to the store's own, and for a new
    store to ``look``. The other arguments are the command's options.
    A file that cannot be read does not raise: it is named in the summary's ``failures``. Another file under a
    stored item's id is refused, unless ``overwrite`` lets it take over the item.
    """
    started = time.perf_counter()
    check_device_name(device)
    if (workers is not None and workers < 1) or not segment_seconds >= 0 or not 0 < stall_seconds < 1e6:
        raise UsageError("--workers and --stall-seconds must be above 0, and --segment-seconds not below it.")
    given = {name: os.fspath(path) for name, path in (weights or {}).items()}
    if features or preset is not None:
        specs = gather_specs([features] if isinstance(features, str) else features, preset, given)
    else:
        specs = default_specs(_open_if_there(os.fspath(store)), given)
    index, count = _parse_shard(shard)
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    not_media: list[str] = []
    found = find_sources(sources, not_media)
    items, shipments = found.shard(index, count)
    options = PipelineOptions(
        device=device,
        workers=workers,
        reader=reader,
        accept_partial=accept_partial,
        bfloat16=bfloat16,
        stall_seconds=stall_seconds,
        segment_seconds=segment_seconds,
    )
    extraction = Extraction(store, specs, options, progress=progress)
    extraction.summary.not_media = sorted(not_media)
    if not sources and (shard or any(feature.reads_media for feature in extraction.features)):
        raise UsageError("Name the videos to read: a file, a folder or a list.")
    ids = IdList(found.ids)

    def prepare() -> tuple[list[Item] | None, Plan]:
        admitted = extraction.admit(items, found, ids, overwrite=overwrite) if sources else None
        plan = extraction.plan(admitted or [], shipments, found, retry_failed=retry_failed or accept_partial)
        if dry_run:
            extraction.estimate(plan, admitted)
        return admitted, plan

    existing = [extraction.existing] if extraction.existing else []
    admitted, plan = despite_compaction(existing, prepare)
    if not dry_run:
        extraction.run(plan, admitted, format=format, scheduler=scheduler, all_shards=found, ids=ids)
        remember_sources(store, sources)
    # What lies in other jobs' archives is not known.
    if len(shipments) == len(found.shipments) and any(may_be_collection(os.fspath(source)) for source in sources):
        despite_compaction(existing, lambda: extraction.note_vanished(ids, plan))
    extraction.summary.seconds = time.perf_counter() - started
    return extraction.summary


def _parse_shard(shard: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "0/1" if shard is None else shard)
    if match is None or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard {shard} must be I/N with I from 0 to N - 1, such as 0/4.")
    return int(match[1]), int(match[2])


class Extraction:
    """Everything that can be refused is refused on construction, before a store is made or a file decoded."""

    def __init__(self, store: PathLike, specs: Sequence[Spec], options: PipelineOptions, *, progress: Progress) -> None:
        self._path, self._options, self._progress = os.fspath(store), options, progress
        self.existing = _open_if_there(self._path)
        stored = {name: self.existing[name].provenance for name in self.existing} if self.existing else {}
        self.features = bind_features(specs, reader=options.reader, stored=stored)
        self.summary = ExtractionSummary()
        self._replacing: list[Item] = []
        self._unsettled: list[Item] | None = None  # The admitted items that may lack something.
        self._overwrite = False
        self._fetching: FetchPlan | None = None
        self._fetch_due = Due()
        for feature in self.features:
            if self.existing is not None:
                self.existing.require_compatible(feature.name, feature.provenance)
            if feature.provenance.has_random_weights:
                logger.warning("%s has RANDOM WEIGHTS: its values are good for timing only", feature.name)
        # One that reads another feature is tried later, when the shape of that feature's rows is known.
        self.features = [one if isinstance(one.input, Stored) else unedited(one) for one in self.features]
        self._media = [feature for feature in self.features if feature.reads_media]

    def admit(self, items: list[Item], all_shards: Sequence[Item], ids: IdList, *, overwrite: bool) -> list[Item]:
        """The items that are not withdrawn. Those that would change what an id means are refused.

        ``ids`` are those of ``all_shards``. Items that must be fetched are held to the same rules as they arrive.
        """
        self._overwrite = overwrite
        if self.existing is None:
            return items
        settled = are_settled(self.existing, here := _here(items), [feature.name for feature in self._media])
        unsettled = list(compress(here, ~settled))
        withdrawn = clashes.withdrawn_among(self.existing, unsettled)
        self.summary.withdrawn = sorted(withdrawn)
        items, unsettled = ([item for item in part if item.id not in withdrawn] for part in (items, unsettled))
        if self._media:
            if not (overwrite or settled.any()):
                clashes.require_aligned(self.existing, ids)
            self._replacing = clashes.other_files(self.existing, unsettled, all_shards)
            if self._replacing and not overwrite:
                raise clashes.clash_error(self._replacing)
        self._unsettled = unsettled
        return items

    def plan(
        self,
        items: Sequence[Item],
        shipments: Sequence[Shipment] = (),
        all_shards: Catalogue | None = None,
        *,
        retry_failed: bool,
    ) -> Plan:
        names = [feature.name for feature in self._media]
        versions = None if retry_failed else reader_versions(self._options.reader)
        unsettled = _here(items) if self._unsettled is None else self._unsettled
        plan = plan_media(self.existing, unsettled, names, failures_stand_for=versions) if names else Plan()
        plan.first_id = items[0].id if items else ""
        if self.existing is not None and plan.earlier:
            wants = {feature.name: feature.input for feature in self._media if isinstance(feature.input, MediaInput)}
            add_outdated(
                plan, self.existing, wants, accept_partial=self._options.accept_partial, progress=self._progress
            )
        self.summary.items, self.summary.not_retried = len(items), len(plan.failed_before)
        self.summary.due = {name: sum(name in job.features for job in plan.jobs) for name in names}
        for outcome in plan.failed_before:
            self.summary.note(outcome)
        if (named := [item for item in items if item.clip.origin is not None]) or shipments:
            rules = Rules(
                features=tuple(names),
                failures_stand_for=versions,
                accept_partial=self._options.accept_partial,
                overwrite=self._overwrite,
            )
            self._plan_fetching(FetchPlan(self.existing, named, shipments, all_shards or Catalogue([]), rules))
        return plan

    def _plan_fetching(self, fetching: FetchPlan) -> None:
        if not self._media:
            fetching.read_names(local_only=False)
        fetching.require_media()
        self._fetching, self._fetch_due = fetching, fetching.due(self.existing)
        if self.existing is not None and self._media and not self._overwrite and fetching.knows_all_names:
            self._require_aligned(fetching.shipped())
        for outcome in self._fetch_due.settled:
            fetching.note(outcome)
            self.summary.note(outcome)

    def _require_aligned(self, shipped: Sequence[Item]) -> None:
        if self.existing is not None and shipped:
            clashes.require_aligned(self.existing, IdList([item.id for item in shipped]))

    def note_vanished(self, found: IdList, plan: Plan) -> None:
        if self.existing is None or (self._fetching and not self._fetching.knows_all_names):
            return
        if self._fetching and (shipped := self._fetching.shipped()):
            found = IdList([*found.ids, *(item.id for item in shipped)])
        names = [feature.name for feature in self._media]
        vanished = vanished_ids(self.existing, names, found, has_copies=bool(plan.copies))
        self.summary.vanished = sorted({*self.summary.vanished, *vanished})

    def estimate(self, plan: Plan, items: Sequence[Item] | None) -> None:
        from reelcache.extract.planning.estimate import estimate_bytes

        jobs = plan.jobs
        if self._fetching:
            self._fetching.read_names(local_only=True)
            fetch_due = self._fetching.due(self.existing)
            jobs, items = [*jobs, *fetch_due.jobs], [*(items or ()), *self._fetching.shipped()]
            self.summary.items = len(items)
            self.summary.uncounted = [shipment.archive.shown for shipment in fetch_due.unlisted]
        for feature in self._media:
            due = [job.item for job in jobs if feature.name in job.features]
            self.summary.due[feature.name] = len(due)
            self.summary.estimated_bytes[feature.name] = estimate_bytes(feature, due)
        for feature in self.features:
            if not feature.reads_media:
                due_now = plan_derived(self.existing, feature, _ids(items)) if self.existing is not None else {}
                self.summary.due[feature.name] = len(due_now.keys() | {job.item.id for job in jobs})

    def run(
        self,
        plan: Plan,
        items: Sequence[Item] | None,
        *,
        format: Literal["hdf5", "zarr"] | None,
        scheduler: str | None,
        all_shards: Catalogue | None = None,
        ids: IdList | None = None,
    ) -> None:
        store = self.existing
        has_derived = len(self._media) < len(self.features)
        has_work = plan.jobs or plan.copies or self._replacing or self._fetch_due.deliveries or has_derived
        if store is None or has_work or format not in (None, store.format):
            store = create_store(self._path, format=format)  # Long work needs one that outlasts a compaction.
        arriving = Clips(all_shards) if all_shards else _clips(items or ())
        with adding_items(store, arriving, ids):
            if self._replacing:
                clashes.forget_other_files(store, self._replacing, [feature.name for feature in self._media])
            self._copy(store, plan)
            if self._fetching is not None:
                items = [*(items or ()), *self._fetch(store, self._fetching, plan.jobs, scheduler)]
                self._fetching.require_own_ids(store, () if all_shards is None else all_shards.shipments)
                self.summary.items = len(items) - len({item.id for item in items} & {*self.summary.withdrawn})
            elif plan.jobs:
                self._decode(store, plan.jobs, Due(), scheduler)
            for feature in self.features:
                if not feature.reads_media:
                    if feature.extractor.weights_travel:
                        attach_weights(store, feature.name, feature.provenance, _weight_files(feature))
                    store.refresh()
                    if isinstance(feature.input, Stored):
                        feature = unedited(feature, store)
                    due = plan_derived(store, feature, _ids(items))
                    self.summary.due[feature.name] = len(due)
                    if due:
                        run_derived(
                            store,
                            feature,
                            due,
                            self._options,
                            self.summary.counter(self._progress, feature.name, len(due)),
                        )
        require_spans_of_items(store, _ids(items) or ())

    def _copy(self, store: Store, plan: Plan) -> None:
        if not plan.copies:
            return
        with store.writer(segment_seconds=self._options.segment_seconds) as writer:
            for name in {copy.feature for copy in plan.copies}:
                writer.declare(name, store[name].provenance)
            for copy in plan.copies:
                writer.add(copy.feature, copy.to_id, store[copy.feature][copy.from_id], copy.source)

    def _fetch(self, store: Store, fetching: FetchPlan, jobs: list[Job], scheduler: str | None) -> list[Item]:
        """Run the jobs and the deliveries, and give the items that the archives turned out to hold."""
        due = self._fetch_due
        before = None if fetching.knows_all_names else _open_if_there(self._path)
        with adding_items(store, _clips(fetching.shipped())):
            if jobs or due.deliveries:
                self._decode(store, jobs, due, scheduler)
        if before is None:
            return fetching.shipped()
        fetching.require_media()
        if (due := fetching.due(store)).jobs:  # Only now is it known which files differ only in extension.
            self._decode(store, [], due, scheduler)
        self.summary.vanished = sorted(fetching.late_twins(store))
        shipped = fetching.shipped()
        if self._media and not self._overwrite:
            self._require_aligned(shipped)
        with adding_items(before, _clips(shipped)):  # The store as it was tells which items are new.
            store.refresh()
        return shipped

    def _decode(self, store: Store, jobs: list[Job], due: Due, scheduler: str | None) -> None:
        wanted = {name for job in (*jobs, *due.jobs) for name in job.features}
        features = [feature for feature in self._media if feature.name in wanted or due.unlisted]
        fetching = self._fetching if due.deliveries else None
        if not features:
            return
        if fetching:
            fetching.rules = replace(fetching.rules, features=tuple(feature.name for feature in features))
        count = self.summary.counter(
            self._progress, "extracting", len(jobs) + len(due.jobs), sum(one.archive.size for one in due.unlisted)
        )
        counted = {job.item.id for job in jobs}

        def on_settled(outcome: Outcome) -> None:
            count(outcome)
            if fetching and outcome.item_id not in counted:
                fetching.note(outcome)
                fetching.save(store)
                counted.update([outcome.item_id] if outcome.features else [])
                for name in outcome.features:
                    self.summary.due[name] += 1

        work: list[Job | Delivery] = [*due.deliveries, *jobs]
        spread = self._options.device in ("auto", "cuda") and len(work) > 1 and any(f.batched for f in features)
        if scheduler is not None or (spread and len(visible_gpus()) > 1):
            from reelcache.extract.cluster.client import extract_on_cluster

            specs = [feature.spec for feature in features if feature.spec]
            earlier = {one.name: set(store[one.name].records) for one in features if fetching and one.name in store}
            pace = extract_on_cluster(
                store, specs, features, jobs, self._options, scheduler, on_settled, due.deliveries, fetching
            )
            # A worker that was killed may have stored items of which it never told.
            untold = {item.id for item in fetching.items()} - counted if fetching else set()
            for name in (feature.name for feature in features if feature.name in store):
                self.summary.due[name] += len(store[name].records.among(untold - earlier.get(name, set())))
        else:
            pace = extract_here(store, features, work, self._options, on_settled, fetching.rules if fetching else None)
        self.summary.pace = str(pace)


def _here(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item.clip.origin is None]


def _clips(items: Sequence[Item]) -> dict[str, Clip]:
    return {item.id: item.clip for item in items}


def _weight_files(feature: BoundExtractor) -> list[Path]:
    extractor: Any = feature.extractor
    return [Path(extractor.weights, name) for name in extractor.origin().hub_files]


def _ids(items: Sequence[Item] | None) -> set[str] | None:
    return None if items is None else {item.id for item in items}


def _open_if_there(path: str) -> Store | None:
    try:
        store = Store(path, on_demand=True)
    except NoStoreError:
        return None  # create_store says what is wrong, if the path is taken by something else.
    if not store.live:
        raise ReelcacheError(
            f"{path} is a packed store, which cannot be extended. `reelcache unpack` makes a live one of it."
        )
    return store
