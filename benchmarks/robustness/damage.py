"""Flips a bit of, cuts or deletes one file of a store or a run, and checks what each command then gives.

python -m benchmarks.robustness.damage --trials 2000 [--bucket s3://BUCKET/PREFIX]

A command must give the undamaged result, or an error that names the file. Anything else is counted as silent.
"""

import argparse
import faulthandler
import json
import logging
import re
import shutil
import sys
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import torch

import reelcache
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store

HARMS = ("flip", "cut", "delete")
STORES = ("hdf5", "zarr", "p.h5", "p.zarr")
TRAINING = {"features": ["look"], "device": "cpu"}
SETTINGS = {"hidden": 8, "epochs": 1, "beam": 1, "max_words": 4, "batch_videos": 8, "learning_rate": 0.05}
Commands = dict[str, Callable[[str], object]]


def fill(path: str, format: str) -> None:
    """A store with a past, so that any lost file would uncover something older."""
    random = np.random.default_rng(0)

    def add(name: str, numbers: range, shape: tuple[int, ...] = (6,)) -> None:
        with create_store(path, format=format).writer() as writer:
            kind = {"look": "vectors", "maps": "maps"}.get(name, "other")
            writer.declare(
                name, Provenance(kind="made", type=kind, settings={"fps": 5}, identity={}, notes={"by": "a"})
            )
            for n in numbers:
                arrays = {"values": random.random((1 + n % 2, *shape), np.float32), "words": np.array([f"word {n}"])}
                writer.add(name, f"v{n}", arrays, Source(n, n, f"hash{n}", f"v{n}.mp4"))

    def annotate(numbers: range, splits: list[str]) -> None:
        with create_store(path).writer() as writer:
            for n in numbers:
                captions = (f"a {('cat', 'dog')[n % 2]} runs", "a " * (1 + n))
                writer.annotate(f"v{n}", Annotation(captions, splits[n % len(splits)], spans=((0.0, n + 1.0), None)))

    add("look", range(13))
    add("dropped", range(2))
    annotate(range(13), ["train"])
    reelcache.compact_store(path)
    add("maps", range(12), (2, 3, 3))
    add("look", range(3))
    reelcache.remove_feature(path, "dropped")
    reelcache.remove_items(path, ["v12"])
    annotate(range(12), ["train", "val", "test"])


def content(location: str) -> object:
    store = reelcache.open_store(location)
    features = {}
    for name in store:
        store[name].require_undamaged()
        items = {
            id: {key: rows.tolist() for key, rows in item.items()} for id, item in store[name].read_many(store[name])
        }
        features[name] = store[name].provenance, dict(store[name].records), items
    return features, store.annotations()


def info(location: str) -> object:
    found = reelcache.describe_store(location)
    return found["features"], found["annotations"]


def verify(location: str, record: bool = False) -> object:
    found = reelcache.verify_store(location, record=record)
    if not found.ok:
        raise reelcache.ReelcacheError(" ".join([*(damage.reason for damage in found.damaged), *found.problems]))
    return found.checked


def pack(location: str) -> object:
    shutil.copy("p.h5.good", "out.h5")
    try:
        reelcache.pack_stores([location], "out.h5", overwrite=True)
    except reelcache.ReelcacheError:
        assert Path("out.h5").read_bytes() == Path("p.h5.good").read_bytes(), "a good pack was replaced"
        raise
    return content("out.h5")


def unpack(location: str) -> object:
    reelcache.unpack_store(location, "out-live", format="hdf5")
    return content("out-live")


def export(location: str) -> object:
    reelcache.export_features(location, "look", "out-npy")
    return {file.name: file.read_bytes() for file in Path("out-npy").iterdir()}


def train(location: str, out: str = "out-run", epochs: int = 1, **options: object) -> object:
    best = reelcache.train_captioner(location, out, settings=SETTINGS | {"epochs": epochs}, **TRAINING, **options).best
    return {key: value for key, value in best.items() if "seconds" not in key}


def evaluate(run: str, store: str | None = None) -> object:
    found = reelcache.evaluate_run(run, store=store, out="out-scores", meteor=False, device="cpu")
    return found.captions, found.scores.to_json()


def compact(location: str) -> object:
    if location in STORES[:2] or "://" in location:
        reelcache.compact_store(location)
    return content(location)


def report(run: str) -> object:
    page = reelcache.write_report([run], "out.html", overwrite=True).read_text()
    if stale := re.search(r"out of date: (\S+ is missing)", page):
        raise reelcache.ReelcacheError(stale[1])
    return page


STORE_COMMANDS: Commands = {
    "read": content,
    "info": info,
    "verify": verify,
    "pack": pack,
    "unpack": unpack,
    "export": export,
    "train": train,
    "evaluate": lambda store: evaluate("run", store),
    "verify and mark": lambda store: verify(store, record=True),
    "export after that": lambda store: shutil.rmtree("out-npy", ignore_errors=True) or export(store),
    "compact": compact,
}
RUN_COMMANDS: Commands = {
    "evaluate": evaluate,
    "report": report,
    "score": lambda run: reelcache.score_captions(run, "hdf5", meteor=False).to_json(),
    "compare": lambda run: reelcache.compare_captions(run, run, meteor=False).to_json(),
    "train --init": lambda run: train("hdf5", init=run),
    "resume": lambda run: train("hdf5", run, epochs=2),
}


def outcomes(subject: str, bucket: str | None = None) -> Iterator[tuple[str, object]]:
    """With a ``bucket``, the commands get a copy of the subject there."""
    location = f"{bucket}/{uuid.uuid4().hex}" if bucket else subject
    if bucket:
        fsspec.filesystem(bucket.partition(":")[0]).put(f"{subject}/", location, recursive=True)
    for name, command in (RUN_COMMANDS if subject == "run" else STORE_COMMANDS).items():
        try:
            yield name, command(location)
        except Exception as error:
            yield name, error


def restore(*subjects: str) -> None:
    for path in [*Path().glob("out*"), *map(Path, subjects)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for subject in subjects:
        (shutil.copytree if Path(f"{subject}.good").is_dir() else shutil.copy)(f"{subject}.good", subject)


def kinds_of_file(subject: str) -> dict[str, list[Path]]:
    """Files whose names differ only in their numbers, or in the feature and array that they belong to, are one kind."""
    kinds = defaultdict(list)
    for file in sorted(
        file
        for file in [Path(subject), *Path(subject).rglob("*")]
        if file.is_file() and not file.name.endswith(".lock")
    ):
        name = re.sub(r"\d{10}-\w+|\w+\.\d+(?=\.json)|^\d{10}|(?<=^c)[.\d]+", "*", file.name)
        kinds[f"{subject}: {'*/' * (len(file.parts) - 2)}{name}"].append(file)
    return kinds


def harm(file: Path, how: str, random: np.random.Generator) -> None:
    data = bytearray(file.read_bytes() or b"\0")  # An empty marker file can still gain a byte.
    at = int(random.integers(len(data)))
    data[at] ^= (how == "flip") << int(random.integers(8))
    file.unlink() if how == "delete" else file.write_bytes(data[:at] if how == "cut" else data)


def names_the_cause(error: object, file: Path) -> bool:
    """A file within a Zarr container is named by its container, and a segment's index file by its segment."""
    name = next((part for part in file.parts if part.endswith((".zarr", ".index"))), file.name)
    return isinstance(error, reelcache.ReelcacheError) and name.removesuffix(".index") in str(error)


def run_trials(trials: int | None, seed: int, bucket: str | None) -> Counter[str]:
    """Each kind of file gets each harm once. Further ``trials`` are shared evenly among the subjects, and most flip.

    In a ``bucket`` the one subject is the live HDF5 store.
    """
    for format, packed in zip(STORES[:2], STORES[2:], strict=True):
        fill(format, format)
        reelcache.pack_stores([format], packed)
    train("hdf5", "run")
    reelcache.evaluate_run("run", meteor=False, device="cpu")
    subjects, expected, cases = ("hdf5",) if bucket else (*STORES, "run"), {}, []
    for subject in (*STORES, "run"):
        (shutil.copytree if Path(subject).is_dir() else shutil.copy)(subject, f"{subject}.good")
    for subject in subjects:
        cases += [(subject, files, how) for files in kinds_of_file(subject).values() for how in HARMS]
        expected[subject] = dict(outcomes(subject))
        assert not any(isinstance(result, Exception) for result in expected[subject].values()), expected[subject]
        restore(subject)
    random, counts = np.random.default_rng(seed), Counter(kinds=len(cases) // len(HARMS))
    random.shuffle(cases)  # For a run of fewer trials.
    for trial in range(trials or len(cases)):
        if trial < len(cases):
            subject, files, how = cases[trial]
        else:
            subject, how = subjects[trial % len(subjects)], random.choice(HARMS, p=[0.8, 0.15, 0.05])
            kinds = list(kinds_of_file(subject).values())
            files = kinds[random.integers(len(kinds))]
        harm(file := files[random.integers(len(files))], how, random)
        faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
        for name, found in outcomes(subject, bucket):
            verdict = (
                "undamaged" if found == expected[subject][name] else "named" if names_the_cause(found, file) else ""
            )
            counts[verdict or "silent"] += 1
            if not verdict:
                print(f"trial {trial}: {how} {file}, then {name}: {found!r:.300}", flush=True)
        faulthandler.cancel_dump_traceback_later()
        counts["trials"] += 1
        restore(subject)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--bucket", help="where to put each damaged store, which is left there")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    # No trial cuts the power, so none needs to wait for the disk.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch("os.fsync", lambda descriptor: None):
        counts = run_trials(options.trials, options.seed, options.bucket)
    print(json.dumps({"silent": 0} | counts))
    sys.exit(bool(counts["silent"]))
