"""Mel-frequency cepstral coefficients, equal to ``librosa.feature.mfcc`` followed by ``librosa.feature.delta``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from reelcache.extract import inputs
from reelcache.extract.extractor import Extractor

_DELTA_WIDTH = 9
_RANGE_DB = 80.0
_MIN_POWER = 1e-10
_BLOCK_ROWS = 8192
_MAX_MEL_BANDS = 1024


class Audio(inputs.Audio):
    """Exactly librosa's rows. The name of a request's class is in the fingerprint, so it keeps that of its base."""

    hears_the_end = False


@dataclass(frozen=True, kw_only=True)
class Mfcc(Extractor):
    """MFCCs of the sound with their first and second differences, as mean and standard deviation over time."""

    shape: ClassVar[str] = "(1, 78)"
    spooled: ClassVar[tuple[str, ...]] = ("log_mel",)  # 184 MB an hour, all needed once the loudest is known.

    sample_rate: int = 16_000
    window_seconds: float = 0.025
    hop_seconds: float = 0.010
    coefficients: int = 13
    mel_bands: int = 128
    output: Literal["pooled", "frames"] = "pooled"

    def __post_init__(self) -> None:
        if not 0 < self.coefficients <= self.mel_bands <= _MAX_MEL_BANDS:
            raise ValueError(
                f"coefficients={self.coefficients} must be from 1 to mel_bands={self.mel_bands}, "
                f"which can be at most {_MAX_MEL_BANDS}."
            )
        for name, seconds in (("window_seconds", self.window_seconds), ("hop_seconds", self.hop_seconds)):
            if self.sample_rate > 0 and not 2 / self.sample_rate <= seconds <= 1:
                raise ValueError(f"{name}={seconds} must span at least two samples and at most 1 second.")
        self.input()

    def __getstate__(self) -> dict[str, Any]:
        # The filters travel with the object, which saves every reader the seconds that importing librosa takes.
        return vars(self) | {"_mel_filters": self._mel_filters}

    @cached_property
    def _mel_filters(self) -> np.ndarray:
        from librosa.filters import mel

        return mel(sr=self.sample_rate, n_fft=self.input().window_samples, n_mels=self.mel_bands)

    def input(self) -> Audio:
        return Audio(
            sample_rate=self.sample_rate,
            window_samples=round(self.window_seconds * self.sample_rate),
            hop_samples=round(self.hop_seconds * self.sample_rate),
        )

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Map float32 windows (n, window_samples) to ``log_mel`` (n, mel_bands), in decibels."""
        spectrum = np.fft.rfft(rows * np.hanning(rows.shape[1] + 1)[:-1]).astype(np.complex64)
        power = (spectrum.real**2 + spectrum.imag**2) @ self._mel_filters.T
        return {"log_mel": 10 * np.log10(np.maximum(power, _MIN_POWER))}

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Give ``values`` (T, 3 * coefficients), or when pooled one row of their means, then their deviations."""
        log_mel, times = fields["log_mel"], fields["times"]
        blocks = [slice(at, at + _BLOCK_ROWS) for at in range(0, len(times), _BLOCK_ROWS)]
        floor = max(log_mel[block].max() for block in blocks) - _RANGE_DB
        cosines = _dct_basis(self.mel_bands, self.coefficients)
        cepstra = np.empty((len(times), self.coefficients), np.float32)
        for block in blocks:
            cepstra[block] = np.maximum(log_mel[block], floor) @ cosines
        columns = (_delta(one[:, None], order=order) if order else one for order in range(3) for one in cepstra.T)
        if self.output == "frames":
            return {"values": np.column_stack(list(columns)), "times": times}
        moments = [(column.mean(dtype=np.float64), column.std(dtype=np.float64)) for column in columns]
        return {"values": np.array(moments, np.float32).T.reshape(1, -1), "times": times[:1]}


def _dct_basis(bands: int, coefficients: int) -> np.ndarray:
    """The orthonormal DCT-II, as a (bands, coefficients) matrix."""
    basis = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients))) * np.sqrt(2 / bands)
    basis[:, 0] /= np.sqrt(2)
    return basis


def _delta(rows: np.ndarray, *, order: int) -> np.ndarray:
    """The first or second derivative of the line or parabola fitted around each row.

    Rows near an end take the nearest whole fit. Sound too short for one is extended with its end rows instead.
    """
    half = _DELTA_WIDTH // 2
    margins = ((half, half), (0, 0))
    short = len(rows) < _DELTA_WIDTH
    if short:
        rows = np.pad(rows, margins, mode="edge")
    weights = order * np.linalg.pinv(np.vander(np.arange(-half, half + 1), order + 1))[0]
    fitted = np.einsum("tcw,w->tc", np.lib.stride_tricks.sliding_window_view(rows, _DELTA_WIDTH, axis=0), weights)
    fitted = fitted.astype(np.float32)
    return fitted if short else np.pad(fitted, margins, mode="edge")
