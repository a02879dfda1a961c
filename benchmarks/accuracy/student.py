"""A describer beside a captioner that was trained on its descriptions: how well each finds its clips, and how fast.

python -m benchmarks.accuracy.student RUN STORE VIDEO_FOLDER [--said said] [--judge judge] [--files 5]

STORE has the descriptions as `said` and as its captions, and as `judge` a joint feature that neither model has read.
"""

import argparse
from pathlib import Path

import numpy as np

import reelcache
from benchmarks.measure import machine, median_seconds
from reelcache.cache_schema.store import Store
from reelcache.devices import choose_device
from reelcache.extract.text_side import embed_texts


def recall(store: Store, judge: str, captions: dict[str, str]) -> str:
    """How often a caption ranks its own clip first, and among the first five, of the captioned clips."""
    ids, matrix = store[judge].matrix()
    clips = matrix[[ids.index(item) for item in captions]]
    scores = embed_texts(store, judge, list(captions.values())) @ (clips.T / np.linalg.norm(clips, axis=1))
    ranks = (scores >= scores.diagonal()[:, None]).sum(axis=1)
    return f"R@1 {100 * np.mean(ranks <= 1):.1f}, R@5 {100 * np.mean(ranks <= 5):.1f} among {len(ranks)}"


def seconds_for_a_file(model: str, settings: dict[str, object], files: list[str]) -> float:
    with reelcache.load_captioner(model, settings=settings) as captioner:
        captioner.caption(files[0])
        return median_seconds(lambda: list(map(captioner.caption, files[1:])), repeats=1) / len(files[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("store", type=reelcache.open_store)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--said", default="said")
    parser.add_argument("--judge", default="judge")
    parser.add_argument("--files", type=int, default=20)
    options = parser.parse_args()
    print(machine(choose_device("auto")))
    store, files = options.store, sorted(map(str, options.videos.iterdir()))[: options.files + 1]
    learnt = reelcache.evaluate_run(options.run, store=store.location, meteor=False).captions
    notes, made = store.annotations(), store[options.said].provenance.settings
    described = {item: notes[item].captions[0] for item in learnt}
    slow = seconds_for_a_file(f"hf:{made['model']}", {key: made[key] for key in ("frames", "prompt")}, files)
    fast = seconds_for_a_file(options.run, {}, files)
    print(f"The describer: {slow:.2f} s for a file, {recall(store, options.judge, described)}")
    print(f"The run: {fast:.2f} s for a file ({slow / fast:.1f} times as fast), {recall(store, options.judge, learnt)}")


if __name__ == "__main__":
    main()
