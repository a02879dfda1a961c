"""Kills the two Dask workers of a running `reelcache extract` with SIGKILL at random moments, and starts them again.

python -m benchmarks.robustness.worker_kills CLIPS --kills 20
"""

import argparse
import contextlib
import csv
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import reelcache
from reelcache.extract.planning.sources import find_items

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
FEATURE = "small=worker_kills:Thumbnail"


@dataclass(frozen=True)
class Thumbnail(reelcache.Extractor):
    """Slow without being busy, so that kills fall while items are in flight."""

    def input(self) -> reelcache.Frames:
        return reelcache.Frames(fps=2, size=(8, 8))

    def prepare(self, frames: np.ndarray) -> dict[str, np.ndarray]:
        time.sleep(float(os.environ.get("THUMBNAIL_PAUSE", 0)))
        return {"values": frames.reshape(len(frames), -1)}


def run(folder: Path, clips: str, format: str, kills: int, chance: random.Random) -> str:
    with (listing := folder / "clips.csv").open("w", newline="") as stream:
        paths = itertools.cycle(item.clip.path for item in find_items([clips]))
        # Different cuts, or the store would copy an item that it has seen.
        rows = [(f"v{number}", next(paths), 0, 1 + number / 1000) for number in range(16 * kills)]
        csv.writer(stream).writerows([("id", "path", "start", "end"), *rows])
    reelcache.extract_features(listing, folder / "clean", FEATURE)
    clean, store, seen = reelcache.open_store(folder / "clean")["small"], folder / "killed", set()

    def check() -> None:
        found = reelcache.open_store(store)["small"]
        assert seen <= set(found.ids), f"lost: {seen - set(found.ids)}"
        assert all(np.array_equal(found[key]["values"], clean[key]["values"]) for key in found.ids)
        seen.update(found.ids)

    with contextlib.ExitStack() as stack:
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "THUMBNAIL_PAUSE": "0.3"}

        def start(*words: object) -> subprocess.Popen:
            command = [sys.executable, "-m", *map(str, words)]
            process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.callback(process.kill)
            return process

        start("dask", "scheduler", "--port", 0, "--scheduler-file", file := folder / "scheduler.json", *LOOPBACK)
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        worker = ["dask", "worker", address, "--no-nanny", "--nthreads", 1, *LOOPBACK]
        workers, killed = [start(*worker), start(*worker)], 0
        options = ["--store", store, "--format", format, "--scheduler", address, "--segment-seconds", 0.5]
        client = start("reelcache", "extract", listing, "--feature", FEATURE, *options)
        while client.poll() is None and not list(store.glob("segments/*.index")):
            time.sleep(0.1)
        while killed < kills and client.poll() is None:
            time.sleep(chance.uniform(1, 5))
            workers[victim := chance.randrange(2)].kill()
            workers[victim], killed = start(*worker), killed + 1
            check()
        assert client.wait() == 0, "the command failed"
    check()
    assert seen == set(clean.ids) and reelcache.verify_store(store).ok
    return f"{format}: {killed} kills of workers, {len(seen)} items, none lost or partial, equal to a clean run"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", help="a folder of videos, each longer than two seconds")
    parser.add_argument("--kills", type=int, default=20, help="for each format")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for format in ("hdf5", "zarr"):
        with tempfile.TemporaryDirectory() as root:
            print(run(Path(root), arguments.clips, format, arguments.kills, random.Random(arguments.seed)), flush=True)
