"""Chooses the fastest form of a network that gives the plain form's numbers.

The precision is chosen with the first batch. A built form in that precision takes over once the job can repay it.
"""

import contextlib
import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import torch

from reelcache.devices import hardware_name, is_device_fault, is_out_of_memory
from reelcache.extract.backends.builders import Builder, builder_for
from reelcache.extract.backends.check import TIMED_RUNS, agree, best_seconds, telling_rows
from reelcache.extract.backends.forms import Form, Precision, eager_form, lower_precisions
from reelcache.extract.backends.kept_forms import KeptForm
from reelcache.extract.backends.rows import count_of, shape_of, take
from reelcache.extract.backends.turns import alone
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.extractor import defines
from reelcache.extract.faults import is_built_in
from reelcache.extract.machine_cache import cache_path
from reelcache.extract.weights import seeded

logger = logging.getLogger(__name__)

EXPECTED_GAIN = 0.2  # The share of a network's time that a built form is reckoned to save.
# Timing noise must not change a job's precision, so only hardware that emulates a lower one loses it.
_CLEARLY_SLOWER = 1.5
# A built form holds its own copy of the weights, so only the first few shapes of row get one.
_MAX_BUILT_SHAPES = 3


@dataclass
class _Choice:
    """The forms for one shape of row."""

    eager: Form
    built: Form | None = None
    built_for_rows: int = 0
    may_build: bool = True


class FormChooser:
    """A feature's forms on one device. ``lanes`` is how many threads will run them at once."""

    def __init__(self, feature: BoundExtractor, device: torch.device, *, bfloat16: bool, lanes: int) -> None:
        self._feature, self._device, self._lanes = feature, device, lanes
        self._choices: dict[tuple, _Choice] = {}
        self._lower: list[Precision] = []  # Those that have not failed.
        self._lowered: Form | None = None
        self._builder: Builder | None = None
        extractor = feature.extractor
        if not defines(extractor, "network"):
            self.plain = Form("eager", "float32", extractor.forward)
            return
        with alone(), seeded():
            self._network = extractor.network().eval().requires_grad_(False).to(device)
        self.plain = Form("eager", "float32", self._network)
        if extractor.half_precision:
            self._lower = lower_precisions(device, bfloat16=bfloat16)
        if extractor.traceable:
            self._builder = builder_for(self._network, device, lanes=lanes)

    @property
    def wants_steady_shapes(self) -> bool:
        """cuDNN plans each new shape afresh, which in a lower precision costs more than some padding does."""
        return self._device.type == "cuda" and bool(self._lower)

    def form_for(self, batch: Any, *, pixels: bool) -> Form:
        if not (self._lower or self._builder):
            return self.plain
        shape = shape_of(batch)
        if (choice := self._choices.get(shape)) is None:
            with alone() if self._lower else contextlib.nullcontext():
                choice = self._choices.get(shape) or _Choice(self._fastest_eager(batch, pixels))
                choice = self._choices.setdefault(shape, choice)
        built, builder = choice.built, self._builder
        if built and builder and (builder.any_batch_size or count_of(batch) == choice.built_for_rows):
            return built
        return choice.eager

    def distrust(self, failed: Form) -> None:
        """Stop using a form. For an eager one, the next batch chooses among the more exact precisions."""
        with alone():
            if failed.name != "eager":
                for choice in self._choices.values():
                    choice.built, choice.may_build = None, False
            elif failed.precision in self._lower:
                self._drop_precision()

    def consider_building(self, batch: Any, *, pixels: bool, batch_seconds: float, seconds_left: float) -> None:
        """Take up a built form for batches like this, if the ``seconds_left`` of this network's work can repay it."""
        choice, builder = self._choices.get(shape_of(batch)), self._builder
        if not (builder and choice and choice.may_build) or seconds_left * EXPECTED_GAIN < builder.load_seconds:
            return
        kept = self._kept_form(choice.eager.precision, batch)
        timed_share = 2 / count_of(batch) if builder.any_batch_size else 1
        trial_seconds = 2 * (TIMED_RUNS + 1) * timed_share * batch_seconds
        if not (kept and kept.exists) and seconds_left * EXPECTED_GAIN < builder.build_seconds + trial_seconds:
            return
        # While another process builds the same form, this one goes on without it and asks again after each batch.
        with alone(), contextlib.suppress(filelock.Timeout):
            built_shapes = sum(other.built is not None for other in self._choices.values())
            if choice.may_build and built_shapes < _MAX_BUILT_SHAPES:
                trial = telling_rows(batch, pixels=pixels) if builder.any_batch_size else batch
                choice.built = self._load_or_build(builder, choice.eager, trial, kept)
                choice.built_for_rows = count_of(batch)
            choice.may_build = False

    def _fastest_eager(self, batch: Any, pixels: bool) -> Form:
        if not self._lower:
            return self.plain
        rows, wanted = telling_rows(batch, pixels=pixels), self._lower[0]
        while self._lower:
            is_new = self._lowered is None
            form = self._checked(lambda: self._lowered or eager_form(self._network, self._lower[0], self._device), rows)
            if form and not (is_new and self._is_clearly_slower(form, batch if self._device.type == "cuda" else rows)):
                self._lowered = form
                break
            self._drop_precision()
        form = self._lowered or self.plain
        if form.precision != wanted:
            logger.info("%s is inexact or slow in %s, so it runs in %s", self._feature.name, wanted, form.precision)
        return form

    def _drop_precision(self) -> None:
        self._lower, self._lowered, self._choices = self._lower[1:], None, {}

    def _is_clearly_slower(self, form: Form, batch: Any) -> bool:
        seconds, plain_seconds = best_seconds([form, self.plain], batch, self._device)
        return seconds > _CLEARLY_SLOWER * plain_seconds

    def _kept_form(self, precision: Precision, batch: Any) -> KeptForm | None:
        """A user's own network is not kept, since its code can change under the same fingerprint."""
        if not is_built_in(self._feature.extractor):
            return None
        threads = [self._lanes, torch.get_num_threads()]
        size = [count_of(batch), shape_of(batch)]
        key = [self._feature.provenance.fingerprint, hardware_name(self._device), threads, precision, size]
        return KeptForm(cache_path("forms", key))

    def _load_or_build(self, builder: Builder, eager: Form, trial: Any, kept: KeptForm | None) -> Form | None:
        if kept and kept.exists:
            kept.note_use()
            if kept.proved_slower:
                return None
            if form := self._checked(lambda: builder.load(eager, trial, kept.folder), trial):
                return form
            kept.forget()
        if kept:
            try:
                return self._build(builder, eager, trial, kept)
            except filelock.Timeout:
                raise
            except OSError as error:
                logger.info("%s: its fast form cannot be kept (%s)", self._feature.name, error)
        with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
            return self._build(builder, eager, trial, KeptForm(Path(folder, "form")))

    def _build(self, builder: Builder, eager: Form, trial: Any, kept: KeptForm) -> Form | None:
        with kept.drafting() as draft:

            def build_and_load() -> Form:
                builder.build(eager, trial, draft)
                return builder.load(eager, trial, draft)

            form = self._checked(build_and_load, trial)
            if form is None:
                return None
            seconds, eager_seconds = best_seconds([form, eager], trial, self._device)
            if seconds >= eager_seconds:
                kept.mark_slower(draft)
                return None
            kept.keep(draft)
            return form

    def _checked(self, make: Callable[[], Form], batch: Any) -> Form | None:
        """The form, if it can be made and gives the plain form's numbers for the batch's first two rows."""
        expected = self.plain(take(batch, slice(2)))
        try:
            form = make()
            right = agree(take(form(batch), slice(2)), expected, form.precision)
            if form.name == "OpenVINO":  # torch.export takes for granted that a batch has more than one row.
                right = right and agree(form(take(batch, slice(1))), take(expected, slice(1)), form.precision)
        except Exception as error:  # Exporting and compiling fail in many ways.
            if is_out_of_memory(error) or is_device_fault(error):
                raise
            cause = str(error).strip().partition("\n")[0][:200]
            logger.info("%s does without a fast form: %s", self._feature.name, cause)
            return None
        return form if right else None
