"""Sound models, each fed through its own processor."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelcache.errors import ReelcacheError
from reelcache.extract.networks.tokens import hidden_state, prefix_tokens

_SHORTEST_SECONDS = 0.1  # Less would not fill some models' first token.


def processed(processor: Any, sound: np.ndarray) -> dict[str, Tensor]:
    """The processor's output for one stretch of sound. In a batch, it would pad each to the longest."""
    sound = np.pad(sound, (0, max(0, round(_SHORTEST_SECONDS * processor.sampling_rate) - len(sound))))
    return dict(processor(sound, sampling_rate=processor.sampling_rate, return_tensors="pt"))


def require_whole_window(processor: Any, window_samples: int) -> None:
    sound = np.random.default_rng(0).normal(0, 0.1, window_samples).astype(np.float32)
    cut = np.where(np.arange(window_samples) < window_samples - processor.sampling_rate // 20, sound, 0)
    whole, without_end = processed(processor, sound), processed(processor, cut)
    if all(torch.equal(whole[key], without_end[key]) for key in whole):
        raise ReelcacheError("its processor drops the end of a window. Give a smaller window_seconds=.")


class SoundNetwork(nn.Module):
    """Maps ``sound`` (N, S) and ``samples`` (N,) to ``values`` (N, D).

    With ``fps``, ``values`` is (N, spans, D), and ``tokens`` (N, spans) counts the tokens behind each.
    """

    def __init__(
        self, model: Any, processor: Any, *, mean: bool, layer: int | None, fps: float | None, spans: int | None
    ) -> None:
        super().__init__()
        self.model, self.processor, self.mean, self.layer = model, processor, mean, layer
        self.fps, self.spans, self.prefix = fps, spans, prefix_tokens(model)

    def forward(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        lengths, device = rows["samples"].tolist(), rows["sound"].device
        inputs = [
            processed(self.processor, row[:n]) for row, n in zip(rows["sound"].cpu().numpy(), lengths, strict=True)
        ]
        by_shape = defaultdict(list)  # Padding would change the numbers of a model that takes any length.
        for number, one in enumerate(inputs):
            by_shape[tuple(part.shape for part in one.values())].append(number)
        found: dict[int, dict[str, Tensor]] = {}
        for numbers in by_shape.values():
            batch = {key: torch.cat([inputs[number][key] for number in numbers]).to(device) for key in inputs[0]}
            batch = {
                key: part.to(self.model.dtype) if part.is_floating_point() else part for key, part in batch.items()
            }
            run = getattr(self.model, "get_audio_features", self.model)
            outputs = run(**batch, output_hidden_states=self.layer is not None)
            found |= {number: self._pooled(outputs, at, lengths[number]) for at, number in enumerate(numbers)}
        return {key: torch.stack([found[number][key] for number in range(len(inputs))]) for key in found[0]}

    def _pooled(self, outputs: Any, at: int, samples: int) -> dict[str, Tensor]:
        if not (self.mean or self.fps) and (pooled := getattr(outputs, "pooler_output", None)) is not None:
            return {"values": pooled[at]}
        hidden = hidden_state(outputs, self.layer)[at].float()
        if hidden.dim() == 3 or self.prefix:  # Patches of a spectrogram, as a map (C, h, w) or as tokens.
            if self.fps:
                raise ReelcacheError("its tokens are not in the order of time. Give window_seconds= in place of fps=.")
            return {"values": hidden.mean(dim=(1, 2)) if hidden.dim() == 3 else hidden[self.prefix :].mean(dim=0)}
        # Whisper's processor fills its window with silence, whose tokens are left out.
        covered = getattr(self.processor, "n_samples", samples)
        hidden, token_samples = hidden[: -(-samples * len(hidden) // covered)], covered / len(hidden)
        if not (self.fps and self.spans):
            return {"values": hidden.mean(dim=0)}
        middles = (torch.arange(len(hidden), device=hidden.device) + 0.5) * token_samples / self.processor.sampling_rate
        span = (middles * self.fps).long().clamp(max=self.spans - 1)
        member = (span == torch.arange(self.spans, device=hidden.device)[:, None]).float()
        return {"values": member @ hidden / member.sum(dim=1, keepdim=True).clamp(min=1), "tokens": member.sum(dim=1)}
