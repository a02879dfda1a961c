"""The time to publish a segment of one item, beside ever more others.

python -m benchmarks.stores.publishing FOLDER --segments 100 1000 10000 100000

The others are hard links to real segments, each with a generation and a ticket of its own. The stores are kept in
FOLDER for the next run, and take turns to publish, so that a slow moment of the disk falls on all of them.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np

from reelcache.cache_schema.container import generations
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.cache_schema.writer import Writer

RECIPE = Provenance(kind="seeded", type="vectors", settings={}, identity={})
ITEM = {"values": np.ones((1, 8), np.float32)}
LINKS_TO_A_FILE = 50_000  # ext4 allows 65,000.


def writer_of(path: Path) -> Writer:
    writer = create_store(path).writer(segment_seconds=0)
    writer.declare("f", RECIPE)
    return writer


def fill(path: Path, segments: int) -> None:
    writer = writer_of(path)
    for first in range(1, segments + 1, LINKS_TO_A_FILE):
        writer.add("f", "first", ITEM, Source())
        real = [*path.glob(f"segments/{first:010d}-*"), path / f"tickets/{first:010d}.json"]
        last = min(first + LINKS_TO_A_FILE - 1, segments)
        for generation in range(first + 1, last + 1):
            for file in real:
                os.link(file, file.with_name(f"{generation:010d}{file.name[10:]}"))
        next(path.glob("head/*")).rename(path / generations.mark_name(generations.TAKEN, last))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--segments", type=int, nargs="+", default=[100, 1000, 10_000, 100_000])
    parser.add_argument("--publishes", type=int, default=30)
    options = parser.parse_args()
    writers, opening = {}, {}
    for count in options.segments:
        if not (path := options.folder / f"beside-{count}").exists():
            fill(path, count)
        started = time.perf_counter()
        writers[count] = writer_of(path)
        opening[count] = time.perf_counter() - started
    os.sync()
    seconds: dict[int, list[float]] = {count: [] for count in writers}
    for number in range(options.publishes):
        for count, writer in writers.items():
            started = time.perf_counter()
            writer.add("f", f"item{number}", ITEM, Source())
            seconds[count].append(time.perf_counter() - started)
    for count, times in seconds.items():
        print(
            f"beside {count:>7,} segments: {1000 * statistics.median(times):.1f} ms to publish "
            f"(median of {len(times)}; at most {1000 * max(times):.1f}), {opening[count]:.2f} s to open"
        )


if __name__ == "__main__":
    main()
