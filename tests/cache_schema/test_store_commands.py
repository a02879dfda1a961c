import json
import shlex
import subprocess
from dataclasses import replace

from commands import COMMAND, ENVIRONMENT
from store_samples import assert_filled, fill, flip, item, recipe, segments
from typer.testing import CliRunner

from reelcache.cache_schema.maintenance.describe import describe_store
from reelcache.cache_schema.store import create_store, open_store
from reelcache.cli.main import app


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def test_text_that_the_terminal_cannot_show_is_spelt_out(tmp_path):
    fill(store := tmp_path / "café", "hdf5")
    done = subprocess.run(
        [*COMMAND, "info", store], capture_output=True, env=ENVIRONMENT | {"PYTHONIOENCODING": "ascii"}
    )
    assert rb"caf\xe9: live" in done.stdout


def test_info_counts_and_explains(tmp_path):
    fill(tmp_path, "hdf5")
    found = json.loads(run("info", tmp_path, "--json"))
    r18 = found["features"]["r18"]
    assert r18["counts"] == {"ok": 4, "absent": 1, "partial": 1, "failed": 1}
    assert (r18["failures"], r18["absent"], r18["partial"]) == (
        {"broken": "no video stream"},
        {"no audio": 1},
        ["video2"],
    )
    assert r18["fields"]["values"] == {"dtype": "float32", "row_shape": [6], "rows": [1, 3]}
    assert r18["bytes"] == 7 * (6 * 4 + 8)
    assert found["annotations"] == {
        "items": 3,
        "captions": 3,
        "splits": {"train": 2, "test": 1},
        "categories": {"pets": 1},
    }
    text = run("info", tmp_path)
    assert "broken: no video stream" in text and "float32 (1 to 3, 6)" in text and "RANDOM" not in text


def test_info_gives_the_extending_command_and_flags_random_weights(tmp_path):
    path = tmp_path / "my store's"
    maps = replace(recipe(), identity={"weights": "random", "reader": "decord"}, notes={"spec": "m=k,weights=random"})
    notes = {"spec": "c=concepts", "weights_file": "my $run"}
    with create_store(path).writer() as writer:
        writer.declare("m", maps)
        writer.declare("c", replace(recipe(), identity={"inputs": {"m": maps.fingerprint}}, notes=notes))
    assert shlex.split(describe_store(path)["features"]["c"]["extend"]) == [
        *("reelcache", "extract", "VIDEOS", "--store", str(path), "--feature", "m=k,weights=random"),
        *("--feature", "c=concepts", "--weights", "c=my $run", "--reader", "decord"),
    ]
    assert run("info", path).splitlines()[1].startswith("RANDOM WEIGHTS in c, m")


def test_the_commands_work_together(tmp_path):
    store = tmp_path / "s"
    fill(store, "hdf5")
    run("export", store, "--feature", "r18", "--out", tmp_path / "npy")
    assert "4 items" in run("import", store, tmp_path / "npy", "--feature", "copy")
    assert "imported" in run("info", store)
    run("remove", store, "--feature", "copy")
    run("compact", store)
    run("pack", store, "--out", tmp_path / "p.zarr")
    assert_filled(open_store(tmp_path / "p.zarr"))
    assert "all intact" in run("verify", tmp_path / "p.zarr")
    flip(segments(store)[0], item("r18", 1)["values"])
    assert "r18 video1: damaged in store" in run("verify", store, status=1)
