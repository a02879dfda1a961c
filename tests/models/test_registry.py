"""Captioners from elsewhere, with their own settings, inputs, tokens and state."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from toy_store import SMALL, animal_of

from reelcache import Captioner, ReelcacheError, TrainSettings, evaluate_run, train_captioner
from reelcache.cache_schema.examples import whole_items
from reelcache.errors import UsageError
from reelcache.models import captioners
from reelcache.models.vocabulary import Specials, Vocabulary
from reelcache.train.data.corpus import Corpus
from reelcache.train.objectives.reward import DecodingReward


class Letters(Vocabulary):
    """One token, and not the first, both starts and ends a caption."""

    specials, tokens_are_words = Specials(end=5, start=5, never=()), False

    @classmethod
    def count(cls, captions, min_count):
        return cls(list("abcde|fghijklmnopqrstuvwxyz "))

    def max_tokens(self, max_words):
        return 5 * max_words

    def encode(self, captions, max_words):
        texts = [" ".join(caption) for caption in captions]
        return np.array(
            [[self.words.index(one) for one in text.ljust(max(map(len, texts)) + 1, "|")] for text in texts]
        )

    def decode(self, ids):
        return "".join(self.words[index] for index in ids).partition("|")[0].split()


class Speller(Captioner):
    Vocabulary = Letters

    @dataclass(frozen=True, kw_only=True)
    class Settings(TrainSettings):
        cells: int = 48

    @classmethod
    def inputs_wanted(cls, settings):
        return {"context": "one"}

    def __init__(self, inputs, settings, words):
        super().__init__()
        self.embed, self.cell = nn.Embedding(words, 12), nn.GRUCell(24, settings.cells)
        self.out = nn.Linear(settings.cells, words)

    def encode(self, videos):
        return {"video": videos["look"]["vector"]}

    def step(self, context, state, words):
        hidden = self.cell(torch.cat([self.embed(words), context["video"]], 1), state and state["layers"][0][1])
        return self.out(hidden), {"layers": [(None, hidden)], "steps": 1}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "site" / "plug-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reelcache.captioners]\nspeller = plug:Speller\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setitem(sys.modules, "plug", sys.modules[__name__])


def test_an_installed_captioner_of_letters_gets_every_objective_and_search(installed, toy_store, tmp_path):
    def train(out, init=None, features=("look",), **settings):
        options = {"model": "speller", "features": features, "init": init, "settings": SMALL | settings}
        return train_captioner(toy_store, tmp_path / out, device="cpu", **options)

    with pytest.raises(ReelcacheError, match="look, sound could each be the vector that speller reads"):
        train("both", features=())
    start = train("xe", objective="weighted-xe", epochs=30, patience=30, batch_videos=6, cells=64).run
    tuned = train("rl", start, objective="self-critical", epochs=1, learning_rate=1e-5, batch_videos=6)
    assert tuned.best["reward"] > 2
    captions = evaluate_run(tuned.run, meteor=False, beam=3, device="cpu").captions
    assert all(animal_of(item_id) in caption.split() for item_id, caption in captions.items())


def test_the_reward_of_letters_is_that_of_their_words():
    corpus, letters = (
        Corpus(whole_items(["0", "1"]), [[["a", "red", "cat", "sits"]], [["the", "dog"]]]),
        Letters.count([], 1),
    )
    ids = torch.from_numpy(letters.encode([["a", "red", "cat", "sits"], ["ared", "cats", "its"], []], 8))
    reward = DecodingReward(corpus, letters, 8, torch.device("cpu"))
    assert reward(torch.tensor([0]), ids[None])[0].tolist() == pytest.approx([10, 0, 0])


def test_one_file_adds_a_built_in_captioner(toy_store, tmp_path, monkeypatch):
    (tmp_path / "twin.py").write_text("from reelcache.models.captioners.lstm import Lstm\nclass Twin(Lstm): pass")
    monkeypatch.setattr(captioners, "__path__", [*captioners.__path__, str(tmp_path)])
    assert train_captioner(toy_store, tmp_path / "run", model="twin", settings=SMALL | {"epochs": 1}).epochs == 1


def test_another_captioners_key_is_refused(toy_store, tmp_path):
    with pytest.raises(UsageError, match="neighbours=0 must be"):
        train_captioner(toy_store, tmp_path, model="cmg", settings={"neighbours": 0})
    with pytest.raises(UsageError, match="neighbours is a setting of cmg's graphs"):
        train_captioner(toy_store, tmp_path, settings={"neighbours": 5})
    train_captioner(toy_store, tmp_path, settings=SMALL | {"epochs": 1})
    assert "neighbours" not in json.loads((tmp_path / "run.json").read_text())["settings"]
