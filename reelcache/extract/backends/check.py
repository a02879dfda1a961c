"""The one check of a fast form's numbers against the plain form's."""

from typing import Any

import torch
from torch import Tensor

from reelcache.extract.backends.rows import take
from reelcache.extract.trials import texture

MIN_COSINE = 0.999
# A relative error of e means a cosine of at least 1 - e²/2, and unlike a cosine it also sees scale.
_MAX_RELATIVE_ERROR = (2 * (1 - MIN_COSINE)) ** 0.5


def agree(found: dict[str, Tensor], expected: dict[str, Tensor]) -> bool:
    """Whether every row of every field is close to the expected one."""
    for key, wanted in expected.items():
        if key not in found or found[key].shape != wanted.shape:
            return False
        wanted, got = (values.reshape(len(wanted), -1).double() for values in (wanted, found[key]))
        if not ((got - wanted).norm(dim=1) <= _MAX_RELATIVE_ERROR * wanted.norm(dim=1)).all():
            return False
    return True


def telling_rows(batch: Any, *, pixels: bool) -> Any:
    """Two rows to check a form on. A video often opens in black, where even a wrong form is right."""
    rows = take(batch, [0, -1])
    if pixels and rows.dtype == torch.uint8:
        frame = torch.from_numpy(texture(*rows.shape[-2:])).to(rows.device).movedim(-1, 0)
        rows[0] = frame if rows.dim() == 4 else frame[:, None]
    return rows
