"""Chooses the fastest form of a network that gives the plain form's numbers."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reelcache.devices import cpu_has_bfloat16, is_device_fault, is_out_of_memory
from reelcache.extract.backends import forms, onednn
from reelcache.extract.backends.check import agree, telling_rows
from reelcache.extract.backends.forms import Form
from reelcache.extract.backends.precision import bfloat16_copy, half_copy
from reelcache.extract.backends.rows import count_of, shape_of, take
from reelcache.extract.backends.transfer import download
from reelcache.extract.backends.turns import alone
from reelcache.extract.extractor import Extractor, defines
from reelcache.extract.weights import seeded

logger = logging.getLogger(__name__)

# Compiling takes a minute or so, and is tried once that would add little to the time spent already.
COMPILE_AFTER_SECONDS = 600.0
# A frozen form holds its own copy of the weights, so only the first few frame shapes get one.
_MAX_FROZEN_SHAPES = 3
_TIMED_RUNS = 3


class FormChooser:
    """An extractor's forms on one device, chosen anew for each shape of row."""

    def __init__(self, name: str, extractor: Extractor, device: torch.device, *, bfloat16: bool = False) -> None:
        self._name, self._device = name, device
        self._chosen: dict[tuple, Form] = {}
        self._compiled: dict[tuple, Form] = {}
        self._compiling_tried = self._distrusted = False
        self._traceable = defines(extractor, "network") and extractor.traceable
        self._mixed: list[Callable[[], Form]] = []
        if not defines(extractor, "network"):
            self.plain = self._eager = Form("plain", "float32", extractor.forward)
            return
        with alone(), seeded():
            network = extractor.network().eval().requires_grad_(False).to(device)
        self.plain = self._eager = Form("plain", "float32", network)
        if extractor.half_precision and device.type == "cuda" and (half := half_copy(network)) is not None:
            self._eager = Form("eager", "float16", half)
        if extractor.half_precision and device.type == "cpu" and bfloat16 and cpu_has_bfloat16():
            rounded = bfloat16_copy(network)
            self._mixed = [partial(forms.mixed, rounded, late=late) for late in (False, True)]
        if device.type == "cpu" and onednn.mkl_is_slow():
            onednn.use_onednn(network)

    @property
    def wants_steady_shapes(self) -> bool:
        """cuDNN plans each new shape afresh, which costs more than some padding does."""
        return self._eager.precision == "float16" and not self._distrusted

    def form_for(self, batch: Any, *, pixels: bool) -> Form:
        if self._distrusted:
            return self.plain
        shape = shape_of(batch)
        if shape not in self._chosen:
            with alone():
                if shape not in self._chosen:
                    self._chosen[shape] = self._first_choice(telling_rows(batch, pixels=pixels))
        return self._compiled.get((count_of(batch), shape), self._chosen[shape])

    def distrust(self, failed: Form) -> str:
        """Use a more exact form from now on, and describe it."""
        if failed.precision == "bfloat16" and failed.name == "eager":
            self._mixed = self._mixed[-1:]
            late = self._mixed[0]()
            self._chosen = {shape: late if form is failed else form for shape, form in list(self._chosen.items())}
            return "with its first layers in float32"
        self._distrusted = True
        return "in float32"

    def could_gain_by_compiling(self, current: Form) -> bool:
        """On a CPU a frozen form is at the processor's limit already, and bfloat16 is beyond it."""
        at_limit = self._device.type == "cpu" and (current.name == "frozen" or current.precision == "bfloat16")
        return self._traceable and not (at_limit or self._distrusted)

    def consider_compiling(self, batch: Any, current: Form, *, busy_seconds: float) -> None:
        if self._compiling_tried or busy_seconds < COMPILE_AFTER_SECONDS or not self.could_gain_by_compiling(current):
            return
        self._compiling_tried = True
        logger.info("%s: compiling the network, as this is a long job", self._name)
        with alone():
            form = self.checked_compiled(batch)
            if form is not None and self._seconds(form, batch) < self._seconds(current, batch):
                self._compiled[count_of(batch), shape_of(batch)] = form

    def checked_compiled(self, batch: Any) -> Form | None:
        return self._checked(lambda: forms.compiled(self._eager, batch), batch, self.plain.run(take(batch, slice(2))))

    def _first_choice(self, rows: Any) -> Form:
        builders = list(self._mixed)
        if self._traceable and len(self._chosen) < _MAX_FROZEN_SHAPES:
            # Traced at another batch size than it is checked with, since a trace can bake that in.
            builders.append(lambda: forms.frozen(self._eager, take(rows, slice(1))))
        if self._eager is not self.plain:
            builders.append(lambda: self._eager)
        expected = self.plain.run(rows) if builders else {}
        form = next(filter(None, (self._checked(build, rows, expected) for build in builders)), self.plain)
        wanted = "bfloat16" if self._mixed else self._eager.precision
        if form.precision != wanted:
            logger.warning("%s gives other numbers in %s, so it runs in float32", self._name, wanted)
        return form

    def _checked(self, build: Callable[[], Form], batch: Any, expected: dict[str, Tensor]) -> Form | None:
        """The form, if it can be built and gives what is ``expected`` of the batch's first two rows."""
        try:
            form = build()
            found = take(form.run(batch), slice(2))
        except Exception as error:  # Tracing and compiling fail in many ways, and either may be missing from torch.
            if is_out_of_memory(error) or is_device_fault(error):
                raise
            logger.info("%s does without a fast form: %s", self._name, str(error).strip().partition("\n")[0][:200])
            return None
        return form if agree(found, expected) else None

    def _seconds(self, form: Form, batch: Any) -> float:
        times = []
        for _ in range(_TIMED_RUNS):
            started = time.perf_counter()
            download(form.run(batch), self._device)
            times.append(time.perf_counter() - started)
        return min(times)
