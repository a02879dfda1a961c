"""The checks of reading media."""

from pathlib import Path

import av
import numpy as np

from reelcache.cache_schema.store import open_store
from reelcache.extract.extraction import extract_features
from reelcache.extract.inputs import Frames
from reelcache.extract.media.encode import write_clip
from reelcache.extract.media.events import Again, Clip, Rows
from reelcache.extract.media.frames.resizing import HAS_SIMD, fit
from reelcache.extract.media.read import read_clip
from reelcache.workflows.doctor.findings import Findings, Verdict

_CODECS = ("h264", "hevc", "vp9", "libdav1d", "mpeg4", "mpeg2video", "aac", "mp3", "opus")
_SECONDS, _FPS, _SAMPLE_RATE = 4, 30, 22_050
_SAMPLING = Frames(fps=5, short_side=235, crop=(224, 224), interpolation="bicubic")  # As resnet50 asks.
_PROMISED_LEVELS = 2


def codecs(findings: Findings) -> Verdict:
    missing = [name for name in _CODECS if name not in av.codecs_available]
    return not missing, f"FFmpeg {av.ffmpeg_version_info} " + ("lacks " if missing else "has ") + ", ".join(
        missing or _CODECS
    )


def sparse_decoding(findings: Findings) -> Verdict:
    clip = Clip(str(_clip(findings)))

    def frames(*, sparse: bool) -> np.ndarray | None:
        events = list(read_clip(clip, {"frames": _SAMPLING}, sparse=sparse))
        if any(isinstance(event, Again) for event in events):
            return None
        return np.concatenate([event.data for event in events if isinstance(event, Rows)])

    sparse, full = frames(sparse=True), frames(sparse=False)
    if sparse is None or full is None or not np.array_equal(sparse, full):
        return False, "a generated H.264 clip is not read, or its frames differ from those of a full decode"
    rate = findings.time("decoding", lambda: frames(sparse=True), units=len(full))
    return True, f"equals a full decode; one core samples {rate:.0f} frames/s from 360p H.264 at 5 fps"


def resizing(findings: Findings) -> Verdict:
    if not HAS_SIMD:
        return True, "by Pillow, as the SIMD library is not installed"
    noise = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)
    levels = np.abs(fit(noise, _SAMPLING).astype(int) - fit(noise, _SAMPLING, simd=False)).max()
    return levels <= _PROMISED_LEVELS, f"the SIMD library is within {levels} of 255 levels of Pillow"


def extraction(findings: Findings) -> Verdict:
    store = findings.folder / "store"
    if failures := extract_features(_clip(findings), store, "mfcc").failures:
        return False, str(failures)
    shape = open_store(store)["mfcc"]["clip"]["values"].shape
    return shape == (1, 78), f"a reader process took sound into a store, as MFCCs of shape {shape}"


def _clip(findings: Findings) -> Path:
    """A pan across a grainy pattern, with a tone."""
    if not (path := findings.folder / "clip.mp4").exists():
        y, x, channel = np.ogrid[:360, : 640 + 2 * _SECONDS * _FPS, :3]
        pattern = 128 + 50 * np.sin(x / 17 + channel) + 50 * np.cos(y / 11 + x / 90)
        pattern = (pattern + np.random.default_rng(0).normal(0, 5, pattern.shape)).clip(0, 255).astype(np.uint8)
        frames = np.stack([pattern[:, 2 * at : 2 * at + 640] for at in range(_SECONDS * _FPS)])
        tone = 0.3 * np.sin(np.arange(_SECONDS * _SAMPLE_RATE, dtype=np.float32) / 8)
        write_clip(path, frames, _FPS, tone, _SAMPLE_RATE, options={"preset": "veryfast", "g": str(_FPS)})
    return path
