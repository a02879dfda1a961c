"""Runs an extractor's batch step on a device, in the fastest form that gives the plain form's numbers."""

import copy
import logging
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelcache.errors import ReelcacheError
from reelcache.extract.feature import Feature
from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.weights import seeded

logger = logging.getLogger(__name__)

Step = Callable[[Tensor], dict[str, Tensor]]

MIN_COSINE = 0.999
_DEFAULT_BATCH_ROWS = 64
# A frozen form holds its own copy of the weights, so only the first few frame shapes get one.
_MAX_FROZEN_SHAPES = 3
# Tracing and the warning filters are process-wide.
_BUILDING = threading.Lock()


class BatchStep:
    """Maps chunks of input rows to the extractor's output rows. Several threads may call it at once."""

    def __init__(self, feature: Feature, device: torch.device) -> None:
        self._feature, self._device = feature, device
        extractor = feature.extractor
        rows = getattr(extractor, "batch_rows", _DEFAULT_BATCH_ROWS)
        self.batch_rows: int = rows if device.type == "cuda" else max(1, rows // 16)
        self._forms: dict[tuple[int, ...], Step] = {}
        self._network: nn.Module | None = None
        if hasattr(extractor, "network"):
            with _BUILDING, seeded():
                self._network = extractor.network().eval().requires_grad_(False).to(device)
        self._plain: Step = extractor.forward if self._network is None else self._network
        self._half = device.type == "cuda" and self._network is not None and getattr(extractor, "half_precision", True)
        self._eager = _half_copy(self._network) if self._half else self._network

    @property
    def precision(self) -> str:
        return "float16" if self._half else "float32"

    def __call__(self, chunks: Sequence[np.ndarray], *, plain: bool = False) -> dict[str, np.ndarray]:
        count, limit = sum(map(len, chunks)), self.batch_rows
        if count <= limit:
            try:
                with torch.no_grad():
                    return self._run(chunks, count, plain or self._network is None, limit)
            except RuntimeError as error:  # TorchScript rewraps torch.OutOfMemoryError.
                if "out of memory" not in str(error):
                    raise
            if limit == 1:
                raise ReelcacheError(f"{self._feature.name}: one frame does not fit in the memory of {self._device}.")
            self.batch_rows = min(self.batch_rows, limit // 2)
            logger.warning("%s: out of memory; going on with batches of %d", self._feature.name, self.batch_rows)
            torch.cuda.empty_cache()
        rows, size = np.concatenate(chunks), self.batch_rows
        parts = [self([rows[start : start + size]], plain=plain) for start in range(0, count, size)]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def _run(self, chunks: Sequence[np.ndarray], count: int, plain: bool, limit: int) -> dict[str, np.ndarray]:
        # cuDNN plans each new shape afresh, which costs far more than the padding does.
        batch = self._upload(chunks, count, limit if self._half and not plain else count)
        step = self._plain if plain else self.form_for(batch, count)
        with torch.jit.optimized_execution(False):
            outputs = self._download(step(batch), len(batch), count)
        if self._half and not plain:
            overflowed = ~np.logical_and.reduce(
                [np.isfinite(values.reshape(count, -1)).all(axis=1) for values in outputs.values()]
            )
            if overflowed.any():
                again = self([np.concatenate(chunks)[overflowed]], plain=True)
                for key, values in outputs.items():
                    values[overflowed] = again[key]
        return outputs

    def _upload(self, chunks: Sequence[np.ndarray], count: int, rows: int) -> Tensor:
        sources = [torch.from_numpy(chunk if chunk.flags.writeable else chunk.copy()) for chunk in chunks]
        batch = torch.empty((rows, *sources[0].shape[1:]), dtype=sources[0].dtype, device=self._device)
        for target, source in zip(batch[:count].split([len(chunk) for chunk in chunks]), sources, strict=True):
            target.copy_(source, non_blocking=True)
        batch[count:] = batch[0]
        pixels = isinstance(self._feature.input, Frames | Windows) and batch.dim() > 3 and batch.shape[-1] == 3
        return batch.movedim(-1, 1) if pixels else batch

    def _download(self, outputs: Any, rows: int, count: int) -> dict[str, np.ndarray]:
        if not isinstance(outputs, dict) or any(value.shape[:1] != (rows,) for value in outputs.values()):
            raise ReelcacheError(f"{self._feature.recipe.kind} must return a dict of tensors with a row per input row.")
        kept = {key: value[:count] for key, value in outputs.items()}
        kept = {key: value.float() if value.is_floating_point() else value for key, value in kept.items()}
        host = {key: value.contiguous().to("cpu", non_blocking=True) for key, value in kept.items()}
        if self._device.type == "cuda":
            done = torch.cuda.Event(blocking=True)  # Sleep rather than spin: the readers need the core.
            done.record()
            done.synchronize()
        # Copied so that long items do not hold on to pinned memory.
        return {key: value.numpy().copy() for key, value in host.items()}

    def form_for(self, batch: Tensor, count: int) -> Step:
        shape = tuple(batch.shape[1:])
        if shape not in self._forms:
            with _BUILDING:
                if shape not in self._forms:
                    self._forms[shape] = self._fastest_right_form(batch[: min(count, 2)])
        return self._forms[shape]

    def _fastest_right_form(self, sample: Tensor) -> Step:
        assert self._eager is not None
        forms: list[Step] = [self._eager] if self._half else []
        if getattr(self._feature.extractor, "traceable", True) and len(self._forms) < _MAX_FROZEN_SHAPES:
            try:
                forms.insert(0, _freeze(self._eager, sample[:1]))
            except Exception as error:  # Tracing can fail in many ways, and only speed is lost.
                if "out of memory" in str(error):
                    raise
                logger.info("%s cannot be traced and runs eagerly: %s", self._feature.name, str(error)[:200])
        if not forms:
            return self._plain
        # Checked at another batch size than it was traced with, since a trace can bake that in.
        sample = sample[[0, -1]]
        expected = self._plain(sample)
        for form in forms:
            if _agrees(form, sample, expected):
                return form
        logger.warning("%s: the fast form gives other numbers, so plain float32 is used", self._feature.name)
        return self._plain


def _half_copy(network: Any) -> nn.Module:
    network = copy.deepcopy(network).half()
    for parameter in network.parameters():
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(parameter.dim())
        if layout is not None:
            parameter.data = parameter.data.contiguous(memory_format=layout)
    return network


def _freeze(network: nn.Module, sample: Tensor) -> Step:
    """Fold batch norms into convolutions, and hand these to oneDNN or cuDNN with their activations."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(network, sample, strict=False, check_trace=False)
        return torch.jit.optimize_for_inference(traced)


def _agrees(form: Step, sample: Tensor, expected: dict[str, Tensor]) -> bool:
    try:
        with torch.jit.optimized_execution(False):
            found = form(sample)
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        return False
    for key, wanted in expected.items():
        if found[key].shape != wanted.shape:
            return False
        wanted, got = wanted.reshape(len(sample), -1).double(), found[key].reshape(len(sample), -1).double()
        # A relative error of e means a cosine of at least 1 - e²/2, and unlike a cosine it also sees scale.
        if not ((got - wanted).norm(dim=1) <= (2 * (1 - MIN_COSINE)) ** 0.5 * wanted.norm(dim=1)).all():
            return False
    return True
