"""Times reelcache's own Zarr reader and writer beside zarr-python, on the same arrays, chunks and shards.

python -m benchmarks.stores.zarr_codec
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import GzipCodec

from reelcache.cache_schema.container.arrays import Chunking
from reelcache.cache_schema.container.files import LocalFiles
from reelcache.cache_schema.container.zarr_v3 import ZarrReader, ZarrWriter
from reelcache.cache_schema.records import DamageError

ROWS_IN_AN_ITEM = 10


def best_seconds(work: Callable[[int], object], repeats: int) -> float:
    seconds = []
    for repeat in range(repeats):
        started = time.perf_counter()
        work(repeat)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def compare(name: str, values: np.ndarray, folder: Path, repeats: int) -> None:
    chunking = Chunking.of_field(values.dtype, values.shape)
    starts = np.random.default_rng(0).integers(len(values) - ROWS_IN_AN_ITEM, size=200).tolist()

    def write_ours(repeat: int) -> None:
        with ZarrWriter.create(folder / f"ours{repeat}") as writer:
            writer.group("", {"reelcache_format": 3})
            writer.array("values", chunking, "row", [values])

    def write_theirs(repeat: int) -> None:
        zarr.create_array(
            folder / f"theirs{repeat}",
            data=values,
            chunks=chunking.chunk_shape,
            shards=(chunking.num_chunks * chunking.chunk_rows, *values.shape[1:]),
            compressors=GzipCodec(level=1) if chunking.compressed else None,
        )

    def report(work: str, ours: Callable[[int], object], theirs: Callable[[int], object]) -> None:
        first, second = best_seconds(ours, repeats), best_seconds(theirs, repeats)
        print(f"| {name} | {work} | {1000 * first:.0f} ms | {1000 * second:.0f} ms | {second / first:.1f} |")

    report("Write", write_ours, write_theirs)
    (ours,) = ZarrReader(LocalFiles(), str(folder / "ours0")).arrays(["values"])
    theirs = zarr.open_array(folder / "ours0" / "values", mode="r")
    assert np.array_equal(ours.rows(0, len(values)), values) and np.array_equal(theirs[:], values)
    report("Read all", lambda _: ours.rows(0, len(values)), lambda _: theirs[:])
    report(
        f"Read {len(starts)} items at random",
        lambda _: [ours.rows(start, start + ROWS_IN_AN_ITEM) for start in starts],
        lambda _: [theirs[start : start + ROWS_IN_AN_ITEM] for start in starts],
    )


def lose_a_shard(folder: Path) -> None:
    for shard in (folder / "values").glob("c.*"):
        shard.unlink()
    zeros = not zarr.open_array(folder / "values", mode="r")[:1].any()
    print(f"Without its shard, zarr-python reads {'zeros' if zeros else 'values'}.")
    try:
        ZarrReader(LocalFiles(), str(folder)).arrays(["values"])[0].rows(0, 1)
    except (DamageError, FileNotFoundError) as error:
        print(f"reelcache raises {type(error).__name__}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, random = parser.parse_args().repeats, np.random.default_rng(0)
    arrays = {
        "Vectors, 20,000 × 768": random.standard_normal((20_000, 768), np.float32),
        "Maps, 1,000 × 512 × 7 × 7": random.standard_normal((1000, 512, 7, 7), np.float32).clip(0).astype(np.float16),
    }
    print(f"| Array | Work | reelcache | zarr-python {zarr.__version__} | Ratio |")
    for name, values in arrays.items():
        with tempfile.TemporaryDirectory() as folder:
            compare(name, values, Path(folder), repeats)
    with tempfile.TemporaryDirectory() as folder:
        with ZarrWriter.create(path := Path(folder, "lost")) as writer:
            writer.group("", {"reelcache_format": 3})
            writer.array("values", Chunking.of_field(np.dtype("f4"), (1, 4)), "row", [np.ones((1, 4), "f4")])
        lose_a_shard(path)


if __name__ == "__main__":
    main()
