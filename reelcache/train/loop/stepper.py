"""One optimisation step: eagerly on a CPU, and on a GPU as a replayed CUDA graph."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from reelcache.devices import cpu_has_bfloat16
from reelcache.runs.settings import FitSettings

logger = logging.getLogger(__name__)

Batch = dict[str, Any]
Objective = Callable[[Batch], tuple[Tensor, Tensor]]
"""Gives the loss to descend and the figure to report."""

_Captured = tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]
"""A graph, the tensors that it reads its batch from, and the one that it writes its figure to."""

_MAX_GRAPHS = 12


class Stepper:
    """A step of these small models is hundreds of tiny kernels, so launching them costs more than running them.

    The first batch of each shape runs eagerly, which is the warm-up that capturing needs. The second is captured.
    """

    def __init__(self, model: nn.Module, objective: Objective, settings: FitSettings) -> None:
        self._objective, self._clip_norm = objective, settings.clip_norm
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        device = self.parameters[0].device
        self._bfloat16 = settings.bfloat16 and device.type == "cpu" and cpu_has_bfloat16()
        self.captures = settings.cuda_graphs and device.type == "cuda"
        self.rate = torch.tensor(settings.learning_rate, device=device)
        self.optimizer = torch.optim.AdamW(
            self.parameters, lr=self.rate, weight_decay=settings.weight_decay, fused=True, capturable=self.captures
        )
        self._graphs: dict[tuple, _Captured | None] = {}
        if self.captures:
            self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, batch: Batch) -> Tensor:
        """The figure to report, which is good until the next call."""
        if not self.captures:
            return self._step(batch)
        tensors = list(_leaves(batch))
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._graphs:
            if len(self._graphs) < _MAX_GRAPHS:
                self._graphs[shapes] = None
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                figure = self._step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return figure
        captured = self._graphs[shapes] = self._graphs[shapes] or self._capture(_cloned(batch))
        if captured is None:
            return self._step(batch)
        graph, inputs, figure = captured
        for target, source in zip(inputs, tensors, strict=True):
            target.copy_(source)
        graph.replay()
        return figure

    def _capture(self, batch: Batch) -> _Captured | None:
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream, which a failed capture does not.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"),
            ):
                figure = self._step(batch)
        except RuntimeError as error:
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            logger.warning("The step cannot be captured as a CUDA graph, so training goes on more slowly: %s", cause)
            self._give_up_capturing()
            return None
        return graph, list(_leaves(batch)), figure

    def _give_up_capturing(self) -> None:
        self.captures = False
        self.optimizer.zero_grad()  # These gradients were allocated, and never computed.
        # CUDA's random numbers stay in capturing mode until some capture ends well.
        mark = self.rate.clone()
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            mark.zero_()

    def _step(self, batch: Batch) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            loss, figure = self._objective(batch)
        loss.backward()
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self._clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return figure.detach()


def _leaves(batch: Batch) -> Iterator[Tensor]:
    for value in batch.values():
        yield from _leaves(value) if isinstance(value, dict) else [value]


def _cloned(batch: Batch) -> Batch:
    return {key: _cloned(value) if isinstance(value, dict) else value.clone() for key, value in batch.items()}
