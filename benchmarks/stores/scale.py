"""CPU time and peak memory of the commands on stores of 10,000, 100,000 and 1,000,000 items.

    python -m benchmarks.stores.scale FOLDER [--items 10000 100000] [--work shard info] [--format zarr]

An item has 8 numbers and one caption, and a segment 4,000 items. Each figure is of a whole new process, with Python's
start and the imports. The stores stay in FOLDER for a later run. To measure another release, give it another FOLDER
and run this file by its path, with that release on PYTHONPATH.
"""

import argparse
import dataclasses
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from reelcache.cache_schema.store import create_store
from reelcache.cli.printing import print_table
from reelcache.extract.binding import bind_features
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.sources import find_items
from reelcache.extract.registry import Spec

FEATURE = "mfcc"  # It needs no network, so `extract` starts quickly.
ITEMS_PER_SEGMENT, WIDTH, WORDS, VOCABULARY = 4000, 8, 10, 10_000

OPEN_DATASET = "import reelcache; assert reelcache.StoreDataset('store')[0]['captions']"
START_TRAINING = """
import os, reelcache
reelcache.train_captioner('store', 'run', device='cpu', progress=lambda task, done, total: done and os._exit(0))
"""
EXTRACT = ["-m", "reelcache", "extract", "../videos", "--store", "store", "--feature", FEATURE]
WORK = {
    "annotate": ["-m", "reelcache", "annotate", "store", "../captions.csv"],
    "shard": [*EXTRACT, "--shard", "7/256"],
    "extract": EXTRACT,
    "info": ["-m", "reelcache", "info", "store"],
    "dataset": ["-c", OPEN_DATASET],
    "train": ["-c", START_TRAINING],
}


def make_inputs(folder: Path, count: int) -> None:
    """The videos are empty files, which `extract` never opens while their sizes and times are those in the store."""
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    words, shares = np.array([f"word{number}" for number in range(VOCABULARY)]), 1 / np.arange(1, VOCABULARY + 1)
    captions = np.random.default_rng(0).choice(VOCABULARY, (count, WORDS), p=shares / shares.sum())
    lines = ["id,caption\n"]
    for number, caption in enumerate(captions):
        os.close(os.open(f"{folder}/videos/video{number}.mp4", os.O_CREAT))
        lines.append(f"video{number},{' '.join(words[caption].tolist())}\n")
    (folder / "captions.csv").write_text("".join(lines))


def make_store(folder: Path, format: str) -> None:
    (feature,) = bind_features([Spec.parse(FEATURE)], reader="pyav", stored={})
    unfinished, random = folder / "unfinished", np.random.default_rng(0)
    shutil.rmtree(unfinished, ignore_errors=True)
    with create_store(unfinished, format=format).writer(segment_seconds=3600) as writer:
        writer.declare(FEATURE, feature.provenance)
        for done, item in enumerate(find_items([folder.parent / "videos"]), start=1):
            source = dataclasses.replace(identify(item), hash=random.bytes(16).hex())
            writer.add(FEATURE, item.id, {"values": random.random((1, WIDTH), np.float32)}, source)
            if done % ITEMS_PER_SEGMENT == 0:
                writer.flush()
    unfinished.rename(folder / "features")


def prepare(folder: Path, count: int, format: str) -> None:
    if not (folder.parent / "captions.csv").exists():
        make_inputs(folder.parent, count)
    if not (folder / "features").exists():
        make_store(folder, format)


def measure(work: str, folder: Path) -> str:
    shutil.rmtree(folder / "run", ignore_errors=True)
    if work == "annotate":
        shutil.rmtree(folder / "store", ignore_errors=True)
        shutil.copytree(folder / "features", folder / "store")
    process = subprocess.Popen(
        [sys.executable, *WORK[work]], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and (work not in ("shard", "extract") or "Nothing to do" in output), output
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=["hdf5", "zarr"], default="hdf5")
    parser.add_argument("--items", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--work", nargs="*", choices=WORK, default=list(WORK), help="The others need annotate first.")
    arguments = parser.parse_args()
    folders = [arguments.folder.absolute() / str(count) / arguments.format for count in arguments.items]
    for count, folder in zip(arguments.items, folders, strict=True):
        # A child starts with its parent's peak of memory, so this process must stay small.
        builder = multiprocessing.get_context("spawn").Process(target=prepare, args=(folder, count, arguments.format))
        builder.start()
        builder.join()
    rows = [[work, *(measure(work, folder) for folder in folders)] for work in arguments.work]
    print_table(["work", *(f"{count:,} items" for count in arguments.items)], rows)
