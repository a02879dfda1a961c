"""Moves batches of rows onto a device, and their results back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def pinned_bytes(size: int, device: torch.device) -> np.ndarray:
    """Host memory from which that GPU can copy by itself. Pinning for another would start CUDA on that one too."""
    with torch.cuda.device(device):
        return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def upload(
    chunks: Sequence[np.ndarray], device: torch.device, *, rows: int, pixels: bool, borrow: bool = False
) -> Tensor:
    """Join the chunks, padded to ``rows`` with copies of the first row. Pixels get their channels second.

    With ``borrow``, the result may share a chunk's memory.
    """
    sources = [torch.from_numpy(chunk if chunk.flags.writeable else chunk.copy()) for chunk in chunks]
    sizes = [len(chunk) for chunk in chunks]
    if borrow and device.type == "cpu" and sizes == [rows]:
        batch = sources[0].contiguous()
    else:
        batch = torch.empty((rows, *sources[0].shape[1:]), dtype=sources[0].dtype, device=device)
        for target, source in zip(batch[: sum(sizes)].split(sizes), sources, strict=True):
            target.copy_(source, non_blocking=True)
        batch[sum(sizes) :] = batch[0]
    return batch.movedim(-1, 1) if pixels else batch


def download(outputs: dict[str, Tensor], device: torch.device) -> dict[str, np.ndarray]:
    """Floating-point values come back as float32."""
    widened = {key: value.float() if value.is_floating_point() else value for key, value in outputs.items()}
    host = {key: value.contiguous().to("cpu", non_blocking=True) for key, value in widened.items()}
    if device.type == "cuda":
        done = torch.cuda.Event(blocking=True)  # Sleep rather than spin: the readers need the core.
        done.record(torch.cuda.current_stream(device))
        done.synchronize()
    # Copied so that long items do not hold on to pinned memory.
    return {key: value.numpy().copy() for key, value in host.items()}
