"""Mixes the channels of sound to one."""

import av
import numpy as np

_CANCELLED_SHARE = 0.1  # Of the energy. Channels that have nothing in common keep a half or so.
_SILENT_ENERGY = 1e-8  # Of a sample. Below this there is only the noise of rounding.


def channels_of(frame: av.AudioFrame) -> np.ndarray:
    """float32 (channels, samples), with full scale at 1."""
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32, order="C") / np.float32(2 ** (8 * samples.itemsize - 1))
    return scaled - 1 if samples.dtype == np.uint8 else scaled


def mixed(channels: np.ndarray) -> tuple[np.ndarray, bool]:
    """The mean of the channels, and whether some had to be inverted first, as they would have cancelled the others."""
    mean = channels.mean(axis=0)
    energies, energy_of_mean = np.einsum("cs,cs->c", channels, channels), mean @ mean
    if energy_of_mean >= _CANCELLED_SHARE * energies.mean() or energies.max() < _SILENT_ENERGY * len(mean):
        return mean, False
    # Of channels that are about as loud, the first one keeps its sign, so that the sign holds from block to block.
    leader = channels[np.argmax(energies >= energies.max() / 2)]
    in_phase = (np.where(channels @ leader < 0, np.float32(-1), np.float32(1)) @ channels) / len(channels)
    if energy_of_mean >= _CANCELLED_SHARE * (in_phase @ in_phase):
        return mean, False
    return in_phase, True
