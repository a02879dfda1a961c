"""Training and search at MSR-VTT's size, on generated features and the real captions.

python -m benchmarks.training.epochs cmg TRAIN_VAL_JSON TEST_JSON          CMG's epochs, and beam search
python -m benchmarks.training.epochs concepts TRAIN_VAL_JSON               the three stages of `reelcache concepts`
python -m benchmarks.training.epochs usual TRAIN_VAL_JSON --videos 128     an epoch beside the usual loop over pairs
python -m benchmarks.training.epochs batches TRAIN_VAL_JSON --videos 512   batches beside np.memmap and the codec
"""

import argparse
import json
import statistics
import tempfile
import time
import zlib
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

import reelcache
from benchmarks.measure import machine, median_seconds
from benchmarks.training.generated import CLASSES, CONTEXT, generate_store
from reelcache.cache_schema.examples import whole_items
from reelcache.devices import choose_device, usable_cores
from reelcache.models.cmg.localizer import Localizer
from reelcache.models.vocabulary import END
from reelcache.train.data.caption_table import CaptionTable, in_batches, teacher_inputs
from reelcache.train.data.corpus import training_corpora
from reelcache.train.data.maps import MapTable
from reelcache.train.data.roles import choose_inputs
from reelcache.train.data.videos import VideoTable
from reelcache.train.loop.fit import training_on
from reelcache.train.predict import search_table
from reelcache.train.trained import TrainedRun

CMG_FEATURES = [*CONTEXT, "concepts", "graphs"]


def epoch_seconds(folder: Path, key: str = "train_seconds") -> float:
    """The median epoch; the first also warms up and captures graphs."""
    return statistics.median(json.loads(line)[key] for line in (folder / "metrics.jsonl").read_text().splitlines())


def cmg(store: Path, device: torch.device, epochs: int) -> None:
    for name, init, settings in (
        ("xe", None, {}),
        ("self-critical", store.parent / "xe", {"objective": "self-critical"}),
    ):
        out, started = store.parent / name, time.perf_counter()
        settings |= {"epochs": epochs, "batch_videos": 32}
        reelcache.train_captioner(store, out, model="cmg", init=init, settings=settings, device=str(device))
        print(
            f"{name}: {epoch_seconds(out):.2f} s an epoch, {epoch_seconds(out, 'seconds'):.2f} s with validation; "
            f"the whole call of {epochs} epochs {time.perf_counter() - started:.1f} s",
            flush=True,
        )
    run, source = TrainedRun.read(store.parent / "xe"), reelcache.open_store(store)
    ids = [key for key, note in source.annotations().items() if note.split == "test" and key in source["irv2"]]
    with training_on(device, 0):
        model, moments = run.load(device)
        started = time.perf_counter()
        table = VideoTable(source, run.inputs, whole_items(ids), run.settings.model, device)
        table.standardise(moments)
        loading = time.perf_counter() - started
        # Never ending makes this the worst case, whatever the model has learnt.
        model.output.bias.data[END] = -100
        seconds = median_seconds(lambda: search_table(run, model, table, run.search))
    print(f"beam 5 over {len(ids)} videos, every step: {seconds:.2f} s (loading {loading:.2f} s)")


def concepts(store: Path, device: torch.device, epochs: int) -> None:
    words = Counter(
        word for caption in training_corpora(reelcache.open_store(store), ["maps"])[0].flat for word in caption
    )
    (classes := store.parent / "classes.txt").write_text(
        "\n".join([w for w, _ in words.most_common() if len(w) > 3][:CLASSES])
    )
    settings = {"mask_source": "attention", "attention_epochs": epochs or 120, "localizer_epochs": epochs or 80}
    out, started = store.parent / "concepts", time.perf_counter()
    patience = {"attention_patience": 1000, "localizer_patience": 1000}
    reelcache.train_concepts(store, out, classes=classes, settings=settings | patience, device=str(device))
    print(f"concepts with {settings}: {time.perf_counter() - started:.1f} s in all")
    for stage in ("attention", "localizer"):
        print(
            f"  {stage}: {epoch_seconds(out / stage):.2f} s an epoch, "
            f"{epoch_seconds(out / stage, 'seconds'):.2f} s with validation"
        )


def usual(store: Path, device: torch.device, epochs: int) -> None:
    """The same encoder and decoder, but with the video encoded for each of its captions, and nn.LSTM on padded rows."""
    for model in ("lstm", "cmg"):
        out = store.parent / model
        reelcache.train_captioner(
            store, out, model=model, settings={"epochs": epochs, "batch_videos": 32}, device=str(device)
        )
        run, source = TrainedRun.read(out), reelcache.open_store(store)
        corpus = training_corpora(source, run.features)[0]
        videos = VideoTable(source, run.inputs, corpus.examples, run.settings.model, device)
        captions = CaptionTable(corpus, run.vocabulary, run.settings.model.max_words)
        encoder, words = run.build().encoder, len(run.vocabulary)
        parts = nn.ModuleList(
            [encoder, nn.Embedding(words, 512), nn.LSTM(512 + encoder.width, 512), nn.Linear(512, words)]
        )
        seconds = median_seconds(lambda: _usual_epoch(parts.to(device), videos, captions), repeats=epochs)  # noqa: B023
        ours = epoch_seconds(out)
        print(
            f"{model}: {ours:.2f} s an epoch; the usual loop {seconds:.2f} s, {seconds / ours:.1f} times as long",
            flush=True,
        )


def _usual_epoch(parts: nn.ModuleList, videos: VideoTable, captions: CaptionTable) -> None:
    encoder, embedding, lstm, output = parts
    optimizer, owners = torch.optim.Adam(parts.parameters()), captions.rows_of(np.arange(len(videos.ids)))[1]
    pairs = in_batches(np.random.default_rng(0).permutation(len(owners)), 640)
    for rows, batch in zip(pairs, videos.batches([owners[rows] for rows in pairs]), strict=True):
        targets = captions.ids[rows, : captions.lengths[rows].max()].T
        words, targets = (torch.from_numpy(ids.copy()).to(videos.device) for ids in (teacher_inputs(targets), targets))
        inputs = torch.cat([embedding(words), encoder(batch).vector.expand(len(words), -1, -1)], dim=2)
        logits = output(nn.functional.dropout(lstm(inputs)[0], 0.5))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.flatten(0, 1), targets.masked_fill(words == END, -100).flatten()).backward()
        nn.utils.clip_grad_norm_(parts.parameters(), 0.25)
        optimizer.step()


def batches(store: Path, device: torch.device, epochs: int) -> None:
    source, settings = reelcache.open_store(store), reelcache.TrainSettings()
    ids = source["irv2"].ids
    parts = in_batches(np.random.default_rng(0).permutation(len(ids)), 32)
    table = VideoTable(source, choose_inputs(source, "cmg", [], settings), whole_items(ids), settings, device)
    files = []
    for number, tensor in enumerate(value for fields in table.tensors.values() for value in fields.values()):
        np.save(store.parent / f"{number}.npy", tensor.cpu().numpy())
        files.append(np.load(store.parent / f"{number}.npy", mmap_mode="r"))
    ours = median_seconds(lambda: deque(table.batches(parts), 0), 9) / len(parts)
    mapped = median_seconds(
        lambda: [[torch.from_numpy(file[rows]).to(device) for file in files] and 0 for rows in parts], 9
    )
    print(
        f"pooled, concepts and graphs: {1e3 * ours:.2f} ms a batch of 32; np.memmap {1e3 * mapped / len(parts):.2f} ms"
    )

    parts = in_batches(np.concatenate(parts), 16)
    maps = MapTable(source["maps"], whole_items(ids), device, resident=False)
    chunks = [zlib.compress(source["maps"][key]["values"].tobytes(), 1) for key in ids[:32]]
    with ThreadPoolExecutor(usable_cores()) as pool:
        codec = median_seconds(
            lambda: deque(pool.map(lambda n: len(zlib.decompress(chunks[n % 32])), range(len(ids))), 0)
        )
    ours = median_seconds(lambda: deque(maps.batches(parts), 0))
    print(f"streamed maps: {len(ids) / ours:.0f} videos/s; zlib alone on all cores {len(ids) / codec:.0f}")

    model, waited = Localizer(channels=2048, classes=CLASSES, width=256).to(device), 0.0
    started = asked = time.perf_counter()
    for batch, _ in maps.batches(parts):
        waited += time.perf_counter() - asked
        model(batch.flatten(0, 1).float()).mean().backward()
        asked = time.perf_counter()
    print(f"the localizer's trainer waits for streamed maps {waited / (time.perf_counter() - started):.1%} of its time")


def main() -> None:
    rows = {"cmg": cmg, "concepts": concepts, "usual": usual, "batches": batches}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("row", choices=rows)
    parser.add_argument("captions", nargs="+", help="MSR-VTT's annotation files")
    parser.add_argument("--videos", type=int, default=10_000, help="at most this many training videos")
    parser.add_argument("--epochs", type=int, default=3, help="for concepts, 0 means the paper's 120 and 80")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    device = choose_device(options.device)
    names = {"concepts": ["maps"], "batches": [*CMG_FEATURES, "maps"]}.get(options.row, CMG_FEATURES)
    most = {"train": options.videos, "val": options.videos // 13 + 1, "test": options.videos}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        store = generate_store(Path(folder, "store"), options.captions, names, most)
        print(f"{options.row}; {machine(device)}; generating took {time.perf_counter() - started:.0f} s", flush=True)
        rows[options.row](store, device, options.epochs)


if __name__ == "__main__":
    main()
