"""Extraction beside its ceilings and the usual script, on clips that you name.

python -m benchmarks.extraction.ceilings CLIPS --feature timm:resnet50.a1_in1k --items 70 --command
python -m benchmarks.extraction.ceilings CLIPS --preset cmg-msrvtt --random --items 600 --usual
"""

import argparse
import csv
import itertools
import math
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import reelcache
from benchmarks.extraction import video_features
from benchmarks.extraction.usual_extraction import UsualScript
from benchmarks.measure import machine, median_seconds
from reelcache.devices import choose_device, usable_cores
from reelcache.extract.backends.step import BatchStep
from reelcache.extract.binding import BoundExtractor, bind_features
from reelcache.extract.media.events import Again, Done, Rows
from reelcache.extract.planning.sources import Item, find_items
from reelcache.extract.readers.handle import ReaderHandle
from reelcache.extract.readers.process import ReaderSetup
from reelcache.extract.registry import gather_specs


def decoding_alone(
    features: list[BoundExtractor], clips: list[Item]
) -> tuple[float, Counter[str], dict[str, np.ndarray]]:
    """Videos a second with every core reading every clip; also the rows per video, and a row, of each feature."""
    preparers = {one.name: one.extractor for one in features if hasattr(one.extractor, "prepare")}
    wants = {one.name: one.input for one in features}
    setup = ReaderSetup(
        wants=wants, preparers=pickle.dumps(preparers), import_path=[], reader="pyav", accept_partial=False, threads=1
    )
    readers = [ReaderHandle(setup, stall_seconds=600) for _ in range(usable_cores())]
    samples: dict[str, np.ndarray] = {}

    def read(reader: ReaderHandle, items: list[Item]) -> Counter[str]:
        rows: Counter[str] = Counter()
        since_done: Counter[str] = Counter()
        for _, event in itertools.chain.from_iterable(reader.read([(item, list(wants))]) for item in items):
            if isinstance(event, Again):
                rows[event.key] -= since_done.pop(event.key, 0)
            elif isinstance(event, Done):
                since_done.pop(event.key, None)
            elif isinstance(event, Rows):
                since_done[event.key] += len(event.times) / len(items)
                rows[event.key] += len(event.times) / len(items)
                if event.key not in samples:
                    samples[event.key] = event.data.copy()
        return rows

    with ThreadPoolExecutor(len(readers)) as pool:
        rows = next(iter(list(pool.map(lambda reader: read(reader, clips), readers))))
        seconds = median_seconds(lambda: list(pool.map(lambda reader: read(reader, clips), readers)))
    for reader in readers:
        reader.close()
    return len(readers) * len(clips) / seconds, rows, samples


def network_alone(feature: BoundExtractor, sample: np.ndarray, device: torch.device) -> float:
    """Rows a second of the fastest form, with a thread for each lane, on frames that are on the device already."""
    cores, repeats = torch.get_num_threads(), 4
    lanes = 1 if device.type == "cuda" else min(cores, 4)
    step = BatchStep(feature, device, lanes=lanes)
    batch = torch.from_numpy(np.resize(sample, (step.batch_rows, *sample.shape[1:]))).to(device).movedim(-1, 1)
    torch.set_num_threads(cores // lanes)
    with torch.no_grad():
        step.forms.form_for(batch, pixels=True)
        step.forms.consider_building(batch, pixels=True, batch_seconds=0, seconds_left=math.inf)
        form = step.forms.form_for(batch, pixels=True)

    def run(_lane: int) -> None:
        torch.set_num_threads(cores // lanes)
        with torch.no_grad():
            for _ in range(repeats):
                form(batch)

    with ThreadPoolExecutor(lanes) as pool:
        seconds = median_seconds(lambda: list(pool.map(run, range(lanes))))
    torch.set_num_threads(cores)
    return lanes * repeats * len(batch) / seconds


def steady_rate(listing: Path, specs: list[str], device: str) -> tuple[float, float, str]:
    """Videos a second between the items at 25% and 90%, the whole call's seconds, and what set the pace."""
    times: list[float] = []
    summary = reelcache.extract_features(
        listing, listing.with_name("store"), specs, device=device, progress=lambda *_: times.append(time.perf_counter())
    )
    if summary.failures:
        sys.exit(f"Some clips failed: {next(iter(summary.failures.items()))}")
    first, last = int(0.25 * len(times)), int(0.9 * len(times))
    slope = np.polyfit(np.arange(first, last), times[first:last], 1)[0]
    return 1 / slope, summary.seconds, summary.pace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", help="a folder of videos; they are repeated to make up --items")
    parser.add_argument("--feature", action="append", default=[])
    parser.add_argument("--preset")
    parser.add_argument("--random", action="store_true", help="use weights=random")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--command", action="store_true", help="time the whole command instead of the steady state")
    parser.add_argument("--usual", action="store_true", help="time the usual script too")
    parser.add_argument(
        "--video-features",
        type=Path,
        metavar="CHECKOUT",
        help="time it too, on one timm feature of every frame",
    )
    options = parser.parse_args()

    specs = gather_specs(options.feature, options.preset, {})
    if options.random:
        specs = [
            replace(spec, options={**spec.options, "weights": "random"})
            if hasattr(spec.extractor(), "weights")
            else spec
            for spec in specs
        ]
    features, device = bind_features(specs, reader="pyav", stored={}), choose_device(options.device)
    clips = find_items([options.clips])[: options.items]
    print(f"{' '.join(map(str, specs))} on {options.items} items; {machine(device)}")

    decoding, rows, samples = decoding_alone(features, clips)
    first = next(one.name for one in features if one.batched)
    network_seconds = 0.0
    for feature in features:
        if feature.batched:
            rate = network_alone(feature, samples[feature.name], device)
            network_seconds += rows[feature.name] / rate
            print(f"  {feature.name} alone: {rate:.1f} rows/s, {rows[feature.name]:.1f} rows a video", flush=True)
    # On a CPU the two share the cores; on a GPU they run side by side.
    ceiling = min(decoding, 1 / network_seconds) if device.type == "cuda" else 1 / (1 / decoding + network_seconds)

    def show(what: str, rate: float, more: str = "") -> None:
        print(f"{what:<16}{rate:8.2f} videos/s {rate * rows[first]:9.1f} {first} rows/s  {more}", flush=True)

    show("decoding alone", decoding)
    show("networks alone", 1 / network_seconds)
    show("ceiling", ceiling)
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "clips.csv")
        with listing.open("w", newline="") as stream:
            paths = itertools.cycle(Path(clip.clip.path).resolve() for clip in clips)
            csv.writer(stream).writerows([("id", "path"), *((f"v{n:06}", next(paths)) for n in range(options.items))])
        if options.command:
            command = [sys.executable, "-m", "reelcache", "extract", listing, "--store", Path(folder, "store")]
            command += ["--device", options.device, *(f"--feature={spec}" for spec in specs)]
            seconds = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats=1)
            ours, pace = options.items / seconds, ""
        else:
            ours, seconds, pace = steady_rate(listing, list(map(str, specs)), options.device)
    show("whole command" if options.command else "steady state", ours, f"{ours / ceiling:.0%} of the ceiling")
    print(f"  {options.items * rows[first]:.0f} rows in {seconds:.1f} s. {pace}")
    if options.usual:
        script, paths = UsualScript(features, device), [clip.clip.path for clip in clips]
        usual = len(paths) / median_seconds(lambda: script(paths))
        show("usual script", usual, f"reelcache is {ours / usual:.1f} times as fast")
    if checkout := options.video_features:
        model, paths = features[0].extractor.model, [clip.clip.path for clip in clips]
        size = video_features.best_batch_size(checkout, model, paths[:4])
        rate, frames = video_features.frames_per_second(checkout, model, paths, size)
        verdict = f"reelcache is {ours * rows[first] / rate:.2f} times as fast"
        show(
            "video_features",
            rate / rows[first],
            f"{frames} frames, batches of {size}; {verdict}",
        )


if __name__ == "__main__":
    main()
