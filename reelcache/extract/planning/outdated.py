"""Adds to a plan the stored items that a later fix affects."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from reelcache.cache_schema.store import Store
from reelcache.extract.corrections import StoredItem, is_affected
from reelcache.extract.faults import is_the_items_fault
from reelcache.extract.inputs import MediaInput
from reelcache.extract.machine_cache import keep, recalled
from reelcache.extract.planning.plan import EarlierRecord, Plan
from reelcache.extract.runtime.outcome import Job
from reelcache.progress import Progress
from reelcache.seals import digest

logger = logging.getLogger(__name__)

_TOPIC = "unaffected"


def add_outdated(
    plan: Plan, store: Store, wants: Mapping[str, MediaInput], *, accept_partial: bool, progress: Progress
) -> None:
    """Look at the files of the plan's ``earlier`` records. This machine remembers which of them may stay.

    The readable part of a damaged file is redone only with ``accept_partial``, as it would otherwise be lost.
    """
    fingerprints = {name: store[name].provenance.fingerprint for name in wants if name in store}
    keys = {}
    for one in plan.earlier:
        record = store[one.feature].records[one.stored_id]
        if accept_partial or not record.partial:
            source = record.source
            keys[one] = digest(
                [fingerprints[one.feature], record.checksum, source.hash, source.start_seconds, source.end_seconds]
            )
    if not keys:
        return
    job_key = [store.contents.address, sorted(wants), plan.first_id]  # Each shard has a memory of its own.
    unaffected = recalled(_TOPIC, job_key, set[str]) or set()
    doubtful = [one for one, key in keys.items() if key not in unaffected]
    if not doubtful:
        return

    def must_be_redone(one: EarlierRecord) -> bool:
        try:
            return is_affected(StoredItem(store[one.feature], one.stored_id, one.item.clip, wants[one.feature]))
        except Exception as error:
            if not is_the_items_fault(error):
                raise
            return True  # The extraction will say what is wrong with it.

    outdated = []
    try:
        for done, one in enumerate(doubtful, start=1):
            if must_be_redone(one):
                outdated.append(one)
            else:
                unaffected.add(keys[one])
            progress("checking items of an earlier version", done, len(doubtful))
    finally:
        keep(_TOPIC, job_key, unaffected, set[str])
    if outdated:
        _add_jobs(plan, outdated)


def _add_jobs(plan: Plan, outdated: list[EarlierRecord]) -> None:
    names, items = defaultdict(list), {one.item.id: one.item for one in outdated}
    for one in outdated:
        names[one.item.id].append(one.feature)
    logger.warning(
        "An earlier version read %d of the items wrongly, such as %r, so they are due again. See the changelog.",
        len(items),
        min(items),
    )
    jobs = {job.item.id: job for job in plan.jobs}
    for item_id, item in items.items():
        job = jobs.get(item_id, Job(item, ()))
        jobs[item_id] = replace(job, features=(*job.features, *names[item_id]))
    plan.jobs = [jobs[item_id] for item_id in sorted(jobs)]
    plan.copies = [copy for copy in plan.copies if copy.feature not in names.get(copy.to_id, ())]
