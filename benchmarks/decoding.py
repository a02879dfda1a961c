"""CPU seconds to sample frames with a short side of 224 from 720p H.264, beside torchcodec and decord.

python benchmarks/decoding.py CLIPS FOLDER      the videos are made from CLIPS once, and kept in FOLDER
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from long_videos import RATE, enlarged
from measure import machine
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize
from torchvision.transforms.v2 import functional

from reelcache.extract.inputs import Frames
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.read import read_clip
from reelcache.extract.planning.sources import find_items

CASES = ((15, 8), (15, 75), (180, 8), (180, 32), (180, 180))  # Seconds of video, and frames to take.
HEIGHT, WIDTH = 224, 398


def ours(path: str, indices: list[int], **options: int) -> np.ndarray:
    events = read_clip(Clip(path), {"frames": Frames(frames=len(indices), short_side=HEIGHT)}, **options)
    return np.concatenate([event.data for event in events if isinstance(event, Rows)])


def with_decord(path: str, indices: list[int]) -> np.ndarray:
    import decord  # After torch, which it otherwise crashes.

    return decord.VideoReader(path, width=WIDTH, height=HEIGHT, num_threads=1).get_batch(indices).asnumpy()


def with_torchcodec(path: str, indices: list[int], *, resize_inside: bool) -> np.ndarray:
    transforms = [Resize((HEIGHT, WIDTH))] if resize_inside else None
    decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate", transforms=transforms)
    frames = decoder.get_frames_at(indices).data
    return (frames if resize_inside else functional.resize(frames, [HEIGHT, WIDTH])).movedim(1, -1).numpy()


def median_times(works: dict[str, Callable[[], object]], clock: Callable[[], float], repeats: int) -> dict[str, float]:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats):
        for name, work in works.items():
            started = clock()
            work()
            times[name].append(clock() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    clips = [item.clip.path for item in find_items([options.clips])]
    print(machine(torch.device("cpu")))
    torch.set_num_threads(1)
    for seconds, count in CASES:
        path = str(enlarged(clips, seconds, options.folder))
        indices = [(2 * at + 1) * seconds * RATE // (2 * count) for at in range(count)]
        readers = {
            "reelcache": partial(ours, path, indices),
            "decord": partial(with_decord, path, indices),
            "torchcodec": partial(with_torchcodec, path, indices, resize_inside=True),
            "torchcodec, then torchvision": partial(with_torchcodec, path, indices, resize_inside=False),
        }
        frames = [read().astype(np.int16) for read in readers.values()]
        gap = max(np.abs(other - frames[0]).mean() for other in frames[1:])
        times = median_times(readers, time.process_time, options.repeats)
        shown = "; ".join(f"{name} {value:.2f} s" for name, value in times.items())
        mine = times.pop("reelcache")
        print(f"{seconds} s, {count} frames: {shown}. {min(times.values()) / mine:.2f}x; pixels differ by {gap:.1f}")
    threaded = {f"{count} threads": partial(ours, path, indices, threads=count) for count in (1, 2)}
    print("The last case by the wall clock:", median_times(threaded, time.perf_counter, options.repeats))


if __name__ == "__main__":
    main()
