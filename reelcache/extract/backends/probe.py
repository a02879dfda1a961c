"""Tries a network before its feature's name is claimed, and refuses one whose numbers could not be trusted."""

from typing import Any

import numpy as np
import torch

from reelcache.devices import float32_as, hardware_name
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.rows import count_of, take
from reelcache.extract.backends.step import Arrays, BatchStep
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.faults import is_built_in, refusing
from reelcache.extract.machine_cache import remembered
from reelcache.extract.trials import trial_rows

# Kernels differ with the size of a batch, and round otherwise by about a hundredth of this.
_MAX_RELATIVE_ERROR = 2e-3


def probed_step(feature: BoundExtractor, device: torch.device, **options: Any) -> BatchStep:
    """The feature's step, once it has given one input the same numbers twice: alone, and after another input.

    ``options`` are those of ``BatchStep``. A pass is remembered, except for a user's own code, which may change.
    """
    refusal = f"{feature.name} ({feature.provenance.kind}) is refused"
    if is_built_in(feature.extractor):
        with refusing(refusal, always=True):
            step = BatchStep(feature, device, **options)
            key = [feature.provenance.fingerprint, hardware_name(device)]
            remembered("probes", key, lambda: _require_sound(feature, step), bool)
        return step
    step = BatchStep(feature, device, **options)
    try:
        fault = _fault(feature, step)
    except Exception:  # A user's own steps may reject made-up input. A real fault shows with the first item.
        fault = ""
    if fault:
        raise ReelcacheError(f"{refusal}: {fault}.")
    return step


def _require_sound(feature: BoundExtractor, step: BatchStep) -> bool:
    if fault := _fault(feature, step):
        raise ReelcacheError(f"{fault}.")
    return True


def _fault(feature: BoundExtractor, step: BatchStep) -> str:
    rows = trial_rows(feature.input, text=feature.reads_text)
    if rows is None or count_of(rows := feature.extractor.prepare(rows)) < 2:
        return ""
    last, batch_rows = take(rows, slice(-1, None)), step.batch_rows
    step.batch_rows = max(batch_rows, min(2, feature.extractor.batch_rows))  # A CPU's share may be a single row.
    try:
        with float32_as("ieee"):
            alone, together = step([last], plain=True), step([rows], plain=True)
            same = _close(take(together, slice(-1, None)), alone)
            repeatable = same or _close(step([last], plain=True), alone)
    finally:
        step.batch_rows, step.precisions = min(batch_rows, step.batch_rows), frozenset()
    if not repeatable:
        return "it gives other numbers each time for the same input. Turn off whatever is random in it"
    if not same:
        return "its numbers for one input depend on the others in the batch, and so on other videos"
    if is_built_in(feature.extractor) and not any(np.isfinite(values).any() for values in together.values()):
        return "it gives NaN, so its weights are damaged or incomplete"
    return ""


def _close(found: Arrays, expected: Arrays) -> bool:
    for key, values in expected.items():
        wanted, got = (np.nan_to_num(one.astype(np.float64), posinf=0, neginf=0) for one in (values, found[key]))
        if got.shape != wanted.shape or np.linalg.norm(got - wanted) > _MAX_RELATIVE_ERROR * np.linalg.norm(wanted):
            return False
    return True
