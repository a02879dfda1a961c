"""What an error recommends exists in the command that was run, and works."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from commands import reelcache_in_process
from PIL import Image
from toy_store import add_joint_feature, animal_of, make_toy_store

import reelcache
from reelcache import ReelcacheError, run_recipe
from reelcache.cache_schema.records import Annotation
from reelcache.extract.trials import texture
from reelcache.train.captioner import train_from_store

RECIPE = """
store = "store"
out = "runs"
[extract]
sources = ["images"]
features = ["look=hf:org/clip,pool=joint", "said=text:org/clip"]
weights = { look = "clip", said = "clip" }
[annotate]
files = ["captions.csv"]
[train]
settings = { hidden = 8, epochs = 1, word_prior = true }
[evaluate]
meteor = false
"""


@pytest.fixture(scope="module")
def cooked(tmp_path_factory):
    """A fresh recipe with a feature of the captions, whose word prior needs a model from a folder."""
    pytest.importorskip("transformers")
    from tiny_encoders import save_tiny

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("recipe"))
        save_tiny("clip", folder / "clip")
        Path("images").mkdir()
        for number in range(8):
            Image.fromarray(texture(64, 64, number)).save(f"images/v{number}.png")
        Path("captions.csv").write_text("id,caption\n" + "".join(f"v{n},a {animal_of(f'v{n}')}\n" for n in range(8)))
        Path("recipe.toml").write_text(RECIPE)
        run_recipe("recipe.toml", device="cpu")
    return folder


def test_a_fresh_recipe_extracts_a_feature_of_the_captions(cooked):
    assert len(reelcache.open_store(cooked / "store")["said"]) == 8


def test_train_takes_the_weights_that_it_asks_for(cooked, tmp_path):
    reelcache.pack_stores([cooked / "store"], tmp_path / "packed.h5")
    reelcache.unpack_store(tmp_path / "packed.h5", store := tmp_path / "store")
    with reelcache.open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(("a zebra",), "train"))
    command = ["train", store, "--out", tmp_path / "run", "--epochs=1", "--set=hidden=8", "--set=word_prior=true"]
    with pytest.raises(ReelcacheError, match="--weights look=PATH"):
        reelcache_in_process(*command)
    reelcache_in_process(*command, "--weights", f"look={cooked / 'clip'}")


def test_a_run_on_the_captions_cannot_caption_and_asks_for_no_category(cooked, tmp_path):
    reelcache.train_captioner(cooked / "store", tmp_path, features=["said"], settings={"hidden": 8, "epochs": 1})
    with pytest.raises(ReelcacheError, match="Train a run without that feature") as refusal:
        reelcache.caption_files(tmp_path, cooked / "images" / "v0.png")
    assert "--" not in str(refusal.value)


@pytest.mark.parametrize(
    ("tables", "advice"),
    [
        ('[extract]\nsources = ["."]\nfeatures = ["eco"]', "eco=PATH in `weights` of [extract]"),
        ("[train]\nsettings = { min_count = 999 }", "min_count=1 in `settings` of [train]"),
        ('[train]\nsettings = { objective = "self-critical" }', "`init` of [train]"),
    ],
)
def test_a_recipes_errors_name_its_keys_and_no_options(toy_store, tmp_path, monkeypatch, tables, advice):
    monkeypatch.chdir(tmp_path)
    Path("recipe.toml").write_text(f'store = "{toy_store}"\nout = "runs"\n{tables}')
    Image.new("RGB", (8, 8)).save("picture.png")
    with pytest.raises(ReelcacheError, match=re.escape(advice)) as refusal:
        run_recipe("recipe.toml")
    assert " --" not in str(refusal.value)


@pytest.mark.parametrize("packed", [False, True])
def test_embedding_words_shows_progress_and_an_interruption_loses_none(tmp_path, packed):
    store = add_joint_feature(make_toy_store(tmp_path / "store", items=10))
    with reelcache.open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(("one two three four five",), "train"))
    if packed:
        reelcache.pack_stores([store], store := tmp_path / "packed.h5")
    asked, shown = [], []

    def embed(_store, _name, words):
        asked.append(list(words))
        yield np.eye(12)[: min(3, len(words))]
        if len(asked) == 1:
            raise KeyboardInterrupt

    def train():
        settings = {"hidden": 8, "epochs": 1, "word_prior": True}
        fixed = {
            "model": "lstm",
            "init": None,
            "sentences": None,
            "device": "cpu",
            "trust_code": False,
            "on_epoch": None,
        }
        reports = {"progress": lambda *step: shown.append(step), "text_sides": lambda *_: SimpleNamespace(words=embed)}
        train_from_store(store, tmp_path / "run", features=["joint"], settings=settings, **fixed, **reports)

    with pytest.raises(KeyboardInterrupt):
        train()
    train()
    train()
    assert asked == [["five", "four", "one", "three", "two"], ["three", "two"]]
    assert shown[:2] == [("embedding words", 0, 5), ("embedding words", 3, 5)]
