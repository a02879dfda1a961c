"""Spreads an extraction over Dask workers. The store, not Dask, is the record of what is done."""

import contextlib
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
from distributed import Client, Security
from distributed.comm import CommClosedError

from reelcache.cache_schema.store import Store
from reelcache.devices import visible_gpus
from reelcache.errors import ReelcacheError
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.cluster.dispatch import SCHEDULER_GONE, Dispatcher
from reelcache.extract.cluster.local import local_cluster
from reelcache.extract.cluster.worker import Assignment, ExtractionPlugin
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.plan import FetchPlan
from reelcache.extract.planning.plan import plan_media
from reelcache.extract.registry import Spec
from reelcache.extract.runtime.outcome import BusyShares, Job, OnSettled, Outcome
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.extract.weights import RANDOM

_FRUITLESS_ROUNDS = 3
_CONNECT_SECONDS = 15


def extract_on_cluster(
    store: Store,
    specs: Sequence[Spec],
    features: Sequence[BoundExtractor],
    jobs: Sequence[Job],
    options: PipelineOptions,
    scheduler: str | None,
    on_settled: OnSettled,
    deliveries: Sequence[Delivery] = (),
    fetching: FetchPlan | None = None,
) -> BusyShares:
    """Run the jobs, and the deliveries that are due for ``fetching``, on ``scheduler`` or else on the local GPUs.

    A worker that dies takes its unpublished items with it, so each round ends by asking the store what is missing.
    """
    assignment = Assignment(
        name=f"reelcache-{uuid.uuid4().hex}",
        store=store.contents.address,
        specs=[_with_absolute_weights(spec) for spec in specs],
        fingerprints={feature.name: feature.provenance.fingerprint for feature in features},
        options=options,
        rules=fetching.rules if fetching and deliveries else None,
    )
    failed: dict[str, set[str]] = {}

    def settle(outcome: Outcome) -> None:
        failed.setdefault(outcome.item_id, set()).update(outcome.failures)
        on_settled(outcome)

    with contextlib.ExitStack() as stack:
        local: list[subprocess.Popen[bytes]] = []
        security = None
        if scheduler is None:
            scheduler, security, local = stack.enter_context(local_cluster(visible_gpus()))
        client = stack.enter_context(_connect(scheduler, security))
        client.register_plugin(ExtractionPlugin(assignment), name=assignment.name)
        stack.callback(_dismiss, client, assignment.name)
        paces: dict[str, BusyShares] = {}
        workers, fruitless = Dispatcher(client, assignment.name, settle, local), 0
        while jobs or deliveries:
            before = _amounts(store, jobs, deliveries)
            workers.hand_out([*deliveries, *jobs])
            paces |= workers.drain()
            jobs = _still_missing(store, jobs, list(assignment.fingerprints), failed)
            deliveries = fetching.due(store).deliveries if fetching and deliveries else []
            fruitless = fruitless + 1 if _amounts(store, jobs, deliveries) == before else 0
            if fruitless == _FRUITLESS_ROUNDS:
                left = [job.item.id for job in jobs] + [name for one in deliveries for name in one.shown]
                raise ReelcacheError(
                    f"{len(left)} items, such as {left[0]!r}, never reached the store. "
                    f"Do the workers keep dying, or do they not share {assignment.store} with this machine?"
                )
    return BusyShares(*np.mean([astuple(pace) for pace in paces.values()] or [(0, 0, 0)], axis=0))


def _amounts(store: Store, jobs: Sequence[Job], deliveries: Sequence[Delivery]) -> tuple[int, ...]:
    """A round that changes none of these got nowhere. In an unlisted archive, only the store shows how far it got."""
    unlisted = sum(delivery.shipment is not None for delivery in deliveries)
    stored = sum(len(store[name].records) for name in store) if unlisted else 0
    return len(jobs), sum(len(delivery.items) for delivery in deliveries), unlisted, stored


@contextlib.contextmanager
def _connect(address: str, security: Security | None) -> Iterator[Client]:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError) as error:
        raise ReelcacheError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            yield client
        except Exception as error:  # Dask has a different error for each call that the loss can interrupt.
            if isinstance(error, CommClosedError) or client.status != "running":
                raise ReelcacheError(SCHEDULER_GONE) from error
            raise


def _dismiss(client: Client, name: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The scheduler or a worker may have gone.
        if client.status == "running":
            client.unregister_worker_plugin(name)


def _still_missing(store: Store, jobs: Sequence[Job], names: list[str], failed: dict[str, set[str]]) -> list[Job]:
    store.refresh()
    asked = {job.item.id: set(job.features) - failed.get(job.item.id, set()) for job in jobs}
    items = {job.item.id: job.item for job in jobs}
    plan = plan_media(store, list(items.values()), names, failures_stand_for=None)
    lacking = {job.item.id: set(job.features) for job in plan.jobs}
    for earlier in plan.earlier:  # It was among the jobs, so it is outdated.
        lacking.setdefault(earlier.item.id, set()).add(earlier.feature)
    for copy in plan.copies:
        lacking.setdefault(copy.to_id, set()).add(copy.feature)
    due = {item_id: tuple(sorted(missing & asked[item_id])) for item_id, missing in lacking.items()}
    return [Job(items[item_id], missing) for item_id, missing in due.items() if missing]


def _with_absolute_weights(spec: Spec) -> Spec:
    weights = spec.options.get("weights", RANDOM)
    if weights == RANDOM:
        return spec
    return replace(spec, options={**spec.options, "weights": str(Path(weights).expanduser().absolute())})
