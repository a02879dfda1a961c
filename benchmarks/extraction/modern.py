"""The time or memory of the modern preset, on 720p video with speech. It needs ffmpeg and espeak-ng.

python -m benchmarks.extraction.modern time
python -m benchmarks.extraction.modern memory [--minutes 60] [--tiny]

`--tiny` keeps the preset's rates, with tiny seeded encoders and whisper-tiny, so that a CPU gets through an hour.
"""

import argparse
import os
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

from benchmarks.extraction.memory import peak_bytes
from reelcache.cache_schema.store import create_store
from reelcache.devices import usable_cores
from reelcache.extract.backends.step import BatchStep
from reelcache.extract.binding import bind_features
from reelcache.extract.planning.sources import find_items
from reelcache.extract.registry import PRESETS, Spec
from reelcache.extract.runtime.outcome import Job
from reelcache.extract.runtime.pipeline import Pipeline, PipelineOptions

FFMPEG = ["ffmpeg", "-v", "error"]
WORDS = "A man is cooking dinner in the kitchen. Two children are playing in the garden."
COUNT_OPENINGS = "import av\nreal = av.open\nav.open = lambda *a, **o: print(file=open({!r}, 'a')) or real(*a, **o)"


def write_video(path: Path, seconds: int) -> Path:
    """The words are spoken every 20 seconds."""
    speech, part = path.with_suffix(".wav"), path.with_suffix(".part.mp4")
    subprocess.run(["espeak-ng", "-s140", "-w", speech, WORDS], check=True)
    sources = ["-f", "lavfi", "-i", "testsrc2=size=1280x720:rate=25", "-i", speech, "-af", "apad", "-t", "20"]
    subprocess.run([*FFMPEG, *sources, "-pix_fmt", "yuv420p", "-preset", "veryfast", part], check=True)
    subprocess.run([*FFMPEG, "-stream_loop", "-1", "-i", part, "-c", "copy", "-t", str(seconds), path], check=True)
    return path


def time_it(folder: Path) -> None:
    """The batches of four clips are noted, and then run again with nothing else going on. A first clip warms up."""
    first, *items = find_items([write_video(folder / f"{n}.mp4", 20 if n else 6) for n in range(5)])
    (folder / "sitecustomize.py").write_text(COUNT_OPENINGS.format(str(openings := folder / "openings")))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
    features = bind_features(list(map(Spec.parse, PRESETS["modern"])), reader="pyav", stored={})
    settled, batches, run, cores = queue.Queue(), [], BatchStep.__call__, usable_cores()

    def extract(items: list) -> float:
        started, due = time.perf_counter(), settled.qsize() + len(items)
        for item in items:
            pipeline.submit(Job(item, tuple(feature.name for feature in features)))
        while settled.qsize() < due:
            pipeline.tend()
            time.sleep(0.05)
        return time.perf_counter() - started

    def run_alone(batch: tuple) -> None:
        torch.get_num_threads()
        torch.set_num_threads(max(1, cores // 4))
        run(*batch)

    options, started = PipelineOptions(device="cpu", workers=cores), time.perf_counter()
    with (
        create_store(folder / "store").writer() as writer,
        Pipeline(features, writer, options, on_settled=settled.put) as pipeline,
    ):
        extract([first])
        print(f"loading, probing and the first clip: {time.perf_counter() - started:.0f} s", flush=True)
        with mock.patch.object(BatchStep, "__call__", lambda *batch: batches.append(batch) or run(*batch)):
            ours = extract(items)
    assert not any(outcome.failures for outcome in settled.queue)
    with ThreadPoolExecutor(min(cores, 4)) as pool:
        started = time.perf_counter()
        list(pool.map(run_alone, batches))
        alone = time.perf_counter() - started
    print(f"80 s of video: {ours:.1f} s, against {alone:.1f} s for the networks alone ({ours / alone - 1:+.0%})")
    print(f"5 files were opened {openings.read_text().count(chr(10))} times in all")


def tiny_specs(folder: Path) -> list[str]:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from tiny_encoders import save_tiny

    for family in (families := ("siglip", "xclip", "whisper")):
        save_tiny(family, folder / family)
    specs = [f"{spec},weights={folder / family}" for spec, family in zip(PRESETS["modern"], families, strict=False)]
    return [*specs, "transcript,model=openai/whisper-tiny"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if asked.what == "time":
            time_it(Path(name))
        else:
            specs = tiny_specs(Path(name)) if asked.tiny else list(PRESETS["modern"])
            for minutes in (1, asked.minutes):
                peak = peak_bytes(write_video(Path(name, f"{minutes}.mp4"), 60 * minutes), specs)
                print(f"{minutes} minutes: {peak / 1e6:.0f} MB", flush=True)
