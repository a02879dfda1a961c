"""Times `duplicates` on generated stores, in which one item in a hundred is a noisy copy of another.

python -m benchmarks.stores.duplicates FOLDER [--items 100000 1000000]

An item has two rows of 768 numbers in float16. The time and the memory are those of the whole command.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store

ROWS, WIDTH, SEGMENT, TOPICS = 2, 768, 10_000, 1000


def generate(folder: Path, items: int) -> None:
    """Items of one topic have a cosine of 0.5, an item's rows one of 0.75, and copies one of 0.95."""
    random = np.random.default_rng(0)
    topics = random.standard_normal((TOPICS, 1, WIDTH), np.float32)
    with create_store(folder).writer(segment_seconds=3600) as writer:
        writer.declare("f", Provenance(kind="generated", type="vectors", settings={}, identity={}))
        for start in range(0, items, SEGMENT):
            values = 1.41 * topics[random.integers(TOPICS, size=SEGMENT)]
            values = values + random.standard_normal((SEGMENT, 1, WIDTH), np.float32)
            values = values + random.standard_normal((SEGMENT, ROWS, WIDTH), np.float32)
            values[1::100] = values[::100] + 0.66 * random.standard_normal(values[::100].shape, np.float32)
            for number, rows in enumerate(values.astype(np.float16), start):
                writer.add("f", str(number), {"values": rows}, Source())
            writer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    for items in options.items:
        if not (store := options.folder / f"copies-{items}").exists():
            generate(store, items)
        started = time.perf_counter()
        command = [sys.executable, "-m", "reelcache", "duplicates", store, "--feature", "f", "--json"]
        groups = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["groups"]
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        right = sum(len({int(item) // 2 for item in group}) == 1 and int(min(group)) % 100 < 2 for group in groups)
        found = f"{right:,} of {items // 100:,} pairs, and {len(groups) - right} other groups"
        print(f"{items:,} items: {seconds:.0f} s, {peak / 1e6:.1f} GB; {found}", flush=True)


if __name__ == "__main__":
    main()
