"""Plants altered copies among real clips, and counts how many of them `duplicates` finds. It needs ffmpeg.

python -m benchmarks.accuracy.duplicates CLIPS FOLDER [--feature SPEC]... [--copies 200] [--seed 0]

Each copy has another size, frame rate, quality and brightness, and loses up to 5% at each edge. FOLDER keeps the copies
and the store. The groups that were not planted are printed, to be looked at.
"""

import argparse
import random
import subprocess
from pathlib import Path

import reelcache


def plant(clips: list[Path], folder: Path, count: int, seed: int) -> dict[str, str]:
    """The original's id for each copy's."""
    chance, originals = random.Random(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for clip in chance.sample(clips, count):
        left, top, right, bottom = (chance.uniform(0, 0.05) for _ in range(4))
        filters = [
            f"crop=iw*{1 - left - right}:ih*{1 - top - bottom}:iw*{left}:ih*{top}",
            f"scale=-2:{chance.choice([144, 180, 240, 360])}",
            f"fps={chance.choice([5, 6, 10, 12])}",
            f"eq=brightness={chance.uniform(-0.1, 0.1)}",
        ]
        quality, copy = chance.randint(22, 30), folder / f"copy-{seed}-{clip.stem}.mp4"
        if not copy.exists():
            command = ["ffmpeg", "-v", "error", "-i", clip, "-vf", ",".join(filters), "-crf", str(quality)]
            subprocess.run([*command, "-preset", "veryfast", copy], check=True)
        originals[copy.stem] = clip.stem
    return originals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--feature", action="append")
    parser.add_argument("--copies", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    copies, store = options.folder / f"copies-{options.seed}", options.folder / f"store-{options.seed}"
    originals = plant(sorted(options.clips.iterdir()), copies, options.copies, options.seed)
    features = options.feature or ["look=hf:google/siglip2-base-patch16-224,pool=joint,frames=4"]
    reelcache.extract_features([options.clips, copies], store, features)
    for name in reelcache.open_store(store):
        groups = reelcache.find_duplicates(store, feature=name).groups
        found = sum(originals.get(item) in group for group in groups for item in group)
        videos = [sorted({originals.get(item, item) for item in group}) for group in groups]
        print(f"{name}: found {found} of {len(originals)}. Not planted: {[one for one in videos if len(one) > 1]}")


if __name__ == "__main__":
    main()
