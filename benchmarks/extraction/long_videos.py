"""720p H.264 videos of any length, made by enlarging and joining real clips."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import av

RATE, KEYFRAME_SECONDS = 30, 4


def enlarged(clips: Sequence[str], seconds: int, folder: Path, size: tuple[int, int] = (1280, 720)) -> Path:
    """The video is kept in ``folder``, since encoding it takes longer than any benchmark."""
    path = folder / f"{size[1]}p-{seconds}s.mp4"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    frames = (frame for clip in itertools.cycle(clips) for frame in av.open(clip).decode(video=0))
    options = {"preset": "veryfast", "g": str(RATE * KEYFRAME_SECONDS), "sc_threshold": "0"}
    with av.open(draft := path.with_suffix(".part"), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=RATE, options=options)
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.thread_type = "FRAME"
        for frame in itertools.islice(frames, seconds * RATE):
            large = av.VideoFrame.from_ndarray(frame.reformat(*size, "yuv420p").to_ndarray(), format="yuv420p")
            container.mux(stream.encode(large))
        container.mux(stream.encode())
    return draft.rename(path)
