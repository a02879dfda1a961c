"""`transcript` on twenty short clips of synthetic speech, beside another checkout of reelcache. Needs espeak-ng.

python -m benchmarks.extraction.speech OTHER_CHECKOUT [--model openai/whisper-base]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reelcache

SUBJECTS = ("A young woman", "The old man", "A brown dog", "My little brother", "The teacher")
DEEDS = (
    "is walking along the river in the rain.",
    "opens the door and looks into the kitchen.",
    "waits for the train at the station every morning.",
    "plays with a red ball in the garden. Then it is time for dinner.",
)


def transcribe(checkout: Path, clips: Path, store: Path, model: str) -> tuple[float, dict[str, list]]:
    """The whole command's seconds, and each clip's lines with their times."""
    command = [
        sys.executable,
        "-m",
        "reelcache",
        "extract",
        clips,
        "--store",
        store,
        f"--feature=transcript,model={model}",
    ]
    started = time.perf_counter()
    subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}, check=True, capture_output=True)
    seconds, feature = time.perf_counter() - started, reelcache.open_store(store)["transcript"]
    fields = ("text", "times", "end_times")
    return seconds, {id: [item[key].tolist() for key in fields] for id, item in feature.read_many(feature.ids)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (clips := Path(folder, "clips")).mkdir()
        for number, words in enumerate(itertools.product(SUBJECTS, DEEDS)):
            subprocess.run(["espeak-ng", "-s140", "-w", clips / f"{number}.wav", " ".join(words)], check=True)
        other_seconds, expected = transcribe(options.other, clips, Path(folder, "other"), options.model)
        seconds, found = transcribe(Path(__file__).parents[2], clips, Path(folder, "ours"), options.model)
    same = sum(found.get(id) == lines for id, lines in expected.items())
    print(f"{seconds:.1f} s, and the other {other_seconds:.1f} s: {other_seconds / seconds:.2f} times as fast")
    print(f"{same} of {len(expected)} clips have the same words and times; {len(found)} have words")


if __name__ == "__main__":
    main()
