"""Writes a small MP4, for synthetic clips."""

from pathlib import Path

import av
import numpy as np


def write_clip(
    path: Path,
    frames: np.ndarray,
    fps: int,
    sound: np.ndarray,
    sample_rate: int,
    *,
    options: dict[str, str] | None = None,
) -> None:
    """``frames`` is uint8 RGB (T, H, W, 3) and ``sound`` mono float32. ``options`` are x264's."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(
            "libx264", rate=fps, options={"preset": "ultrafast", "threads": "1"} | (options or {})
        )
        video.codec_context.height, video.codec_context.width = frames.shape[1:3]
        audio = container.add_stream("aac", rate=sample_rate, layout="mono", options={"aac_coder": "fast", "b": "16k"})
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        samples = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
        samples.sample_rate, samples.pts = sample_rate, 0
        container.mux([*audio.encode(samples), *video.encode(None), *audio.encode(None)])
