"""CPU time and peak memory from timed captions to the first step of training, at ActivityNet's size and at a tenth.

    python -m benchmarks.training.timed_captions [--videos 2000 20000]

A generated video has two minutes of 128 numbers a second, and five spans with a sentence of 14 words each. Each step
runs in a new process, and its figures leave out what Python and the imports took.
"""

import argparse
import contextlib
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from reelcache import StoreDataset, annotate, train_captioner
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.cli.printing import print_table

SECONDS, WIDTH, SPANS, WORDS, VOCABULARY = 120, 128, 5, 14, 5000


def generate(folder: Path, videos: int) -> None:
    random, files = np.random.default_rng(0), {"train": {}, "val": {}}
    words = np.array([f"w{number}" for number in range(VOCABULARY)])
    rows, times = random.standard_normal((10 * SECONDS, WIDTH)).astype(np.float16), np.arange(SECONDS, dtype=float)
    with create_store(folder / "store").writer() as writer:
        writer.declare("look", Provenance(kind="generated", type="vectors", settings={}, identity={}))
        for number in range(videos):
            name, values = f"v_{number:011}", rows[random.integers(len(rows), size=SECONDS)]
            writer.add("look", name, {"values": values, "times": times}, Source(hash=name))
            files["train" if number % 4 else "val"][name] = {
                "duration": SECONDS,
                "timestamps": (np.sort(random.uniform(0, SECONDS - 1, (SPANS, 2))) + np.arange(2)).round(2).tolist(),
                "sentences": [" ".join(row) for row in words[random.integers(VOCABULARY, size=(SPANS, WORDS))]],
            }
    for split, content in files.items():
        (folder / f"{split}.json").write_text(json.dumps(content))


def add_captions(folder: Path) -> None:
    annotate(folder / "store", [folder / "train.json", folder / "val.json"])


def start_training(folder: Path) -> None:
    def stop(task: str, done: int, total: int) -> None:
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        train_captioner(folder / "store", folder / "run", device="cpu", progress=stop)


def open_dataset(folder: Path) -> None:
    assert StoreDataset(folder / "store")[0]["span"]


def measured(step: Callable[[Path], None], folder: Path) -> str:
    import resource

    before, started = psutil.Process().memory_info().rss, time.process_time()
    step(folder)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{time.process_time() - started:.1f} s, {(peak - before) / 1e6:,.0f} MB"


def in_new_process(function: Callable, *arguments: object) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, nargs="+", default=[2000, 20_000])
    table = []
    for count in parser.parse_args().videos:
        with tempfile.TemporaryDirectory() as place:
            in_new_process(generate, Path(place), count)
            steps = (add_captions, start_training, open_dataset)
            table.append([count, count * SPANS, *(in_new_process(measured, step, Path(place)) for step in steps)])
    print_table(["videos", "spans", "annotate", "train, to its first step", "StoreDataset"], table)
