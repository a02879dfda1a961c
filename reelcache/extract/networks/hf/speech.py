"""Whisper's greedy decoding, with its result as tensors of one shape."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelcache.extract.networks.hf.sound import processed

_MAX_TOKENS = 1024  # Half a minute of speech has a few hundred.
_SILENT_PEAK = 1e-3
_SYLLABLE_SAMPLES = 1600
# Whisper's authors call a window speechless when the model says so and is also unsure of the words that it gives.
_SPEECHLESS = {"no_speech_threshold": 0.6, "logprob_threshold": -1.0, "temperature": 0.0}


class SpeechNetwork(nn.Module):
    """Maps ``sound`` (N, S) and ``samples`` (N,) to ``tokens`` (N, K).

    For each token, ``lines`` (N, K) has the number of its line, or -1, and ``spans`` (N, K, 2) that line's seconds.
    """

    def __init__(self, model: Any, processor: Any, *, language: str | None) -> None:
        super().__init__()
        self.model, self.processor, self.language = model, processor, language

    def forward(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        sound, device = rows["sound"].cpu().numpy(), rows["sound"].device
        tokens, lines = np.zeros((2, len(sound), _MAX_TOKENS), np.int32) - 1
        spans = np.zeros((len(sound), _MAX_TOKENS, 2), np.float32)
        for row, samples in enumerate(rows["samples"].tolist()):
            at, seconds = 0, samples / self.processor.sampling_rate
            heard = sound[row, :samples]
            for number, line in enumerate(self.lines(heard) if _could_be_speech(heard) else ()):
                words = line["tokens"].tolist()[: _MAX_TOKENS - at]
                if (start := float(line["start"])) < seconds:
                    place, at = slice(at, at + len(words)), at + len(words)
                    tokens[row, place], lines[row, place] = words, number
                    spans[row, place] = start, min(float(line["end"]), seconds)
        found = {"tokens": tokens, "lines": lines, "spans": spans}
        return {key: torch.from_numpy(values).to(device) for key, values in found.items()}

    def lines(self, sound: np.ndarray, **changes: Any) -> list[dict[str, Any]]:
        features = processed(self.processor, sound)["input_features"].to(self.model.device)
        options = {"return_timestamps": True, "return_segments": True, "language": self.language, **_SPEECHLESS}
        return self.model.generate(features, **options, **changes)["segments"][0]


def _could_be_speech(sound: np.ndarray) -> bool:
    """Whisper hears words in silence, hiss and hum, and is sure of them. Unlike those, speech rises and falls."""
    steps = np.diff(sound)  # This leaves rumble out.
    energies = (
        np.square(steps[: len(steps) // _SYLLABLE_SAMPLES * _SYLLABLE_SAMPLES])
        .reshape(-1, _SYLLABLE_SAMPLES)
        .sum(axis=1)
    )
    return len(energies) > 1 and np.abs(sound).max() > _SILENT_PEAK and energies.max() > 2 * np.median(energies)
