"""Whole commands that have little to do, Python's start included.

python -m benchmarks.extraction.startup PICTURE

One frame through SigLIP 2 is timed beside a plain transformers script, with the machine's cache full and empty.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "google/siglip2-base-patch16-224"
PLAIN_SCRIPT = f"""
import sys, torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
pixels = AutoImageProcessor.from_pretrained("{MODEL}")(Image.open(sys.argv[1]), return_tensors="pt")
with torch.no_grad():
    AutoModel.from_pretrained("{MODEL}").get_image_features(**pixels)
"""
ROUNDS = 3


def seconds(*arguments: object, **environment: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - started


def one_round(picture: str, folder: Path) -> dict[str, float]:
    extract = ["-m", "reelcache", "extract", picture, "--feature", f"look=hf:{MODEL},pool=joint", "--store"]
    cache, store = {"REELCACHE_CACHE": str(folder / "cache")}, folder / "store"
    return {
        "the plain script": seconds("-c", PLAIN_SCRIPT, picture, HF_HUB_OFFLINE="1"),
        "one frame, with an empty cache": seconds(*extract, folder / "first", **cache),
        "one frame": seconds(*extract, store, **cache),
        "nothing to do": seconds(*extract, store, **cache),
        "info": seconds("-m", "reelcache", "info", store),
        "--help": seconds("-m", "reelcache", "--help"),
    }


if __name__ == "__main__":
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            rounds.append(one_round(sys.argv[1], Path(scratch)))
    for name in rounds[0]:
        print(f"{name}: {statistics.median(one[name] for one in rounds):.2f} s")
