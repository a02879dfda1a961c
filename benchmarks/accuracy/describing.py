"""`describe` beside transformers' own pipeline on the same frames: their words, and their times with loading.

python -m benchmarks.accuracy.describing VIDEO_FOLDER RESULTS.json [--model NAME] [--only describe|pipeline]

RESULTS.json keeps each side's results, so the two can be run apart.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import transformers

import reelcache
from benchmarks.measure import machine
from reelcache.devices import choose_device
from reelcache.extract.kinds.hf.describe import Describe
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.read import read_clip


def by_describe(videos: list[Path], model: str, frames: int, device: str) -> list[str]:
    with tempfile.TemporaryDirectory() as store:
        reelcache.extract_features(videos, store, f"said=describe,model={model},frames={frames}", device=device)
        said = reelcache.open_store(store)["said"]
        return [said[video.stem]["text"].item() if video.stem in said else "" for video in videos]


def frames_of(video: Path, count: int) -> np.ndarray:
    events = read_clip(Clip(str(video)), {"frames": reelcache.Frames(frames=count)})
    return np.concatenate([event.data for event in events if isinstance(event, Rows)])


def by_pipeline(videos: list[Path], model: str, frames: int, device: str) -> list[str]:
    pipeline = transformers.pipeline("image-text-to-text", model=model, device=choose_device(device), dtype="float32")
    timing = {"total_num_frames": frames, "fps": 1, "duration": frames, "frames_indices": list(range(frames))}
    texts = []
    for video in videos:
        content = [{"type": "video", "video": frames_of(video, frames)}, {"type": "text", "text": Describe.prompt}]
        (answer,) = pipeline(
            text=[{"role": "user", "content": content}],
            return_full_text=False,
            processor_kwargs={"do_sample_frames": False, "video_metadata": [dict(timing)]},
            generate_kwargs={"do_sample": False, "max_new_tokens": Describe.max_tokens},
        )
        texts.append(answer["generated_text"].strip())
    return texts


def main() -> None:
    sides = {"describe": by_describe, "pipeline": by_pipeline}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default=Describe.model)
    parser.add_argument("--clips", type=int, default=20)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", choices=sides)
    options = parser.parse_args()
    videos = sorted(options.videos.iterdir())[: options.clips]
    results = json.loads(options.results.read_text()) if options.only and options.results.exists() else {}
    for name in [options.only] if options.only else sides:
        started = time.perf_counter()
        texts = sides[name](videos, options.model, options.frames, options.device)
        results[name] = {"seconds": time.perf_counter() - started, "texts": texts}
    options.results.write_text(json.dumps(results, indent=1))
    print(machine(choose_device(options.device)))
    for name, result in results.items():
        print(f"{name}: {result['seconds']:.1f} s for {len(result['texts'])} clips")
    if len(results) == len(sides):
        pairs = list(zip(*(result["texts"] for result in results.values()), strict=True))
        print(f"The same words for {sum(ours == theirs for ours, theirs in pairs)} of {len(pairs)} clips")


if __name__ == "__main__":
    main()
