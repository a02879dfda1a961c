"""What the package promises to programs that use it."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from commands import ENVIRONMENT
from toy_store import SMALL

import reelcache
from reelcache.cli.main import app

FIXTURES = Path(__file__).parent / "fixtures"


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def surface():
    """A line for each public name with its parameters, and for each command with its arguments and flags."""
    lines = []
    for name in reelcache.__all__:
        value = getattr(reelcache, name)
        plain = name in ("ReelcacheError", "Captioner", "Extractor")
        parameters = [] if plain else inspect.signature(value).parameters.values()
        lines.append(" ".join([name, *("*" * (one.kind == one.KEYWORD_ONLY) + one.name for one in parameters)]))
    for name, command in typer.main.get_command(app).commands.items():
        lines.append(" ".join([f"reelcache-{name}", *(one.opts[0] for one in command.params)]))
    return lines


def test_the_public_surface_is_the_pinned_one():
    """A release may add to this list, and never takes from it."""
    assert sorted(surface()) == sorted((FIXTURES / "public-surface.txt").read_text().splitlines())


@pytest.mark.parametrize("name", reelcache.__all__)
def test_a_public_name_is_documented(name):
    assert not (getattr(reelcache, name).__doc__ or f"{name}(").startswith(f"{name}(")  # As a dataclass makes up.
    assert f"`{name}" in (Path(__file__).parents[1] / "docs" / "python.md").read_text()


def test_help_and_info_load_no_heavy_library(toy_store):
    code = """
import sys
from reelcache.cli.main import app
heavy = {"torch", "av", "timm", "dask", "zarr", "pydantic", "numpy"}
app(["--help"], standalone_mode=False)
assert not heavy & sys.modules.keys()
app(["info", sys.argv[1]], standalone_mode=False)
assert heavy & sys.modules.keys() <= {"numpy", "pydantic"}  # Some versions of typer load the second.
"""
    assert "look" in python(code, toy_store)


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_packed_store_trains_and_scores_with_no_media_library(toy_store, tmp_path, suffix):
    reelcache.pack_stores([toy_store], packed := tmp_path / f"packed{suffix}")
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["av", "timm", "librosa", "dask", "distributed"]))
import reelcache
reelcache.train_captioner(sys.argv[1], sys.argv[2], features=["look"], settings={SMALL | {"epochs": 8}}, device="cpu")
print(reelcache.evaluate_run(sys.argv[2], meteor=False, device="cpu").scores.corpus["Bleu_1"])
"""
    assert float(python(code, packed, tmp_path / "run")) > 0.8


def test_a_run_of_format_1_gives_the_captions_that_it_gave_when_it_was_written(tmp_path):
    run = FIXTURES / "run-v1"
    found = reelcache.evaluate_run(run, meteor=False, out=tmp_path, device="cpu")
    expected = json.loads((run / "predictions-test.json").read_text())
    assert found.captions == {entry["image_id"]: entry["caption"] for entry in expected}
    assert len(set(found.captions.values())) == 4
    assert expected[0]["caption"] in reelcache.write_report([run], tmp_path / "report.html").read_text()


def test_no_modules_import_each_other_in_a_circle():
    grimp, networkx = pytest.importorskip("grimp"), pytest.importorskip("networkx")
    graph = grimp.build_graph("reelcache", cache_dir=None)
    edges = [(module, target) for module in graph.modules for target in graph.find_modules_directly_imported_by(module)]
    assert list(networkx.simple_cycles(networkx.DiGraph(edges))) == []
