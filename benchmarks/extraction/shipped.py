"""The time of `extract` from a zip, tar shards, .tar.gz parts and Parquet, here and at URLs, beside a folder's.

python -m benchmarks.extraction.shipped CLIPS CAPTIONS WORK [--places local http s3] [--repeats 3]

CLIPS is a folder of .mp4 files, and CAPTIONS their caption file. The forms are made once, in the folder WORK. Each
store must have the ids, captions and values of the folder's. The servers are on loopback and add 50 ms to every
request; s3 needs SeaweedFS's `weed`. A time is that of the whole command, and the median of the repeats.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import reelcache
from benchmarks.measure import machine
from reelcache.captions.files import read_captions

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from faulty_proxy import faulty_proxy
from range_server import Plain, serving
from s3_server import seaweed, using_s3_at
from shipped_sets import FORMS, ship

FEATURE = "n=benchmarks.extraction.small_network:Small"
SHARDS = 10
DELAY_SECONDS = 0.05


class Distant(Plain):
    """It takes little of the cores that the extraction needs, as a server elsewhere would take none."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self) -> None:
        time.sleep(DELAY_SECONDS)
        super().do_HEAD()

    def do_GET(self) -> None:
        time.sleep(DELAY_SECONDS)
        if not (path := Path(self.translate_path(self.path))).is_file():
            return super().do_GET()
        size = path.stat().st_size
        start, last = map(int, self.headers.get("Range", f"bytes=0-{size - 1}").removeprefix("bytes=").split("-"))
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(last + 1 - start))
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, start, last + 1 - start)


def make_forms(clips: Path, caption_file: Path, forms: Path) -> None:
    entries = read_captions(caption_file).entries
    captions = {clip.stem: entries[clip.stem].captions for clip in clips.glob("*.mp4")}
    (loose := forms / "folder").mkdir(parents=True)
    for name, texts in captions.items():
        shutil.copy(clips / f"{name}.mp4", loose)
        (loose / f"{name}.json").write_text(json.dumps({"caption": texts}))
    for form in FORMS:
        ship(loose, form, forms / form, captions, SHARDS)


@contextmanager
def served(place: str, forms: Path) -> Iterator[str]:
    if place == "local":
        yield str(forms)
    elif place == "http":
        with serving(forms, Distant) as (url, _):
            yield url
    else:
        import s3fs

        with tempfile.TemporaryDirectory(dir=forms.parent) as folder, seaweed(folder) as url:
            with using_s3_at(url):
                s3fs.S3FileSystem(skip_instance_cache=True).put(f"{forms}/", "lab/", recursive=True, batch_size=8)
            with faulty_proxy(url, lambda *_: time.sleep(DELAY_SECONDS)) as (distant, _), using_s3_at(distant):
                yield "s3://lab"


def command(*arguments: str | Path) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "reelcache", *map(str, arguments)], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return time.perf_counter() - started


def extraction_seconds(source: str, store: Path) -> float:
    shutil.rmtree(store, ignore_errors=True)
    return command("extract", source, "--store", store, "--feature", FEATURE, "--device", "cpu")


def largest_difference(store: Path, expected: Path) -> float:
    """Of the values, relative to the largest. The ids, the files' hashes and the captions must be equal."""
    stores = [reelcache.open_store(place) for place in (store, expected)]
    texts = [{name: (note.captions, note.split) for name, note in one.annotations().items()} for one in stores]
    hashes = [{name: record.source.hash for name, record in one["n"].records.items()} for one in stores]
    assert texts[0] == texts[1] and hashes[0] == hashes[1] and texts[0].keys() == hashes[0].keys()
    found, wanted = (np.stack([one["n"][name]["values"] for name in sorted(hashes[0])]).astype(float) for one in stores)
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clips", "captions", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--places", nargs="+", choices=["local", "http", "s3"], default=["local", "http", "s3"])
    parser.add_argument("--forms", nargs="+", choices=["folder", *FORMS], default=["folder", *FORMS])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    forms, expected, store = (options.work.absolute() / name for name in ("forms", "expected", "store"))
    if not forms.exists():
        make_forms(options.clips, options.captions, forms)
    if not expected.exists():
        extraction_seconds(str(forms / "folder"), expected)
        command("annotate", expected, forms / "folder")
    print(machine(torch.device("cpu")))
    for place in options.places:
        with served(place, forms) as root:
            sources = {"the local folder": str(forms / "folder")}
            sources |= {
                f"{place} {form}": f"{root}/{form}" for form in options.forms if (place, form) != ("local", "folder")
            }
            seconds: dict[str, list[float]] = {name: [] for name in sources}
            for repeat in range(options.repeats):
                for name, source in sources.items():
                    seconds[name].append(extraction_seconds(source, store))
                    if repeat == options.repeats - 1:
                        reelcache.annotate(store, [source])
                        median, base = (statistics.median(seconds[one]) for one in (name, "the local folder"))
                        difference = largest_difference(store, expected)
                        print(
                            f"{name:18}{median:6.1f} s {median / base:5.2f}x  values differ by {difference:.1e}",
                            flush=True,
                        )
                        assert difference < 1e-3


if __name__ == "__main__":
    main()
