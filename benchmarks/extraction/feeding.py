"""How fast one process can feed a GPU: rows for each second of its own CPU time, with a null network.

python -m benchmarks.extraction.feeding CLIPS [--dask]

The readers are other processes, and their time does not count. With --dask the process is a worker's, and the client
and the scheduler are timed too. Each figure is the difference between a large job and a small one, which leaves out
the start.
"""

import argparse
import csv
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
import torch
from distributed import Client, LocalCluster
from PIL import Image

import reelcache
from benchmarks.measure import machine
from reelcache.allocator import collect_garbage_rarely
from reelcache.extract.planning.sources import find_items
from reelcache.extract.trials import texture

FEATURE = "n=benchmarks.extraction.null_network:Null"


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def job(paths: Sequence[Path], count: int, processes: Sequence[psutil.Process], scheduler: str | None) -> list[float]:
    """The rows that were stored, and then the CPU seconds of each process."""
    with tempfile.TemporaryDirectory() as folder:
        with (listing := Path(folder, "items.csv")).open("w", newline="") as stream:
            csv.writer(stream).writerows([("id", "path"), *zip(range(count), itertools.cycle(paths))])
        before = list(map(cpu_seconds, processes))
        summary = reelcache.extract_features(
            listing,
            store := Path(folder, "store"),
            FEATURE,
            device="cpu",
            scheduler=scheduler,
        )
        seconds = [cpu_seconds(process) - start for process, start in zip(processes, before, strict=True)]
        assert not summary.failures
        feature = reelcache.open_store(store)["n"]
        return [sum(len(item["values"]) for _, item in feature.read_many(feature.ids)), *seconds]


def report(what: str, run: Callable[[int], list[float]], count: int, names: Sequence[str]) -> None:
    run(4)
    rows, *seconds = (large - small for small, large in zip(run(count // 10), run(count), strict=True))
    rates = ", ".join(f"{name} {rows / max(spent, 0.01):,.0f}" for name, spent in zip(names, seconds, strict=True))
    print(f"{what} for each CPU second: {rates}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips")
    parser.add_argument("--dask", action="store_true")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--videos", type=int, default=100)
    options = parser.parse_args()
    collect_garbage_rarely()  # As the command does.
    print(machine(torch.device("cpu")))
    clips = [Path(item.clip.path).resolve() for item in find_items([options.clips])]
    processes, scheduler = {"main process": psutil.Process()}, None
    if options.dask:
        client = Client(LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None))
        (worker,) = client.run(lambda: psutil.Process().pid).values()
        processes = {"worker": psutil.Process(worker), "client and scheduler": psutil.Process()}
        scheduler = client.scheduler.address
    with tempfile.TemporaryDirectory() as folder:
        images = [Path(folder, f"{seed}.jpg") for seed in range(100)]
        for seed, path in enumerate(images):
            Image.fromarray(texture(224, 224, seed)).save(path)
        for what, paths, count in (("Images", images, options.images), ("Video frames", clips, options.videos)):
            report(
                what, lambda n, paths=paths: job(paths, n, list(processes.values()), scheduler), count, list(processes)
            )


if __name__ == "__main__":
    main()
