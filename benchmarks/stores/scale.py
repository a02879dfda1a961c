"""Times a store of 10,000 and of 100,000 items with seven small features, before and after compaction.

    python -m benchmarks.stores.scale FOLDER [--format zarr]

The stores stay in FOLDER, as FORMAT-ITEMS (a segment for every 400 items) and FORMAT-ITEMS-compacted, and a later run
reuses the first. Each step runs in a new process. Only `extract` counts Python's start and the imports in its time.
"""

import argparse
import multiprocessing
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from reelcache.cache_schema.container.files import disk_usage
from reelcache.cache_schema.maintenance.compact import compact_store
from reelcache.cache_schema.maintenance.describe import describe_store
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store, open_store
from reelcache.cli.printing import print_table
from reelcache.extract.binding import bind_features
from reelcache.extract.registry import Spec

SPECS = ["mfcc", *(f"{kind},weights=random" for kind in ("irv2", "resnext", "resnet101", "c3d", "eco", "reltr"))]
FEATURES = [Spec.parse(spec).name for spec in SPECS]
ITEMS_PER_SEGMENT = 400


def videos_of(store: Path) -> Path:
    """Empty files, which `extract` never opens while their sizes and times are those in the store."""
    return store.with_name(store.name.removesuffix("-compacted") + "-videos")


def build(path: Path, format: str, count: int) -> None:
    videos_of(path).mkdir(parents=True, exist_ok=True)
    store, generator = create_store(path, format=format), np.random.default_rng(0)
    done = len(store[FEATURES[-1]]) if FEATURES[-1] in store else 0
    with store.writer(segment_seconds=3600) as writer:
        for feature in bind_features(list(map(Spec.parse, SPECS)), reader="pyav", stored={}):
            writer.declare(feature.name, feature.provenance)
        for number in range(done, count):
            (file := videos_of(path) / f"video{number}.mp4").touch()
            source = Source(0, file.stat().st_mtime_ns, generator.bytes(16).hex(), file.name)
            arrays = {"values": generator.random((4, 16), np.float32), "times": np.arange(4.0)}
            for name in FEATURES:
                writer.add(name, f"video{number}", arrays, source)
            if (number + 1) % ITEMS_PER_SEGMENT == 0:
                writer.flush()


def open_and_list(path: Path) -> None:
    store = open_store(path)
    for name in store:
        store[name][store[name].ids[0]]


def extract_nothing(path: Path) -> None:
    command = [sys.executable, "-m", "reelcache", "extract", videos_of(path), "--store", path]
    done = subprocess.run([*command, *(f"--feature={spec}" for spec in SPECS)], capture_output=True, text=True)
    assert "Nothing to do" in done.stdout, done.stderr


def timed(step: Callable[[Path], object], path: Path) -> str:
    started = time.perf_counter()
    step(path)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return f"{time.perf_counter() - started:.2f} s, {peak / 1024:.0f} MB"


def in_new_process(function: Callable, *arguments: object) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(path: Path) -> list[object]:
    steps = (open_store, open_and_list, extract_nothing, describe_store)
    return [path.name, disk_usage(path)[0], *(in_new_process(timed, step, path) for step in steps)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=["hdf5", "zarr"], default="hdf5")
    parser.add_argument("--items", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    rows = []
    for count in arguments.items:
        path = arguments.folder / f"{arguments.format}-{count}"
        compacted = path.with_name(f"{path.name}-compacted")
        in_new_process(build, path, arguments.format, count)
        shutil.rmtree(compacted, ignore_errors=True)
        shutil.copytree(path, compacted)
        rows += [[*measure(path), in_new_process(timed, compact_store, compacted)], [*measure(compacted), ""]]
    print_table(["store", "files", "open", "open, all ids, a read", "extract", "info", "compact"], rows)
