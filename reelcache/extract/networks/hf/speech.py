"""Turns windows of sound into timed lines of Whisper's tokens, as tensors of one shape."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.extract.networks.hf.sound import processed
from reelcache.extract.networks.hf.whisper import GreedyWhisper

_MAX_TOKENS = 1024  # Half a minute of speech has a few hundred.
_SILENT_PEAK = 1e-3
_SYLLABLE_SAMPLES = 1600
_TICK_SECONDS = 0.02  # Whisper's timestamps count in these.
_TICKS_PAST_A_LOOP = 500
_COLUMNS_PER_TICK = 2  # Of the spectrogram.


@dataclass(frozen=True)
class _Line:
    words: list[int]
    start_tick: int
    end_tick: int


class SpeechNetwork(nn.Module):
    """Maps ``sound`` (N, S) and ``samples`` (N,) to ``tokens`` (N, K).

    For each token, ``lines`` (N, K) has the number of its line, or -1, and ``spans`` (N, K, 2) that line's seconds.
    The spans of a window in which the model overflowed are NaN.
    """

    def __init__(self, model: Any, processor: Any, *, language: str | None) -> None:
        super().__init__()
        self.whisper, self.processor = GreedyWhisper(model, language=language), processor

    def forward(self, rows: dict[str, Tensor]) -> dict[str, Tensor]:
        device, lengths = rows["sound"].device, rows["samples"].tolist()
        windows = [sound[:samples] for sound, samples in zip(rows["sound"].cpu().numpy(), lengths, strict=True)]
        tokens, lines = np.zeros((2, len(windows), _MAX_TOKENS), np.int32) - 1
        spans = np.zeros((len(windows), _MAX_TOKENS, 2), np.float32)
        found, overflowed = self._lines({row: one for row, one in enumerate(windows) if _could_be_speech(one)}, device)
        for row, its_lines in found.items():
            at, seconds = 0, lengths[row] / self.processor.sampling_rate
            for number, line in enumerate(its_lines):
                words = line.words[: _MAX_TOKENS - at]
                if (start := line.start_tick * _TICK_SECONDS) < seconds:
                    place, at = slice(at, at + len(words)), at + len(words)
                    tokens[row, place], lines[row, place] = words, number
                    spans[row, place] = start, min(line.end_tick * _TICK_SECONDS, seconds)
        spans[overflowed] = np.nan
        fields = {"tokens": tokens, "lines": lines, "spans": spans}
        return {key: torch.from_numpy(values).to(device) for key, values in fields.items()}

    def _lines(self, windows: dict[int, np.ndarray], device: torch.device) -> tuple[dict[int, list[_Line]], list[int]]:
        """Each window's lines, and the windows that overflowed.

        Where Whisper stops in the middle of a line, it hears the rest of the window again from that line's start.
        Where it only loops, it hears the window again from a little later, as speech may follow the music.
        """
        with torch.autocast("cpu", enabled=False):  # The processor's own arithmetic stays exact.
            spectrograms = {row: processed(self.processor, one)["input_features"][0] for row, one in windows.items()}
        found: dict[int, list[_Line]] = {row: [] for row in windows}
        overflowed: list[int] = []
        begin_ticks, languages = dict.fromkeys(windows, 0), None
        while begin_ticks:
            batch = torch.stack([_from_tick(spectrograms[row], tick) for row, tick in begin_ticks.items()])
            results, languages = self.whisper(batch.to(device), languages)
            window_ticks, unfinished, places = batch.shape[2] // _COLUMNS_PER_TICK, {}, []
            for place, ((row, begin), result) in enumerate(zip(begin_ticks.items(), results, strict=True)):
                if result.overflowed:
                    overflowed.append(row)
                    continue
                tokens = result.spoken()
                lines, heard_until = _split(tokens, self.whisper.first_timestamp, begin, window_ticks)
                if result.loops and not tokens:
                    heard_until = begin + _TICKS_PAST_A_LOOP
                found[row] += lines
                if begin < heard_until < len(windows[row]) / self.processor.sampling_rate / _TICK_SECONDS:
                    unfinished[row] = heard_until
                    places.append(place)
            begin_ticks, languages = unfinished, None if languages is None else languages[places]
        return found, overflowed


def _from_tick(spectrogram: Tensor, tick: int) -> Tensor:
    skipped = tick * _COLUMNS_PER_TICK
    return functional.pad(spectrogram[:, skipped:], (0, skipped))


def _split(tokens: list[int], first_timestamp: int, begin_tick: int, window_ticks: int) -> tuple[list[_Line], int]:
    """The whole lines of one pass that began at ``begin_tick``, and the tick up to which they cover the window.

    A line lies between two timestamps, so two of those in a row part one line from the next.
    """
    ticks = {at: begin_tick + token - first_timestamp for at, token in enumerate(tokens) if token >= first_timestamp}

    def words(start: int, stop: int) -> list[int]:
        return [tokens[at] for at in range(start, stop) if at not in ticks]

    starts = [at for at in ticks if at - 1 in ticks]
    if not starts:
        end_tick = max(ticks.values(), default=begin_tick)
        return [
            _Line(words(0, len(tokens)), begin_tick, end_tick if end_tick > begin_tick else window_ticks)
        ], window_ticks
    last = len(tokens) - 1
    is_closed = last in ticks and last not in starts
    edges = [0, *starts, len(tokens)] if is_closed else [0, *starts]
    lines = [_Line(words(start, stop), ticks[start], ticks[stop - 1]) for start, stop in pairwise(edges)]
    return lines, window_ticks if is_closed else lines[-1].end_tick


def _could_be_speech(sound: np.ndarray) -> bool:
    """Whisper hears words in silence, hiss and hum, and is sure of them. Unlike those, speech rises and falls."""
    steps = np.diff(sound)  # This leaves rumble out.
    energies = (
        np.square(steps[: len(steps) // _SYLLABLE_SAMPLES * _SYLLABLE_SAMPLES])
        .reshape(-1, _SYLLABLE_SAMPLES)
        .sum(axis=1)
    )
    return len(energies) > 1 and np.abs(sound).max() > _SILENT_PEAK and energies.max() > 2 * np.median(energies)
