"""A command replaces only what it made itself, and never with less. Every output of every command is tried here."""

import shlex
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
import typer
from clips import write_clip
from commands import reelcache_in_process
from toy_store import make_toy_store

import reelcache
from reelcache import ReelcacheError
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.cli.main import app
from reelcache.outputs import OutputFile

HANDWRITTEN = b"<html>a day's work\n"
# The command, the option that writes, and a place where the user has a file that the command would write.
REPLACED_ON_REQUEST = [
    ("pack store --out o.h5", "--out", "o.h5"),
    ("export store --feature f --out o.h5", "--out", "o.h5"),
    ("export store --feature f --out o.h5 --captions", "--out", "o.captions.json"),
    *((f"caption run wav/v0.wav --out o.{suffix}", "--out", f"o.{suffix}") for suffix in ("srt", "vtt", "csv", "json")),
    *(
        ("evaluate run --no-meteor --out o", "--out", f"o/{part}-test.json")
        for part in ("predictions", "references", "scores", "origin")
    ),
    ("evaluate run --no-meteor --per-item o.csv", "--per-item", "o.csv"),
    ("score run/predictions-test.json store --no-meteor --per-item o.csv", "--per-item", "o.csv"),
    ("report store --out o.html", "--out", "o.html"),
    ("export store --feature f --out o.parquet", "--out", "o.parquet"),
    ("search store --like v0 --out o.html", "--out", "o.html"),
]
NEVER_REPLACED = [
    ("pack store --out o.zarr", "--out", "o.zarr/zarr.json"),
    ("pack store --out o/p.h5 --card", "--card", "o/README.md"),
    ("unpack packed.h5 --out o", "--out", "o/reelcache.json"),
    ("export store --feature f --out o", "--out", "o/v0.npy"),
    ("export frames --feature f --videos clip.mp4 --out o", "--out", "o/a.jpg"),
    *(
        ("train store --epochs 1 --out o", "--out", f"o/{name}")
        for name in ("run.json", "model.safetensors", "vocabulary.json", "metrics.jsonl")
    ),
    *(("ensemble run run --out o", "--out", f"o/{name}") for name in ("run.json", "vocabulary.json")),
    *(
        ("concepts toy --classes classes.txt --out o", "--out", f"o/{name}")
        for name in ("localizer.json", "classes.txt", "tagger/metrics.jsonl")
    ),
    ("run recipe.toml", "recipe", "o/lstm-seed0/metrics.jsonl"),
    ("demo --out o", "--out", "o/truth/notes.txt"),
    ("extract wav --feature f=own_sound:Peak --store o", "--store", "o/reelcache.json"),
    ("annotate o captions.csv", "store", "o/reelcache.json"),
    ("import o clip.npy --feature f", "store", "o/reelcache.json"),
]
# Whoever adds an option says here that it names no output, or adds a case above.
NO_OUTPUTS = """
a b beam category citation classes columns dataset description device encoding epochs every feature field files format
id_map ids images init inputs items layout licence model new old packed paths predictions preset reader references repo
run runs scheduler seed segment_seconds settings shard shift sources split stall_seconds store stores suffix text times
top from_feature like sentences videos weights workers zeros
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    (folder / "wav").mkdir()
    rows = ["id,caption,split"]
    for number, split in enumerate(["train"] * 12 + ["val"] * 2 + ["test"] * 2):
        with wave.open(f"{folder}/wav/v{number}.wav", "w") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.full(16_000, 100 + number, "i2").tobytes())
        rows.append(f"v{number},a {['low', 'high'][number % 2]} hum,{split}")
    (folder / "captions.csv").write_text("\n".join(rows))
    (folder / "classes.txt").write_text("cat\ndog\n")
    (folder / "recipe.toml").write_text('store = "store"\nout = "o"\n[variants.lstm]\nmodel = "lstm"\n')
    reelcache.extract_features(folder / "wav", folder / "store", "f=own_sound:Peak", workers=1)
    reelcache.annotate(folder / "store", folder / "captions.csv")
    reelcache.pack_stores([folder / "store"], folder / "packed.h5")
    reelcache.train_captioner(folder / "store", folder / "run", settings={"epochs": 1, "hidden": 8}, device="cpu")
    reelcache.evaluate_run(folder / "run", meteor=False, device="cpu")
    make_toy_store(folder / "toy")
    write_clip(folder / "clip.mp4", range(3))
    np.save(folder / "clip.npy", np.ones(2))
    with create_store(folder / "frames").writer() as writer:
        writer.declare("f", Provenance(kind="frames", type="vectors", settings={}, identity={}))
        writer.add("f", "clip", {"values": np.ones((1, 2)), "times": np.zeros(1)}, Source())
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))


def run(command):
    return reelcache_in_process(*shlex.split(command))


def test_every_option_that_writes_is_covered():
    covered = {(command.split()[0], option) for command, option, _ in REPLACED_ON_REQUEST + NEVER_REPLACED}
    options = {
        (name, option.opts[0])
        for name, command in typer.main.get_command(app).commands.items()
        for option in command.params
        if not getattr(option, "is_flag", False) and option.name not in NO_OUTPUTS.split()
    }
    assert options - covered == set()


@pytest.mark.parametrize(("command", "option", "place"), REPLACED_ON_REQUEST + NEVER_REPLACED)
def test_a_users_file_is_not_replaced_unasked(command, option, place):
    (file := Path(place)).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(HANDWRITTEN)
    with pytest.raises(ReelcacheError, match=file.parts[0]) as refusal:
        run(command)
    assert file.read_bytes() == HANDWRITTEN
    if (command, option, place) in NEVER_REPLACED:
        assert "--overwrite" not in str(refusal.value)
    else:
        assert "--overwrite" in str(refusal.value)
        run(f"{command} --overwrite")
        assert file.read_bytes() != HANDWRITTEN


@pytest.mark.parametrize(
    ("more", "less"),
    [
        ("pack store --out o.h5", "pack store --split test --out o.h5"),
        ("pack store --out o.zarr", "pack frames --out o.zarr"),
        ("pack store --out o.h5 --licence mit", "pack store --out o.h5"),
        ("pack store --out o/a.h5 --card", "pack store --out o/b.h5 --card"),
        ("caption run wav/v0.wav wav/v1.wav --out o.csv", "caption run wav/v0.wav --out o.csv"),
        ("report store run --out o.html", "report store --out o.html"),
        ("evaluate run --no-meteor --per-item o.csv", "evaluate run --no-meteor --split val --per-item o.csv"),
    ],
)
def test_its_own_output_is_replaced_but_not_with_less(more, less):
    run(more)
    run(more)
    with pytest.raises(ReelcacheError, match="--overwrite"):
        run(less)
    run(f"{less} --overwrite")


@pytest.mark.parametrize(
    "command",
    [
        "pack packed.h5 --split test --out packed.h5 --overwrite",
        "pack link.h5 --out ./packed.h5 --overwrite",
        "export packed.h5 --feature f --out packed.h5 --overwrite",
        "caption run wav/v0.wav --out run/run.json --overwrite",
        "score run/predictions-test.json captions.csv --per-item captions.csv --overwrite",
        "evaluate run --out store --overwrite",
        "train store --out store",
        "concepts toy --out toy",
        "ensemble run run --out run",
        "unpack store --out store",
    ],
)
def test_no_command_writes_over_its_input(command):
    Path("link.h5").symlink_to("packed.h5")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(ReelcacheError, match="is an input"):
        run(command)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_the_results_of_another_run_are_not_replaced():
    run("train store --epochs 1 --set hidden=8 --seed 1 --out other")
    for _ in range(2):
        run("evaluate run --no-meteor --out o")
    with pytest.raises(ReelcacheError, match="results of other weights"):
        run("evaluate other --no-meteor --out o")


def test_an_edited_output_is_the_users():
    OutputFile("o.srt", command="caption").write(b"a cat", holds=["a"])
    Path("o.srt").write_bytes(b"a cat, corrected")
    with pytest.raises(ReelcacheError, match="has been edited"):
        OutputFile("o.srt", command="caption")


def test_a_pack_with_a_users_file_in_it_is_not_deleted():
    run("pack store --out o.zarr")
    Path("o.zarr/notes.txt").write_bytes(HANDWRITTEN)
    with pytest.raises(ReelcacheError, match="holds other files"):
        run("pack store --out o.zarr --overwrite")


@pytest.mark.parametrize(
    "out", ["x.h5 --layout parquet", "x.npz", "x.parquet --layout npy", "x.h5 --layout npy", "x.unheard"]
)
def test_export_writes_no_other_format_than_its_name_promises(out):
    with pytest.raises(ReelcacheError, match="Cannot export as"):
        run(f"export store --feature f --out {out}")
    assert not list(Path().glob("x.*"))
