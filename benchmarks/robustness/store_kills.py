"""Kills two writers and two compactions of one store with SIGKILL at random moments, and checks it after each kill.

python -m benchmarks.robustness.store_kills --kills 100 [--bucket s3://BUCKET/PREFIX]
"""

import argparse
import gc
import itertools
import multiprocessing
import random
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import h5py  # noqa: F401 (imported before forking, so that a new process is at work at once)
import numpy as np

from reelcache.cache_schema.maintenance.compact import compact_store
from reelcache.cache_schema.maintenance.verify import verify_store
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store, open_store

SHAPES = {"vectors": (64,), "maps": (128, 8, 8)}
RECIPE = Provenance(kind="seeded", type="vectors", settings={}, identity={})


def values(name: str, number: int) -> np.ndarray:
    return (np.random.default_rng(number).random((1 + number % 3, *SHAPES[name])) > 0.95).astype(np.float16)


def write(folder: str, numbers: Iterable[int], log: Path) -> None:
    """Add the missing items, each after a failure that it must replace. The log names what flush() has published."""
    store = open_store(folder)
    with store.writer() as writer, log.open("a", buffering=1) as published:
        for name in SHAPES:
            writer.declare(name, RECIPE)
        for number in numbers:
            if "maps" in store and str(number) in store["maps"]:
                continue
            writer.fail("maps", str(number), Source(), "first try")
            writer.flush()
            for name in SHAPES:
                writer.add(name, str(number), {"values": values(name, number)}, Source(hash=str(number)))
            writer.annotate(str(number), Annotation((f"caption {number}",)))
            writer.flush()
            published.write(f"{number}\n")
            if "://" in folder:  # Otherwise the store can grow faster than it is checked.
                time.sleep(0.5)


def compact_forever(folder: str) -> None:
    while True:
        compact_store(folder)


def check(folder: str, log: Path) -> list[int]:
    """Every published item is there, and every item that is there is whole and right."""
    published = set(log.read_text().split("\n")[:-1])
    store = open_store(folder)
    ids = sorted(store.annotations())
    assert published <= set(ids), f"lost: {published - set(ids)}"
    for name in store:
        assert store[name].ids == ids, f"{name} and the annotations have different items"
        for id, item in store[name].read_many(ids):
            assert np.array_equal(item["values"], values(name, int(id))), f"{name} {id} is wrong"
    return sorted(map(int, ids))


def run(root: Path, format: str, kills: int, seed: int, bucket: str | None) -> str:
    folder = f"{bucket}/{uuid.uuid4().hex}" if bucket else str(root / "killed")
    longest_life = 2.0 if bucket else 0.4  # A new process takes a while to connect.
    clean, log = root / "clean", root / "published.txt"
    create_store(folder, format=format)
    log.touch()
    jobs = {
        "writer 0": lambda: write(folder, itertools.count(0, 2), log),
        "writer 1": lambda: write(folder, itertools.count(1, 2), log),
        "compaction 0": lambda: compact_forever(folder),
        "compaction 1": lambda: compact_forever(folder),
    }

    def start(job: str) -> multiprocessing.process.BaseProcess:
        gc.collect()  # A child cannot close the connections of stores that its parent has dropped.
        process = multiprocessing.get_context("fork").Process(target=jobs[job], daemon=True)
        process.start()
        return process

    def kill(job: str) -> None:
        running[job].kill()
        running[job].join()
        assert running[job].exitcode == -9, f"{job} failed by itself"

    chance, victims = random.Random(seed), Counter()
    running = {job: start(job) for job in jobs}
    for job in chance.choices(list(jobs), k=kills):
        time.sleep(chance.uniform(0.02, longest_life))
        kill(job)
        victims[job.split()[0]] += 1
        running[job] = start(job)
        check(folder, log)
    for job in jobs:
        kill(job)
    # A writer may have died between an item's failure and its success.
    numbers = range(max(map(int, open_store(folder)["maps"].records), default=0) + 1)
    write(folder, numbers, log)
    compact_store(folder)
    assert verify_store(folder).ok and check(folder, log) == list(numbers)
    assert not list(root.rglob(".tmp-*")), "compaction left temporary files"
    with create_store(clean, format=format).writer() as writer:
        for name, number in itertools.product(SHAPES, numbers):
            writer.declare(name, RECIPE)
            writer.add(name, str(number), {"values": values(name, number)}, Source(hash=str(number)))
            writer.annotate(str(number), Annotation((f"caption {number}",)))
    killed, expected = open_store(folder), open_store(clean)
    assert all(dict(killed[name].records) == dict(expected[name].records) for name in SHAPES)
    assert killed.annotations() == expected.annotations()
    return f"{format}: {kills} kills {dict(victims)}, {len(numbers)} items, none lost or partial, equal to a clean run"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="for each format")
    parser.add_argument("--format", nargs="+", choices=["hdf5", "zarr"], default=["hdf5", "zarr"])
    parser.add_argument("--bucket", help="where to make the store, which is then HDF5, and is left there")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for format in ["hdf5"] if arguments.bucket else arguments.format:
        with tempfile.TemporaryDirectory() as root:
            print(run(Path(root), format, arguments.kills, arguments.seed, arguments.bucket), flush=True)
