"""Runs an extractor's batch step on a device, and recovers from overflow and from running out of memory."""

import contextlib
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from reelcache.devices import DeviceFault, is_device_fault, is_out_of_memory
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.check import agree
from reelcache.extract.backends.chooser import FormChooser
from reelcache.extract.backends.forms import Form
from reelcache.extract.backends.rows import count_of, each, joined, shape_of, take
from reelcache.extract.backends.transfer import download, upload
from reelcache.extract.backends.turns import alone, among_others
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import Frames, Windows

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

SPOT_CHECK_EVERY_BATCHES = 16


class BatchStep:
    """Maps chunks of input rows to the extractor's output rows. Several threads may call it at once.

    ``precisions`` are those that have given rows so far. ``work_left`` estimates the work to come as a multiple of the
    work done. Where nothing is known, as much again is expected.
    """

    def __init__(
        self,
        feature: BoundExtractor,
        device: torch.device,
        *,
        bfloat16: bool = False,
        lanes: int = 1,
        work_left: Callable[[], float] = lambda: 1.0,
    ) -> None:
        self._feature, self._device, self._lanes, self._work_left = feature, device, lanes, work_left
        rows = feature.extractor.batch_rows
        self.batch_rows: int = rows if device.type == "cuda" else max(1, rows // 16)
        self.forms = FormChooser(feature, device, bfloat16=bfloat16, lanes=lanes)
        self.precisions: frozenset[str] = frozenset()
        self.borrows = False  # Whether the network is known to leave its input as it is, and so needs no copy.
        self._batch_numbers = itertools.count()
        self._busy_seconds: dict[tuple, float] = defaultdict(float)  # For each shape of row.

    def __call__(self, chunks: Sequence[np.ndarray | Arrays], *, plain: bool = False) -> Arrays:
        count, limit = sum(map(count_of, chunks)), self.batch_rows
        if count <= limit:
            on_device = torch.cuda.device(self._device) if self._device.type == "cuda" else contextlib.nullcontext()
            try:
                with torch.no_grad(), on_device:
                    return self._run(chunks, count, limit, plain=plain)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    if is_device_fault(error):
                        raise DeviceFault.of(self._device, error) from error
                    raise
                cause = str(error).strip().splitlines()[-1]
            if limit == 1:
                raise ReelcacheError(
                    f"{self._feature.name}: one frame does not fit in the memory of {self._device} ({cause})."
                )
            self.batch_rows = min(self.batch_rows, limit // 2)
            logger.warning("%s: out of memory; going on with batches of %d", self._feature.name, self.batch_rows)
            torch.cuda.empty_cache()
        rows, size = joined(chunks), self.batch_rows
        return joined([self([take(rows, slice(at, at + size))], plain=plain) for at in range(0, count, size)])

    def _run(self, chunks: Sequence[np.ndarray | Arrays], count: int, limit: int, *, plain: bool) -> Arrays:
        shape = shape_of(chunks[0])
        pixels = isinstance(self._feature.input, Frames | Windows) and len(shape) > 2 and shape[-1] == 3
        padded = min(limit, 1 << (count - 1).bit_length()) if self.forms.wants_steady_shapes and not plain else count
        batch = joined(chunks, partial(upload, device=self._device, rows=padded, pixels=pixels, borrow=self.borrows))
        form = self.forms.plain if plain else self.forms.form_for(batch, pixels=pixels)
        outputs, seconds = self._timed_outputs(form, batch, count)
        if form.precision != "float32" and not self._passes_spot_check(form, batch, outputs):
            self._give_up(form)
            form = self.forms.plain
            outputs, _ = self._timed_outputs(form, take(batch, slice(count)), count)
        elif count == limit and not plain:
            self._busy_seconds[shape] += seconds / self._lanes
            seconds_left = self._busy_seconds[shape] * self._work_left()
            self.forms.consider_building(batch, pixels=pixels, batch_seconds=seconds, seconds_left=seconds_left)
        if form.precision != "float32" and (overflowed := ~_finite_rows(outputs)).any():
            again = self([take(joined(chunks), overflowed)], plain=True)
            for key, values in outputs.items():
                values[overflowed] = again[key]
        if form.precision not in self.precisions:
            self.precisions |= {form.precision}
        return outputs

    def _timed_outputs(self, form: Form, batch: Any, count: int) -> tuple[Arrays, float]:
        with alone() if form.precision == "tf32" else among_others():
            started = time.perf_counter()
            outputs, rows = form(batch), (count_of(batch),)
            if not isinstance(outputs, dict) or any(value.shape[:1] != rows for value in outputs.values()):
                raise ReelcacheError(
                    f"{self._feature.provenance.kind} must return a dict of tensors with a row per input row."
                )
            return download(take(outputs, slice(count)), self._device), time.perf_counter() - started

    def _passes_spot_check(self, form: Form, batch: Any, outputs: Arrays) -> bool:
        """Two rows are compared with float32: in each of the first batches, and then at intervals."""
        number = next(self._batch_numbers)
        if number >= SPOT_CHECK_EVERY_BATCHES and number % SPOT_CHECK_EVERY_BATCHES:
            return True
        if not len(finite := np.flatnonzero(_finite_rows(outputs))):
            return True
        rows = np.random.default_rng(number).choice(finite, 2, replace=len(finite) < 2).tolist()
        expected, _ = self._timed_outputs(self.forms.plain, take(batch, rows), len(rows))
        return agree(each(take(outputs, rows), torch.from_numpy), each(expected, torch.from_numpy), form.precision)

    def _give_up(self, form: Form) -> None:
        self.forms.distrust(form)
        self._batch_numbers = itertools.count()  # The next form's first batches are all checked too.
        unchecked = ". Its earlier rows passed the spot checks, but not all were checked"
        logger.warning(
            "%s gives other numbers in %s for some rows, so it goes on in a more exact form%s",
            self._feature.name,
            form.precision,
            unchecked if form.precision in self.precisions else "",
        )


def _finite_rows(outputs: Arrays) -> np.ndarray:
    return np.logical_and.reduce([np.isfinite(rows.reshape(len(rows), -1)).all(axis=1) for rows in outputs.values()])
