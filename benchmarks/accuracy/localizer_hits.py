"""How often the localizer's peak lies on the named shape, in the demo's held-out clips.

reelcache demo
python -m benchmarks.accuracy.localizer_hits reelcache-demo/store reelcache-demo/truth
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import reelcache
from reelcache.workflows.shapes import FPS, SIDE


def hit_rates(store: str, truth: Path, split: str) -> tuple[float, float, int]:
    """The share of (frame, shape) pairs whose enlarged mask peaks on the shape itself, chance, and their number."""
    source, hits, areas = reelcache.open_store(store), [], []
    classes = source["concepts"].provenance.labels["classes"]
    for item_id in [key for key, note in source.annotations().items() if note.split == split]:
        found, known = source["concepts"][item_id], np.load(truth / f"{item_id}.npz")
        masks = torch.nn.functional.interpolate(torch.from_numpy(found["masks"]).float(), SIDE, mode="bilinear")
        for shape, true in zip(known["shapes"], known["masks"], strict=True):
            for mask, seconds in zip(masks[:, classes.index(shape)], found["times"], strict=True):
                hits.append(true[round(seconds * FPS)].flat[int(mask.argmax())] > 0)
                areas.append((true[round(seconds * FPS)] > 0).mean())
    return float(np.mean(hits)), float(np.mean(areas)), len(hits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("truth", type=Path)
    parser.add_argument("--split", default="test")
    print(
        "The peak is on the shape {:.1%} of the time; chance is {:.1%} ({} cases).".format(
            *hit_rates(**vars(parser.parse_args()))
        )
    )
