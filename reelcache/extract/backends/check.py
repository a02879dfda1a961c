"""Compares another form with the plain one: its numbers, and its speed."""

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from reelcache.extract.backends.forms import Form, Precision
from reelcache.extract.backends.rows import take
from reelcache.extract.backends.transfer import download
from reelcache.extract.trials import texture

MIN_COSINE = 0.999
# A relative error of e means a cosine of at least 1 - e²/2, and unlike a cosine it also sees scale.
_MAX_RELATIVE_ERROR = (2 * (1 - MIN_COSINE)) ** 0.5
_MAX_FLOAT32_ERROR = 1e-3  # Two forms in float32 differ only in the order of their sums.
TIMED_RUNS = 2


def agree(found: dict[str, Tensor], expected: dict[str, Tensor], precision: Precision) -> bool:
    """Whether every row of every field is close to the expected one. Whole numbers, such as tokens, must be equal."""
    for key, wanted in expected.items():
        if key not in found or found[key].shape != wanted.shape:
            return False
        allowed = _MAX_FLOAT32_ERROR if precision == "float32" else _MAX_RELATIVE_ERROR
        if not wanted.is_floating_point():
            allowed = 0
        wanted, got = (values.reshape(len(wanted), -1).double() for values in (wanted, found[key]))
        if not ((got - wanted).norm(dim=1) <= allowed * wanted.norm(dim=1)).all():
            return False
    return True


def telling_rows(batch: Any, *, pixels: bool) -> Any:
    """Two rows to check a form on. A video often opens in black, where even a wrong form is right."""
    rows = take(batch, [0, -1])
    if pixels and rows.dtype == torch.uint8:
        frame = torch.from_numpy(texture(*rows.shape[-2:])).to(rows.device).movedim(-1, 0)
        rows[0] = frame if rows.dim() == 4 else frame[:, None]
    return rows


def best_seconds(forms: Sequence[Form], batch: Any, device: torch.device) -> list[float]:
    """Each form's best time for the batch. They take turns, so that a slow spell of the machine falls on all."""
    best = [float("inf")] * len(forms)
    for _ in range(TIMED_RUNS):
        for at, form in enumerate(forms):
            started = time.perf_counter()
            download(form(batch), device)
            best[at] = min(best[at], time.perf_counter() - started)
    return best
