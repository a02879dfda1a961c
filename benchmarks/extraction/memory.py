"""Peak memory of `reelcache extract`, readers included, on a minute and on an hour of 720p video. It needs ffmpeg.

python -m benchmarks.extraction.memory
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# One feature for each way of sampling, with networks small enough for an hour on a CPU.
FEATURES = [
    "rate=timm:test_resnet,weights=random,fps=1",
    "spread=timm:test_resnet,weights=random,frames=32",
    "keyframes=timm:test_resnet,weights=random,keyframes=10,output=maps",
    "c3d,weights=random,stride=1000",
    "mfcc",
]


def peak_bytes(video: Path, features: list[str] = FEATURES) -> int:
    command = [sys.executable, "-m", "reelcache", "extract", video, "--store", video.with_suffix(""), "--device", "cpu"]
    process, peak = psutil.Popen([*command, *(f"--feature={spec}" for spec in features)]), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit("The extraction failed.")
    return peak


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        minute, hour, ffmpeg = Path(folder, "minute.mp4"), Path(folder, "hour.mp4"), ["ffmpeg", "-v", "error"]
        sources = ["-f", "lavfi", "-i", "testsrc=size=1280x720:rate=25", "-f", "lavfi", "-i", "sine", "-t", "60"]
        subprocess.run([*ffmpeg, *sources, "-pix_fmt", "yuv420p", "-preset", "ultrafast", minute], check=True)
        subprocess.run([*ffmpeg, "-stream_loop", "59", "-i", minute, "-c", "copy", hour], check=True)
        short, long = peak_bytes(minute), peak_bytes(hour)
    print(f"a minute: {short / 1e6:.0f} MB; an hour: {long / 1e6:.0f} MB, {long / short:.2f} times as much")
