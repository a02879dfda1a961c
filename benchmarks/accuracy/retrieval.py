"""`search --recall` on MSR-VTT's retrieval queries, beside a plain transformers script.

python -m benchmarks.accuracy.retrieval STORE MSRVTT_JSFUSION_test.csv

STORE has the 1,000 clips as `look`, from SigLIP 2 base, and gets the queries as the captions of its test split. The
script embeds the queries with transformers, and scores each video by its best stored row.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import torch
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

import reelcache

MODEL = "google/siglip2-base-patch16-224"


def by_reelcache(store: Path, pairs: list[tuple[str, str]]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        with open(table := Path(folder, "queries.csv"), "w", newline="") as file:
            csv.writer(file).writerows([("id", "caption", "split"), *((*pair, "test") for pair in pairs)])
        reelcache.annotate(store, table, overwrite=True)
    return reelcache.retrieval_recall(store, split="test", feature="look")


@torch.no_grad()
def by_plain_script(store: Path, pairs: list[tuple[str, str]]) -> dict[str, float]:
    model, tokenizer = AutoModel.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    texts = [text.lower() for _, text in pairs]
    tokens = tokenizer(texts, padding="max_length", max_length=64, truncation=True, return_tensors="pt").input_ids
    queries = torch.cat([model.get_text_features(input_ids=some).pooler_output for some in tokens.split(20)])
    look = reelcache.open_store(store)["look"]
    frames = functional.normalize(torch.stack([torch.tensor(look[video]["values"]) for video, _ in pairs]), dim=2)
    order = torch.einsum("vfd,qd->qvf", frames, queries).amax(dim=2).argsort(dim=1, descending=True)
    is_own = order == torch.arange(len(pairs))[:, None]
    return {f"R@{rank}": is_own[:, :rank].sum().item() / len(pairs) for rank in (1, 5, 10)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("queries", type=Path)
    options = parser.parse_args()
    rows = csv.DictReader(options.queries.read_text().splitlines())
    pairs = [(row["video_id"], row["sentence"]) for row in rows]
    for method in (by_reelcache, by_plain_script):
        print(method.__name__, method(options.store, pairs), flush=True)
