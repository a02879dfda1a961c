"""Small clips whose frames spell their own number, drawn as in make_awkward.sh, and a way to read clips whole."""

import shutil
import subprocess
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.media.events import Again, Clip, Done
from reelcache.extract.media.frames.shot_boundaries import SIZE
from reelcache.extract.media.read import read_clip
from reelcache.extract.trials import texture

BITS = 10


def numbered_frame(number, width=80, height=48):
    """Red top-left, blue top-right, and below them ten bars that spell the number in binary, bit 0 first."""
    frame = np.zeros((height, width, 3), np.uint8)
    frame[: height // 2, : width // 2, 0] = 255
    frame[: height // 2, width // 2 :, 2] = 255
    frame[height // 2 :] = 255 * (number >> (np.arange(width) * BITS // width) & 1)[:, None]
    return frame


def drifting_frame(number, width=80, height=48):
    """A numbered frame whose top half is a texture on the move, so that a wrong reference frame shows."""
    frame = numbered_frame(number, width, height)
    y, x, channel = np.ogrid[: height // 2, :width, :3]
    frame[: height // 2] = 128 + 60 * np.sin((x + 1.3 * number) / 3 + channel) + 50 * np.cos((y - 0.4 * number) / 2)
    return frame


def frame_number(frame):
    """The number drawn in an upright, uncropped RGB frame of any size."""
    height, width, _ = frame.shape
    bars = frame[height * 3 // 4, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1]
    return sum(1 << bit for bit in range(BITS) if bars[bit] > 127)


def frame_numbers(frames):
    return [frame_number(frame) for frame in frames]


def tone(seconds, hertz=440, sample_rate=16_000):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * sample_rate)) / sample_rate)).astype(np.float32)


def ffmpeg(arguments):
    """Run the command with arguments that hold no spaces, and give its output."""
    import pytest  # Not at the top, since reader processes import this module.

    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    return subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], check=True, stdout=subprocess.PIPE).stdout


def write_fractal(path):
    """Three seconds with the detail and the colours that a real network responds to."""
    ffmpeg(f"-f lavfi -i mandelbrot=size=400x300:rate=10 -t 3 -pix_fmt yuv420p {path}")
    return path


def scene(seed, count=50, speeds=0.2):
    """Thumbnails of a camera that pans along a wall, by ``speeds`` pixels a frame."""
    wall = np.hstack([texture(SIZE[0], SIZE[1], 100 * seed + part) for part in range(5)])
    wall = wall * np.random.default_rng(seed).uniform(0.4, 1, 3)
    lefts = np.cumsum(np.broadcast_to(speeds, count)).astype(int)
    return np.stack([wall[:, left : left + SIZE[1]] for left in lefts])


def write_clip(
    path,
    numbers=range(50),
    *,
    fps=25,
    size=(80, 48),
    codec="libx264",
    options=None,
    stamps=None,
    sound=None,
    sample_rate=16_000,
    sound_codec="aac",
    draw=numbered_frame,
):
    """Write the numbered frames, ``size`` being (width, height), and return the path.

    ``stamps`` are their times in frame periods, by default 0, 1, 2... ``sound`` is mono float32, such as ``tone(2)``.
    With no numbers the file holds only sound.
    """
    with av.open(f"file:{path}", "w") as container:
        packets = []
        if len(numbers):
            defaults = {"g": "12", "bf": "2", "preset": "veryfast"} if codec == "libx264" else {}
            video = container.add_stream(codec, rate=Fraction(fps), options=defaults | (options or {}))
            video.codec_context.width, video.codec_context.height = size
            video.codec_context.thread_count = 1
            for number, stamp in zip(numbers, stamps or range(len(numbers)), strict=True):
                frame = av.VideoFrame.from_ndarray(draw(number, *size), format="rgb24")
                frame.pts, frame.time_base = stamp, 1 / Fraction(fps)
                packets += video.encode(frame.reformat(format="yuv420p", threads=1))
            packets += video.encode()
        if sound is not None:
            audio = container.add_stream(sound_codec, rate=sample_rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(sound[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = sample_rate, 0
            packets += audio.encode(frame) + audio.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


@dataclass
class Result:
    """All that one request gave."""

    data: np.ndarray | None
    times: np.ndarray | None
    done: Done

    @property
    def numbers(self):
        assert self.done.status == "ok", self.done.reason
        return frame_numbers(self.data) if self.data.ndim == 4 else [frame_numbers(window) for window in self.data]


def read_all(path, wants, start=None, end=None, **options):
    """Read a clip to its end, checking the order and form of the events, and give a ``Result`` for each key."""
    rows, ends = {key: [] for key in wants}, {}
    for event in read_clip(Clip(str(path), start, end), wants, **options):
        assert event.key not in ends
        if isinstance(event, Done):
            ends[event.key] = event
        elif isinstance(event, Again):
            rows[event.key].clear()
        else:
            assert event.data.flags.c_contiguous and len(event.data) == len(event.times) > 0
            assert event.times.dtype == np.float64
            rows[event.key].append(event)
    return {
        key: Result(
            np.concatenate([chunk.data for chunk in chunks]) if chunks else None,
            np.concatenate([chunk.times for chunk in chunks]) if chunks else None,
            ends[key],
        )
        for key, chunks in rows.items()
    }


def read_one(path, want, start=None, end=None, **options):
    return read_all(path, {"only": want}, start, end, **options)["only"]


SPARSE_WANTS = {
    "spread": Frames(frames=3),
    "timed": Frames(fps=0.7),
    "window": Windows(length=5, stride=None, short_side=32),
    "keyframes": Frames(keyframes=2),
}


def assert_same(found, expected):
    assert found.done == expected.done
    np.testing.assert_array_equal(found.times, expected.times)
    np.testing.assert_array_equal(found.data, expected.data)


def assert_sparse_equals_full(path, wants=SPARSE_WANTS, cut=(None, None), threads=2):
    """Each request alone, where it skips the most, and all together on several threads."""
    full, together = read_all(path, wants, *cut, sparse=False), read_all(path, wants, *cut, threads=threads)
    for key, want in wants.items():
        assert full[key].done.status == "ok", full[key].done
        assert_same(together[key], full[key])
        assert_same(read_all(path, {key: want}, *cut)[key], full[key])
