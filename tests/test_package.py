"""What the package promises to programs that use it."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from commands import ENVIRONMENT
from releases import RELEASED_COMMIT, RELEASED_VERSION, from_history
from toy_store import SMALL

import reelcache
from reelcache.cli.main import app

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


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


def released_surface():
    return from_history("show", f"{RELEASED_COMMIT}:tests/fixtures/public-surface.txt").decode().splitlines()


def unannounced(released, present, changelog):
    """The changes that no entry of the changelog names: by the call or command, with the parameter or flag."""
    before, now = ({name: rest for name, *rest in map(str.split, lines)} for lines in (released, present))
    changes = [(name,) for name in before.keys() ^ now.keys()]
    for name in before.keys() & now.keys():
        changes += [(name, parameter) for parameter in set(before[name]) ^ set(now[name])]
        old, new = ([one for one in side[name] if one[0] not in "*-"] for side in (before, now))
        changes += [(name, one) for place, one in enumerate(old) if one in new and new.index(one) != place]
    entries = [
        set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", entry))))
        for entry in re.split(r"\n(?=- |\| |#)", changelog)
    ]
    words = {change: {word.removeprefix("reelcache-").lstrip("*") for word in change} for change in changes}
    return sorted(change for change in changes if not any(words[change] <= entry for entry in entries))


def test_the_changelog_names_every_change_of_the_public_surface_since_the_release():
    unreleased = (ROOT / "CHANGELOG.md").read_text().partition(f"\n## {RELEASED_VERSION}")[0]
    assert unannounced(released_surface(), surface(), unreleased) == []


def test_a_removed_added_or_moved_part_of_the_surface_is_noticed():
    released, present = ["gone", "call a b *c", "reelcache-run x --old"], ["call b a *c", "reelcache-run x --new"]
    assert unannounced(released, present, "- `run --new` is new.\n- `--old` and `call` are not named together.") == [
        ("call", "a"),
        ("call", "b"),
        ("gone",),
        ("reelcache-run", "--old"),
    ]


@pytest.mark.parametrize("name", reelcache.__all__)
def test_a_public_name_is_documented(name):
    assert not (getattr(reelcache, name).__doc__ or f"{name}(").startswith(f"{name}(")  # As a dataclass makes up.
    assert f"`{name}" in (ROOT / "docs" / "python.md").read_text()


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


def test_a_packed_store_trains_and_scores_with_no_media_library(toy_store, tmp_path):
    packs = [tmp_path / f"packed{suffix}" for suffix in (".h5", ".zarr")]
    for packed in packs:
        reelcache.pack_stores([toy_store], packed)
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["av", "timm", "librosa", "dask", "distributed"]))
import reelcache
for packed in sys.argv[1:]:
    run = packed + "-run"
    reelcache.train_captioner(packed, run, features=["look"], settings={SMALL | {"epochs": 8}}, device="cpu")
    print(reelcache.evaluate_run(run, meteor=False, device="cpu").scores.corpus["Bleu_1"])
"""
    assert [float(score) > 0.8 for score in python(code, *packs).split()] == [True, True]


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
