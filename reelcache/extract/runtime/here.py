"""Runs an extraction's work in this process."""

import time
from collections.abc import Sequence

from reelcache.cache_schema.store import Store
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.triage import Rules, Triage
from reelcache.extract.runtime.engine import POLL_SECONDS
from reelcache.extract.runtime.outcome import BusyShares, Job, OnSettled
from reelcache.extract.runtime.pipeline import Pipeline, PipelineOptions


def extract_here(
    store: Store,
    features: Sequence[BoundExtractor],
    work: Sequence[Job | Delivery],
    options: PipelineOptions,
    on_settled: OnSettled,
    rules: Rules | None,
) -> BusyShares:
    """Whatever ends the run, the items that were finished are published. Deliveries need ``rules``."""
    jobs = sum(isinstance(one, Job) for one in work)
    triage = Triage(store.contents.address, rules) if rules else None
    with (
        store.writer(segment_seconds=options.segment_seconds) as writer,
        Pipeline(features, writer, options, on_settled=on_settled, expected_jobs=jobs, triage=triage) as pipeline,
    ):
        for one in work:
            pipeline.submit(one)
        while not pipeline.is_idle:
            pipeline.tend()
            time.sleep(POLL_SECONDS)
        return pipeline.pace()
