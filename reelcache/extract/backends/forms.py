"""The forms in which a network can run. Building or running one may fail, which costs only speed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Form:
    name: Literal["plain", "eager", "late", "frozen", "compiled"]
    precision: Literal["float16", "bfloat16", "float32"]
    run: Callable[[Any], dict[str, Tensor]]


def mixed(network: Callable[[Any], dict[str, Tensor]], *, late: bool) -> Form:
    """For a CPU: products and convolutions in bfloat16, and all else in float32.

    The ``late`` form spares a ``bfloat16_copy``'s first layers, whose errors a deep transformer magnifies most.
    """

    def run(batch: Any) -> dict[str, Tensor]:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=not late):
            return network(batch)

    return Form("late" if late else "eager", "bfloat16", run)


def frozen(eager: Form, row: Any) -> Form:
    """TorchScript folds batch norms into convolutions, and hands these to oneDNN or cuDNN with their activations.

    It is deprecated, but is ready in a second or two where its successor takes a minute.
    """
    with warnings.catch_warnings(action="ignore"):  # What tracing warns of, the check against the plain form finds.
        script = torch.jit.optimize_for_inference(torch.jit.trace(eager.run, (row,), strict=False, check_trace=False))

    def run(batch: Any) -> dict[str, Tensor]:
        with torch.jit.optimized_execution(False):
            return script(batch)

    return Form("frozen", eager.precision, run)


def compiled(eager: Form, batch: Any) -> Form:
    """``torch.compile``, for batches of just this shape. It needs a C compiler."""
    run = torch.compile(eager.run, dynamic=False)
    with warnings.catch_warnings(action="ignore"):  # It advises TF32, among other things that users cannot act on.
        run(batch)
    return Form("compiled", eager.precision, run)
