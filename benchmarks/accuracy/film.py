"""A film of real clips, joined by cuts, fades through black and dissolves, whose joins are known."""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np

RATE, WIDTH, HEIGHT, CLIP_SECONDS = 25, 320, 240, 4


def frames_of(clip: Path) -> np.ndarray:
    """The first seconds of the clip at the film's rate and size."""
    with av.open(clip) as container:
        stream = container.streams.video[0]
        wanted = [int(at * stream.average_rate / RATE) for at in range(CLIP_SECONDS * RATE)]
        decoded = zip(range(wanted[-1] + 1), container.decode(stream), strict=False)
        frames = [frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24") for _, frame in decoded]
    return np.stack([frames[at] for at in wanted if at < len(frames)])


def joined_frames(clips: Sequence[Path], seed: int, joins: list[dict]) -> Iterator[np.ndarray]:
    """Half of the joins are cuts. The others take 0.4 to 1.2 s. Each is added to ``joins`` with its seconds."""
    chance, count, before = random.Random(seed), 0, frames_of(clips[0])
    for clip in clips[1:]:
        kind, after = chance.choice(["cut", "cut", "fade", "dissolve"]), frames_of(clip)
        length = 0 if kind == "cut" else 2 * chance.randint(5, 15)
        share = ((np.arange(length, dtype=np.float32) + 0.5) / max(length, 1))[:, None, None, None]
        kept = len(before) - length
        if kind == "fade":
            between = before[kept:] * (1 - 2 * share).clip(0) + after[:length] * (2 * share - 1).clip(0)
        else:
            between = before[kept:] * (1 - share) + after[:length] * share
        yield from before[:kept]
        yield from between.round().astype(np.uint8)
        joins.append({"kind": kind, "start": (count + kept) / RATE, "end": (count + kept + length) / RATE})
        count, before = count + len(before), after[length:]
    yield from before


def make_film(clips: Sequence[Path], path: Path, seed: int = 0) -> list[dict]:
    """The joins of the film at ``path``, which is made unless it is there."""
    if not (notes := path.with_suffix(".json")).exists():
        joins: list[dict] = []
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", rate=RATE, width=WIDTH, height=HEIGHT)
            stream.options = {"preset": "veryfast"}
            for frame in joined_frames(clips, seed, joins):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        notes.write_text(json.dumps(joins))
    return json.loads(notes.read_text())


def listed_clips(listing: Path) -> list[Path]:
    return [listing.parent / line for line in listing.read_text().splitlines()]
