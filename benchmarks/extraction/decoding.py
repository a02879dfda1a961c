"""CPU seconds to sample frames with a short side of 224 from 720p H.264, beside torchcodec and decord.

python -m benchmarks.extraction.decoding CLIPS FOLDER      the videos are made from CLIPS once, and kept in FOLDER

reelcache's time is that of the whole `extract` command and its reader, with hashing, planning and writing. The command
is run on a video several times over and on a tiny clip, and the difference leaves out Python's start. The others only
decode, in this process.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize
from torchvision.transforms.v2 import functional

from benchmarks.extraction.long_videos import RATE, enlarged
from benchmarks.measure import machine
from reelcache.extract.inputs import Frames
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.read import read_clip
from reelcache.extract.planning.sources import find_items

# Seconds of video, frames to take, and the copies of it that one command reads.
CASES = ((15, 8, 4), (15, 75, 3), (180, 8, 2), (180, 32, 1), (180, 180, 1))
HEIGHT, WIDTH = 224, 398


def command_seconds(path: str, frames: int, copies: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        links = [Path(folder, f"{number}.mp4") for number in range(copies)]
        for link in links:
            link.symlink_to(os.path.abspath(path))
        command = [sys.executable, "-m", "reelcache", "extract", *links, "--store", Path(folder, "store")]
        command += ["--workers", "1", "--feature", f"n=benchmarks.extraction.null_network:Decoded,frames={frames}"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ours(path: str, tiny_clip: str, frames: int, copies: int) -> float:
    return (command_seconds(path, frames, copies) - command_seconds(tiny_clip, 1, 1)) / copies


def with_decord(path: str, indices: list[int]) -> np.ndarray:
    import decord  # After torch, which it otherwise crashes.

    return decord.VideoReader(path, width=WIDTH, height=HEIGHT, num_threads=1).get_batch(indices).asnumpy()


def with_torchcodec(path: str, indices: list[int], *, resize_inside: bool) -> np.ndarray:
    transforms = [Resize((HEIGHT, WIDTH))] if resize_inside else None
    decoder = VideoDecoder(path, num_ffmpeg_threads=1, seek_mode="approximate", transforms=transforms)
    frames = decoder.get_frames_at(indices).data
    return (frames if resize_inside else functional.resize(frames, [HEIGHT, WIDTH])).movedim(1, -1).numpy()


def peer_seconds(read: Callable[[], np.ndarray], expected: np.ndarray) -> float:
    started = time.process_time()
    frames = read()
    seconds = time.process_time() - started
    if (gap := np.abs(frames.astype(np.int16) - expected).mean()) > 2:  # Each resizes in its own way.
        sys.exit(f"The frames differ by {gap:.1f} levels.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--case", type=int, action="append", help="run only this one, counting from 0")
    options = parser.parse_args()
    clips = [item.clip.path for item in find_items([options.clips])]
    tiny_clip = str(enlarged(clips, 1, options.folder, size=(64, 36)))
    print(machine(torch.device("cpu")))
    torch.set_num_threads(1)
    for seconds, count, copies in (CASES[case] for case in options.case or range(len(CASES))):
        path = str(enlarged(clips, seconds, options.folder))
        indices = [(2 * at + 1) * seconds * RATE // (2 * count) for at in range(count)]
        events = read_clip(Clip(path), {"frames": Frames(frames=count, short_side=HEIGHT)})
        expected = np.concatenate([event.data for event in events if isinstance(event, Rows)])
        peers = {
            "decord": partial(with_decord, path, indices),
            "torchcodec": partial(with_torchcodec, path, indices, resize_inside=True),
            "torchcodec, then torchvision": partial(with_torchcodec, path, indices, resize_inside=False),
        }
        timers = {"reelcache": partial(ours, path, tiny_clip, count, copies)}
        timers |= {name: partial(peer_seconds, read, expected) for name, read in peers.items()}
        # The contenders take turns, so that a slow spell of the machine falls on all of them.
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(options.repeats)]
        times = {name: statistics.median(one[name] for one in rounds) for name in timers}
        shown = "; ".join(f"{name} {value:.2f} s" for name, value in times.items())
        mine = times.pop("reelcache")
        print(f"{seconds} s, {count} frames: {shown}. {min(times.values()) / mine:.2f}x", flush=True)


if __name__ == "__main__":
    main()
