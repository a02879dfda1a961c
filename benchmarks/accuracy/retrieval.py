"""Recall at 1 of `search` with SigLIP on MSR-VTT's retrieval queries, beside that of a plain transformers script.

python -m benchmarks.accuracy.retrieval VIDEOS MSRVTT_JSFUSION_test.csv FOLDER [--frames 1]

Both take the frames at the middles of equal spans, and score a video by its best frame. FOLDER keeps what is done.
"""

import argparse
import csv
from pathlib import Path

import av
import torch
from transformers import AutoModel, AutoProcessor

import reelcache

MODEL = "google/siglip-base-patch16-224"
SHARE = 50


def by_search(videos: Path, queries: list[str], folder: Path, frames: int) -> list[str]:
    reelcache.extract_features(videos, folder / "store", f"look=hf:{MODEL},pool=joint,frames={frames}")
    store = reelcache.open_store(folder / "store")
    return [reelcache.search_store(store, query, top=1)[0].id for query in queries]


@torch.no_grad()
def by_plain_script(videos: Path, queries: list[str], folder: Path, frames: int) -> list[str]:
    model, processor, files = (
        AutoModel.from_pretrained(MODEL),
        AutoProcessor.from_pretrained(MODEL),
        sorted(videos.iterdir()),
    )

    def of_video(file: Path) -> torch.Tensor:
        with av.open(file) as container:
            decoded = list(container.decode(video=0))
        images = [decoded[len(decoded) * (2 * i + 1) // (2 * frames)].to_image() for i in range(frames)]
        return model.get_image_features(**processor(images=images, return_tensors="pt")).pooler_output

    def of_query(query: str) -> torch.Tensor:
        tokens = processor(text=query, padding="max_length", truncation=True, return_tensors="pt")
        return model.get_text_features(**tokens).pooler_output[0]

    sides = []
    for embed, inputs in ((of_video, files), (of_query, queries)):
        paths = [folder / f"{embed.__name__}-{frames}-{start}.pt" for start in range(0, len(inputs), SHARE)]
        for number, path in enumerate(paths):
            if not path.exists():
                torch.save(torch.stack([embed(one) for one in inputs[number * SHARE :][:SHARE]]), path)
        sides.append(torch.nn.functional.normalize(torch.cat([torch.load(path) for path in paths]), dim=-1))
    return [files[best].stem for best in torch.einsum("vfd,qd->qvf", *sides).amax(dim=2).argmax(dim=1)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("videos", "queries", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--frames", type=int, default=1)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    rows = list(csv.DictReader(options.queries.read_text().splitlines()))
    firsts = []
    for method in (by_plain_script, by_search):
        firsts.append(method(options.videos, [row["sentence"] for row in rows], options.folder, options.frames))
        recall = 100 * sum(first == row["video_id"] for first, row in zip(firsts[-1], rows, strict=True)) / len(rows)
        print(f"{method.__name__}: recall at 1 of {recall:.1f}", flush=True)
    print(f"the same video comes first for {sum(a == b for a, b in zip(*firsts, strict=True))} of {len(rows)} queries")
