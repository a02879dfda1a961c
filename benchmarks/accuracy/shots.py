"""`shots` beside each of PySceneDetect's detectors: the joins found, the false cuts, and the CPU time.

python -m benchmarks.accuracy.shots LIST FOLDER KNOWN.json

LIST names clips, one a line, which are joined into a film in FOLDER. They may have cuts of their own, so false cuts are
counted on other files: KNOWN.json gives for each all of its joins, as [{"start": seconds, "end": seconds}, ...]. The
CPU time is that of a whole process on the film, for each of them.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import reelcache
from benchmarks.accuracy.film import listed_clips, make_film

SLACK = 0.1  # Seconds.
DETECTORS = ("AdaptiveDetector", "ContentDetector", "HashDetector", "HistogramDetector", "ThresholdDetector")
PEER = """
import sys, scenedetect
for video in sys.argv[2:]:
    print([start.seconds for start, _ in scenedetect.detect(video, getattr(scenedetect, sys.argv[1])())[1:]])
"""
Detect = Callable[[list[Path]], list[list[float]]]


def by_reelcache(videos: list[Path]) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "reelcache", "extract", *videos, "--store", store, "--feature", "shots"]
        subprocess.run(command, check=True, capture_output=True)
        shots = reelcache.open_store(store)["shots"]
        return [shots[video.stem]["times"][1:].tolist() for video in videos]


def by_peer(name: str, videos: list[Path]) -> list[list[float]]:
    printed = subprocess.run([sys.executable, "-c", PEER, name, *videos], check=True, capture_output=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def found_joins(joins: list[dict], cuts: list[float]) -> list[dict]:
    return [one for one in joins if any(one["start"] - SLACK <= at <= one["end"] + SLACK for at in cuts)]


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("list", "folder", "known"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    joins = make_film(listed_clips(options.list), film := options.folder / f"{options.list.stem}.mp4")
    known = {options.known.parent / name: truth for name, truth in json.loads(options.known.read_text()).items()}
    contenders: dict[str, Detect] = {"reelcache": by_reelcache} | {name: partial(by_peer, name) for name in DETECTORS}
    for name, detect in contenders.items():
        started = cpu_seconds()
        kinds = [join["kind"] for join in found_joins(joins, detect([film])[0])]
        seconds, results = cpu_seconds() - started, list(zip(known.values(), detect(list(known)), strict=True))
        by_kind = ", ".join(f"{kinds.count(kind)} {kind}s" for kind in ("cut", "fade", "dissolve"))
        right = sum(len(found_joins(truth, cuts)) for truth, cuts in results)
        print(
            f"{name}: {len(kinds)} of {len(joins)} joins ({by_kind}) in {seconds:.1f} s; "
            f"{right} of {sum(map(len, known.values()))} known joins, "
            f"with {sum(len(cuts) for truth, cuts in results if truth) - right} more cuts; "
            f"{sum(len(cuts) for truth, cuts in results if not truth)} cuts in clips of one shot",
            flush=True,
        )


if __name__ == "__main__":
    main()
