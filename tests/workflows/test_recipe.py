import json
import logging
import os
import re
import statistics
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from commands import reelcache_in_process
from toy_store import ANIMALS, make_toy_store

from reelcache import Captioner, ReelcacheError, TrainSettings, annotate, open_store, run_recipe
from reelcache.workflows.recipe_file import read_recipe
from reelcache.workflows.recipe_inputs import data_paths, source_of
from reelcache.workflows.shapes import render_clips

RECIPES = Path(__file__).parents[2] / "recipes"
RECIPE = """
store = "store"
out = "runs"
seeds = [0, 1]

[train]
model = "cmg"
features = ["look"]
settings = { hidden = 16, epochs = 2, learning_rate = 0.01, max_words = 8 }

[variants.BL]
settings = { concepts = "off", frame_graph = false, video_graph = false }

[variants."All, tuned"]

[variants.RL]
init = "BL"
settings = { objective = "self-critical", epochs = 1 }

[evaluate]
beams = [1, 2]
meteor = false
"""


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


def test_variants_and_seeds_give_a_table_and_only_what_changed_is_redone(recipe, caplog):
    make_toy_store("store")
    rows = run_recipe(recipe, device="cpu").rows
    assert [(row.variant, row.beam) for row in rows] == [(v, b) for v in ("BL", "All, tuned", "RL") for b in (1, 2)]
    saved = [json.loads(Path(f"runs/bl-seed{seed}/scores-test.json").read_text())["CIDEr"] for seed in (0, 1)]
    assert rows[0].scores["CIDEr"] == saved
    tuned = json.loads(Path("runs/rl-seed1/run.json").read_text())["settings"]
    assert (tuned["seed"], tuned["concepts"], tuned["learning_rate"]) == (1, "off", 5e-5)

    predictions = Path("runs/bl-seed0/predictions-test.json")
    written = predictions.stat().st_mtime_ns
    with caplog.at_level(logging.INFO):
        done = reelcache_in_process("run", recipe, "--device", "cpu")
    assert "is finished after epoch" in caplog.text and "epoch 1:" not in caplog.text
    assert predictions.stat().st_mtime_ns == written
    cider = f"{100 * statistics.mean(saved):.1f} ± {100 * statistics.stdev(saved):.1f}"
    assert re.search(rf"^BL +beam 1 .* {cider} +8 of 8$", done.stdout, re.MULTILINE)

    Path("fixed.csv").write_text("id,caption,split\nv4,nothing of the kind,test\n")
    annotate("store", ["fixed.csv"], overwrite=True)
    assert run_recipe(recipe, device="cpu").rows[0].scores["CIDEr"] != saved


ONE_RUN = """
store = "store"
out = "runs"
[train]
model = "cmg"
features = ["look"]
settings = { graph_dropout = 0.5, hidden = 8, epochs = 2, patience = 4, concepts = "off", frame_graph = false }
[evaluate]
meteor = false
"""


def test_a_changed_recipe_never_reports_the_old_runs_score(recipe):
    def run(old="", new=""):
        recipe.write_text(ONE_RUN.replace(old, new))
        return run_recipe(recipe, device="cpu")

    make_toy_store("store", items=10)
    (folder,) = run().runs
    for old, new, message in [
        ("graph_dropout = 0.5, ", "", "graph_dropout was 0.5, now 0.0"),
        ("epochs = 2", "epochs = 1", "epochs was 2, now 1"),
        ("patience = 4", "patience = 1", "patience was 4, now 1"),
        ("hidden", "bfloat16 = true, hidden", "bfloat16 was False, now True"),
    ]:
        with pytest.raises(ReelcacheError, match=f"holds another run: {message}"):
            run(old, new)
    metrics = (folder / "metrics.jsonl").read_text()
    (row,) = run("hidden", "candidates = 4, hidden").rows
    assert row.search == "consensus of 4" and (folder / "metrics.jsonl").read_text() == metrics
    assert row.scores["CIDEr"] == [json.loads((folder / "scores-test@beam5-candidates4.json").read_text())["CIDEr"]]
    run("epochs = 2", "epochs = 3")
    assert len((folder / "metrics.jsonl").read_text().splitlines()) == 3


def test_a_feature_that_leaves_a_recipe_does_not_stay_in_its_scores(recipe):
    render_clips(recipe.parent, 10)
    text = """store = "store"\nout = "runs"
    [extract]\nsources = ["videos"]\nfeatures = ["mfcc", "again=mfcc"]
    [annotate]\nfiles = ["captions.csv"]
    [train]\nsettings = { hidden = 8, epochs = 1 }
    [evaluate]\nsplit = "all"\nmeteor = false"""
    recipe.write_text(text)
    run_recipe(recipe, device="cpu")
    recipe.write_text(text.replace(', "again=mfcc"', ""))
    with pytest.raises(ReelcacheError, match="it reads again, which the recipe no longer extracts"):
        run_recipe(recipe, device="cpu")


def test_a_recipe_reads_the_same_as_windows_saves_it(recipe):
    clean = read_recipe(recipe)
    recipe.write_bytes(("\ufeff" + RECIPE.replace("\n", "  \r\n")).encode())
    assert read_recipe(recipe) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "seds =", "Did you mean 'seeds'"),
        ("frame_graph", "frame_grahp", "Did you mean 'frame_graph'"),
        ("beams", "beam", "Did you mean 'beams'"),
        ('init = "BL"', 'init = "Bl"', "Did you mean 'BL'"),
        ("variants.RL", "variants.bl", "share a folder"),
        ("hidden = 16", "hidden = []", "empty list"),
        ("hidden = 16", "hidden = [16, 16]", "share a folder"),
        ("hidden = 16", "hidden = [16, -1]", "hidden=-1"),
        ("hidden = 16", "seed = [1, 2]", "seeds at the top"),
        pytest.param("16, epochs = 2", f"{[*range(8, 999)]}, epochs = {[*range(1, 999)]}", "1,000 variants", id="vast"),
        ("[0, 1]", "[1, 1]", "different numbers"),
        ("[1, 2]", "[0]", "from 1 to 100"),
        ('out = "runs"', "", "needs out"),
        ('"runs"', "runs", "line 3"),
        ("[evaluate]", '[extract]\nfeatures = ["irv"]\n[evaluate]', "Did you mean 'irv2'"),
        ("[evaluate]", '[annotate]\nfiles = ["gone.csv"]\n[evaluate]', "does not find.*\n  gone.csv"),
        pytest.param("[0, 1]", "[" * 9000 + "]" * 9000, "nested", id="nested"),
    ],
)
def test_a_mistake_anywhere_is_named_before_any_work(recipe, old, new, message):
    recipe.write_text(RECIPE.replace(old, new))
    with pytest.raises(ReelcacheError, match=rf"recipe\.toml.*{message}"):
        run_recipe(recipe)
    assert list(recipe.parent.iterdir()) == [recipe]


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_recipe_is_valid_and_has_its_own_folder(path):
    assert read_recipe(path).out == f"runs/{path.stem}"


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_recipe_says_where_all_its_data_comes_from(path):
    steps = read_recipe(path)
    assert [one for one in data_paths(steps) if not source_of(one, steps)] == []


def test_all_that_is_missing_is_named_at_once_with_its_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/msvd/videos").mkdir(parents=True)
    Path("data/msvd/sents_val_lc_nopunc.txt").touch()
    with pytest.raises(ReelcacheError) as refusal:
        run_recipe(RECIPES / "cmg-msvd.toml")
    lines = list(map(str.strip, str(refusal.value).splitlines()))[1:]
    assert [os.path.basename(line) for line in lines[::2]] == [
        "videos",
        "sents_train_lc_nopunc.txt",
        "sents_test_lc_nopunc.txt",
        "youtube_mapping.txt",
        "ECO_Full_rgb_model_Kinetics.pth.tar",
        "checkpoint0149.pth",
    ]
    assert all("https://" in line for line in lines[1::2]) and os.listdir() == ["data"]


@pytest.mark.full_size
@pytest.mark.parametrize("name", ["msrvtt", "msvd"])
def test_the_papers_recipes_run_through_at_their_real_sizes(name, real_data, tmp_path, monkeypatch):
    """On three real clips cut to two seconds and given a tone, with random weights and one epoch of each stage."""
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    clips = sorted((real_data / name / "videos").iterdir())[:3]
    for clip, split in zip(clips, ("train", "val", "test"), strict=True):
        tone = ["-f", "lavfi", "-i", "sine", "-map", "0:v", "-map", "1:a"]
        subprocess.run(["ffmpeg", "-v", "error", "-i", clip, *tone, "-t", "2", f"videos/{clip.stem}.mp4"], check=True)
        Path(f"{split}.txt").write_text(clip.stem)
    Path("classes.txt").write_text("\n".join(["man", "woman", "person", *ANIMALS, *(f"x{n}" for n in range(53))]))
    if name == "msrvtt":
        for archive in (real_data / name).glob("*.zip"):
            zipfile.ZipFile(archive).extractall("data/msrvtt")
    text = (RECIPES / f"cmg-{name}.toml").read_text()
    members = {"msrvtt": "irv2 c3d resnet101 reltr category", "msvd": "resnext eco resnet101 reltr"}[name].split()
    weights = [f'{member} = "random"' for member in members]
    for pattern, replacement in {
        r"sources = .*": 'sources = ["videos"]',
        r"\nweights = .*": f"\nweights = {{ {', '.join(weights)} }}",
        r"data/msvd": str(real_data / "msvd"),
        r"\[annotate\]": '[annotate]\nsplits = { train = "train.txt", val = "val.txt", test = "test.txt" }',
        r"\[concepts\]": '[concepts]\nclasses = "classes.txt"',
        r"grid = 14": "grid = 14, attention_epochs = 1, localizer_epochs = 1",
        r"epochs = 50": "epochs = 1",
    }.items():
        text = re.sub(pattern, replacement, text)
    Path("recipe.toml").write_text(text + "\n[evaluate]\nmeteor = false\n")
    result = run_recipe("recipe.toml")
    assert not any(summary.failures for summary in result.extractions)
    assert [(row.items, len(row.scores["Bleu_4"])) for row in result.rows] == [(1, 1)] * (2 if name == "msrvtt" else 1)
    assert open_store(f"stores/{name}")["concepts"][clips[2].stem]["masks"].shape == (10, 60, 8, 8)
    inputs = json.loads((result.runs[0] / "run.json").read_text())["inputs"]
    widths = {"irv2": 1536, "c3d": 4096, "mfcc": 78, "category": 300} if name == "msrvtt" else {}
    widths = widths or {"resnext": 2048, "eco": 1536}
    assert {entry["name"]: entry["width"] for entry in inputs} == widths | {"concepts": 2048, "reltr": 0}


def variants(recipe, text):
    recipe.write_text(f'store = "store"\nout = "runs"\n{text}')
    return read_recipe(recipe).variants


def test_lists_make_a_grid_whose_runs_have_those_values_and_outlast_its_growth(recipe):
    make_toy_store("store")
    text = '[train]\nfeatures = [["look"], ["look", "sound"]]\nsettings = { hidden = [8], epochs = 1, beam = 1 }\n'
    text += "[evaluate]\nmeteor = false"
    variants(recipe, text)
    first = [run / "metrics.jsonl" for run in run_recipe(recipe, device="cpu").runs]
    written = [path.read_text() for path in first]
    variants(recipe, text.replace("[8]", "[16, 8]"))
    result = run_recipe(recipe, device="cpu")
    saved = [json.loads((run / "run.json").read_text()) for run in result.runs]
    assert [
        (row.variant, len(run["inputs"]), run["settings"]["hidden"])
        for row, run in zip(result.rows, saved, strict=True)
    ] == [
        ("lstm features=look hidden=16", 1, 16),
        ("lstm features=look hidden=8", 1, 8),
        ("lstm features=look+sound hidden=16", 2, 16),
        ("lstm features=look+sound hidden=8", 2, 8),
    ]
    assert [(run / "metrics.jsonl").read_text() for run in result.runs[1::2]] == written


def test_a_variant_inherits_or_replaces_a_list_and_starts_from_each_run_of_a_grid(recipe):
    found = variants(
        recipe,
        """
        [train]
        settings = { attention = [false, true] }
        [variants.one]
        model = ["lstm", "cmg"]
        settings = { attention = false }
        [variants.two]
        [variants.tuned]
        init = "one"
        [variants.single]
        init = "two attention=true"
        """,
    )
    assert {name: (one.model, one.init, one.settings) for name, one in found.items()} == {
        "one model=lstm": ("lstm", None, {"attention": False}),
        "one model=cmg": ("cmg", None, {"attention": False}),
        "two attention=false": ("lstm", None, {"attention": False}),
        "two attention=true": ("lstm", None, {"attention": True}),
        "tuned model=lstm": ("lstm", "one model=lstm", {}),
        "tuned model=cmg": ("cmg", "one model=cmg", {}),
        "single": ("lstm", "two attention=true", {}),
    }


class Layered(Captioner):
    @dataclass(frozen=True, kw_only=True)
    class Settings(TrainSettings):
        widths: tuple[int, ...] = (8,)


def test_a_list_that_is_a_valid_value_is_no_grid(recipe):
    def widths(written):
        text = f'[train]\nmodel = "{__name__}:Layered"\nsettings = {{ widths = {written} }}'
        return [one.settings["widths"] for one in variants(recipe, text).values()]

    assert widths([4, 2]) == [[4, 2]] and widths([[4, 2], [3]]) == [[4, 2], [3]]
