"""Runs a checkout of v-iashin/video_features, which has to be importable with this Python, on a CPU."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def frames_per_second(checkout: Path, model: str, paths: Sequence[str], batch_size: int) -> tuple[float, int]:
    """The rate of its whole command on every frame of the clips, and the number of frames."""
    with tempfile.TemporaryDirectory() as folder:
        (listing := Path(folder, "clips.txt")).write_text("".join(f"{Path(path).resolve()}\n" for path in paths))
        options = {"feature_type": "timm", "model_name": model, "batch_size": batch_size, "device": "cpu"}
        options |= {"on_extraction": "save_numpy", "output_path": folder, "tmp_path": Path(folder, "scratch")}
        command = [sys.executable, "main.py", f"file_with_video_paths={listing}"]
        command += [f"{key}={value}" for key, value in options.items()]
        started = time.perf_counter()
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        frames = sum(len(np.load(file)) for file in Path(folder).rglob("*_timm.npy"))
    return frames / seconds, frames


def best_batch_size(checkout: Path, model: str, paths: Sequence[str]) -> int:
    rates = {size: frames_per_second(checkout, model, paths, size)[0] for size in (1, 4, 8, 32)}
    print("  video_features by batch size:", ", ".join(f"{size}: {rate:.1f}/s" for size, rate in rates.items()))
    return max(rates, key=rates.__getitem__)
