"""Four Dask workers with no common folder extract from a bucket into a bucket, while they are killed and requests fail.

python -m benchmarks.robustness.bucket_faults CLIPS --kills 8

It starts SeaweedFS, so `weed` must be on PATH. The workers and the client reach it through a proxy, which answers some
requests with 500, cuts others, and lets others time out, before or after the server has carried them out.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import s3fs

import reelcache
from benchmarks.robustness.worker_kills import FEATURE, LOOPBACK

sys.path += [str(Path(__file__).parents[2] / "tests"), str(Path(__file__).parent)]
from faulty_proxy import FAULTS, faulty_proxy
from s3_server import seaweed, sharing_clients, using_s3_at

SOURCES, STORE = "s3://lab/clips", "s3://lab/store"
WORKERS = 4
STALL_SECONDS = s3fs.S3FileSystem.read_timeout + 1
SHARES = [0.05 if fault.startswith("stall") else 1 for fault in FAULTS]  # A time-out holds its worker up for long.


def upload(clips: list[Path], copies: Path) -> None:
    copies.mkdir()
    for clip in clips:
        (copies / clip.name).write_bytes(clip.read_bytes())
    s3fs.S3FileSystem(skip_instance_cache=True).put(f"{copies}/", SOURCES, recursive=True)


def run(folder: Path, proxy: str, kills: int, chance: random.Random) -> str:
    reelcache.extract_features(folder / "clips", folder / "clean", FEATURE)
    clean, seen = reelcache.open_store(folder / "clean")["small"], set()

    def check() -> None:
        """What a reader has once seen stays, and is right."""
        store = reelcache.open_store(STORE)
        found = dict(store["small"].read_many(store["small"].ids))
        assert seen <= found.keys(), f"lost: {seen - found.keys()}"
        assert all(np.array_equal(item["values"], clean[id]["values"]) for id, item in found.items())
        assert not store["small"].records.failed_ids(), "a fault of the network was recorded as a video's"
        seen.update(found)

    with contextlib.ExitStack() as stack:

        def start(*words: object, output: int | None = subprocess.DEVNULL) -> subprocess.Popen:
            home = tempfile.mkdtemp(dir=folder)
            own = dict.fromkeys(["HOME", "TMPDIR", "REELCACHE_CACHE", "XDG_STATE_HOME"], home)
            code = os.pathsep.join(str(Path(__file__).resolve().parents[up]) for up in (0, 2))
            environment = os.environ | own | {"PYTHONPATH": code, "THUMBNAIL_PAUSE": "0.5", "AWS_ENDPOINT_URL": proxy}
            command = [sys.executable, "-m", *map(str, words)]
            process = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output)
            stack.callback(process.kill)
            return process

        start("dask", "scheduler", "--port", 0, "--scheduler-file", file := folder / "scheduler.json", *LOOPBACK)
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        worker = ["dask", "worker", address, "--no-nanny", "--nthreads", 1, *LOOPBACK]
        workers, killed = [start(*worker) for _ in range(WORKERS)], 0
        options = ["--store", STORE, "--scheduler", address, "--segment-seconds", 1]
        client = start("reelcache", "extract", SOURCES, "--feature", FEATURE, *options, output=None)
        system = s3fs.S3FileSystem(use_listings_cache=False)
        while client.poll() is None and not system.glob(f"{STORE}/segments/*.index"):
            time.sleep(1)
        while killed < kills and client.poll() is None:
            time.sleep(chance.uniform(1, 5))
            workers[victim := chance.randrange(WORKERS)].kill()
            workers[victim], killed = start(*worker), killed + 1
            if killed % 3 == 0:
                reelcache.compact_store(STORE)
            check()
        assert client.wait() == 0, "the command failed"
    check()
    assert seen == set(clean.ids) and reelcache.verify_store(STORE).ok
    stored = reelcache.open_store(STORE)["small"]
    assert stored.provenance.fingerprint == clean.provenance.fingerprint
    assert all(stored.records[id].checksum == clean.records[id].checksum for id in seen)
    return f"{killed} kills of workers, {len(seen)} items, none lost or partial, equal to a local run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a folder of videos")
    parser.add_argument("--items", type=int, default=300, help="how many of them to use")
    parser.add_argument("--kills", type=int, default=8)
    parser.add_argument("--faults", type=float, default=0.1, help="the share of requests that fail")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)

    def choose(method: str, path: str) -> str | None:
        return chance.choices(FAULTS, SHARES)[0] if chance.random() < options.faults else None

    with (
        tempfile.TemporaryDirectory() as root,
        seaweed(tempfile.mkdtemp(dir=root)) as server,
        faulty_proxy(server, choose, stall_seconds=STALL_SECONDS) as (proxy, counts),
        using_s3_at(server),
        sharing_clients(),
    ):
        upload(sorted(options.clips.iterdir())[: options.items], Path(root, "clips"))
        print(run(Path(root), proxy, options.kills, random.Random(options.seed)))
        print("Requests:", dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
