"""Tries a network before its feature's name is claimed, and refuses one whose numbers could not be trusted."""

from typing import Any

import numpy as np
import torch

from reelcache.devices import float32_as, hardware_name
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.rows import count_of, each, parts_of, take
from reelcache.extract.backends.step import Arrays, BatchStep
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.faults import is_built_in, refusing
from reelcache.extract.machine_cache import remembered
from reelcache.extract.trials import trial_rows

# Kernels differ with the size of a batch, and round otherwise by about a hundredth of this.
_MAX_RELATIVE_ERROR = 2e-3


class _Untrustworthy(ReelcacheError):
    """What the probe found wrong with a network."""


def probed_step(feature: BoundExtractor, device: torch.device, **options: Any) -> BatchStep:
    """The feature's step, once it has given one input the same numbers twice: alone, and after another input.

    ``options`` are those of ``BatchStep``. A pass is remembered, except for a user's own code, which may change.
    """
    refusal = f"{feature.name} ({feature.provenance.kind}) is refused"
    try:
        if is_built_in(feature.extractor):
            with refusing(refusal, always=True):
                step = BatchStep(feature, device, **options)
                key = [feature.provenance.fingerprint, hardware_name(device)]
                step.borrows = remembered("probes", key, lambda: _probe(feature, step), bool)
            return step
        step = BatchStep(feature, device, **options)
        try:
            step.borrows = _probe(feature, step)
        except _Untrustworthy:
            raise
        except Exception:  # A user's own steps may reject made-up input. A real fault shows with the first item.
            step.borrows = False
        return step
    except _Untrustworthy as fault:
        raise ReelcacheError(f"{refusal}: {fault}.") from None


def _probe(feature: BoundExtractor, step: BatchStep) -> bool:
    """Raises for a network that cannot be trusted, and tells whether it was seen to leave its input as it is."""
    rows = trial_rows(feature.input, text=feature.reads_text)
    if rows is None or count_of(rows := feature.extractor.prepare(rows)) < 2:
        return False
    last, batch_rows = take(rows, slice(-1, None)), step.batch_rows
    if feature.extractor.brief_trial:
        step([last], plain=True)
        return False
    lent = each(last, np.copy)
    step.batch_rows = max(batch_rows, min(2, feature.extractor.batch_rows))  # A CPU's share may be a single row.
    try:
        with float32_as("ieee"):
            together, step.borrows = step([rows], plain=True), True
            alone, step.borrows = step([lent], plain=True), False
            same = _close(take(together, slice(-1, None)), alone)
            repeatable = same or _close(step([last], plain=True), alone)
    finally:
        step.batch_rows, step.precisions = min(batch_rows, step.batch_rows), frozenset()
    if not repeatable:
        raise _Untrustworthy("it gives other numbers each time for the same input. Turn off whatever is random in it")
    if not same:
        raise _Untrustworthy("its numbers for one input depend on the others in the batch, and so on other videos")
    if is_built_in(feature.extractor) and not any(np.isfinite(values).any() for values in together.values()):
        raise _Untrustworthy("it gives NaN, so its weights are damaged or incomplete")
    return all(map(np.array_equal, parts_of(lent), parts_of(last)))


def _close(found: Arrays, expected: Arrays) -> bool:
    for key, values in expected.items():
        wanted, got = (np.nan_to_num(one.astype(np.float64), posinf=0, neginf=0) for one in (values, found[key]))
        if got.shape != wanted.shape or np.linalg.norm(got - wanted) > _MAX_RELATIVE_ERROR * np.linalg.norm(wanted):
            return False
    return True
