"""What `train` does when it is given no settings: its defaults, its few-caption consensus and its baseline."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from toy_store import ANIMALS, add_joint_feature, animal_of, make_toy_store, provenance

from reelcache import evaluate_run, open_store, train_captioner
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.tokenizer import tokenize
from reelcache.eval.metrics import References
from reelcache.ngrams import DocumentFrequencies
from reelcache.runs.folder import Run


def train(store, out, features=("joint",), device="cpu", sentences=None, init=None, model="lstm", **settings):
    given = {"features": features, "device": device, "sentences": sentences, "init": init, "model": model}
    return train_captioner(store, out, settings=settings, **given)


def evaluate(run, device="cpu", **options):
    return evaluate_run(run, meteor=False, device=device, **options)


def store_of(path, captions, vectors, splits):
    with create_store(path).writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        for number, (texts, vector, split) in enumerate(zip(captions, vectors, splits, strict=True)):
            writer.add("look", f"v{number}", {"values": np.float32([vector])}, Source(hash=str(number)))
            writer.annotate(f"v{number}", Annotation(tuple(texts), split))
    return path


def test_a_plain_training_has_the_prior_and_the_consensus_and_beats_one_caption(
    toy_joint_store, tmp_path, caplog, device
):
    summary = train(toy_joint_store, tmp_path, device=device, epochs=3)
    saved = Run.read(tmp_path).saved_settings
    assert (saved["word_prior"], saved["retrieve"], saved["hidden"], saved["schedule"]) == (True, 0, 256, "cosine")
    result = evaluate(tmp_path, device)
    assert result.search.candidates == saved["candidates"] > 0
    assert [animal_of(item) in caption for item, caption in result.captions.items()] == [True] * 8
    assert summary.baseline.videos == 8 and summary.baseline.gain_interval[0] > 0
    assert summary.baseline.cider == pytest.approx(evaluate(tmp_path, device, split="val").scores.corpus["CIDEr"])
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"beam": 2}, {"candidates": 0, "word_prior": True}),
        ({"label_smoothing": 0.1}, {"candidates": 0}),
        ({"word_prior": False, "hidden": 16}, {"learning_rate": 1e-3, "schedule": "constant"}),
        ({"learning_rate": 1e-4}, {"schedule": "constant", "hidden": 256}),
        ({"model": "rescap", "hidden": 16}, {"candidates": 0, "word_prior": False}),
    ],
    ids=str,
)
def test_a_default_gives_way_to_a_setting_that_it_would_not_suit(toy_joint_store, tmp_path, given, expected):
    train(toy_joint_store, tmp_path, epochs=1, **given)
    assert expected.items() <= Run.read(tmp_path).saved_settings.items()


def test_to_name_a_beam_replaces_a_default_consensus_but_not_one_that_was_asked_for(toy_store, tmp_path):
    plain = train(toy_store, tmp_path / "plain", ["look"], epochs=1, hidden=16).run
    asked = train(toy_store, tmp_path / "asked", ["look"], epochs=1, hidden=16, candidates=4).run
    tuned = train(toy_store, tmp_path / "tuned", ["look"], init=plain, epochs=1).run
    assert [evaluate(run, beam=1).search.candidates for run in (plain, asked, tuned)] == [0, 4, 0]
    assert evaluate(plain, settings={"beam": 1, "candidates": 3}).search.candidates == 3
    assert Run.read(tuned).search == Run.read(plain).search


def test_without_its_text_side_a_feature_trains_as_any_other_and_resumes_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    store = add_joint_feature(make_toy_store(tmp_path / "store", items=10))
    with open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(("a lynx",), "train"))
    train(store, tmp_path / "run", epochs=1, hidden=16)
    assert "has no word prior" in caplog.text and "reelcache[hf]" in caplog.text
    add_joint_feature(store, ["lynx"])
    assert train(store, tmp_path / "run", epochs=2, hidden=16).epochs == 2
    assert not Run.read(tmp_path / "run").saved_settings["word_prior"]


def test_a_run_counts_only_phrases_that_five_different_captions_have(tmp_path):
    captions = [[f"a {animal} is here", "my own secret words"] for animal in [*ANIMALS, "lynx"] * 2]
    store = store_of(tmp_path / "store", captions, np.eye(10), ["train"] * 10)
    kept = Run.read(train(store, tmp_path / "run", ["look"], epochs=1, hidden=8).run).read_frequencies()
    common = DocumentFrequencies.of_phrases(10, dict.fromkeys([("a",), ("is",), ("here",), ("is", "here")], 10))
    assert (kept.keys.tolist(), kept.counts.tolist()) == (common.keys.tolist(), common.counts.tolist())


def test_few_captions_lend_their_phrases_from_the_store_and_the_run_holds_none(tmp_path, caplog, device):
    random = np.random.default_rng(0)
    captions = [[" ".join(random.choice(list("abcdefghij"), 6))] for _ in range(16)]
    store = store_of(tmp_path / "store", captions, random.normal(size=(16, 4)), ["train"] * 10 + ["test"] * 6)
    run = train(store, tmp_path / "run", ["look"], epochs=1, hidden=8).run

    def phrases(text):
        words = ["<"] * 3 + tokenize(text) + [">"]
        return set(zip(words, words[1:], words[2:], words[3:], strict=False))

    known = set().union(*(phrases(texts[0]) for texts in captions[:10]))
    assert all(phrases(text) <= known for text in evaluate(run, device).captions.values())
    shutil.rmtree(store)
    other = store_of(tmp_path / "other", captions[::-1], random.normal(size=(16, 4)), ["train"] * 10 + ["test"] * 6)
    alone = evaluate(run, device, store=other, include_seen=True).captions
    assert "not at hand" in caplog.text and not any(phrases(text) <= known for text in alone.values())


@pytest.mark.parametrize(("videos", "said"), [(12, "has learnt nothing"), (3, "too few to show")])
def test_a_run_on_features_that_tell_nothing_says_so(tmp_path, caplog, videos, said):
    captions = [[f"a {ANIMALS[max(0, number % 5 - 1)]} is moving"] for number in range(20 + videos)]
    store = store_of(tmp_path / "store", captions, np.ones((len(captions), 3)), ["train"] * 20 + ["val"] * videos)
    summary = train(store, tmp_path / "run", ["look"], epochs=2, hidden=8)
    references = References({item: [tokenize(texts[0])] for item, texts in enumerate(captions[20:])})
    expected = references.score(dict.fromkeys(range(videos), tokenize("a cat is moving"))).corpus["CIDEr"]
    assert summary.baseline.baseline_cider == pytest.approx(expected)
    assert said in caplog.text and "word prior" in caplog.text


def test_the_fixture_of_a_run_with_these_defaults_finds_its_phrases_and_resumes(tmp_path, caplog):
    """Version 0.3 made it. Another processor may draw other samples, so either of an item's captions is right."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "run-v3-defaults.zip", tmp_path)
    store, run = tmp_path / "store.h5", tmp_path / "run"
    notes, result = open_store(store).annotations(), evaluate(run)
    assert (result.search.candidates, Run.read(run).phrase_length) == (256, 4)
    whole = [tokenize(said) in map(tokenize, notes[item].captions) for item, said in result.captions.items()]
    assert whole == [True] * 8 and "not at hand" not in caplog.text
    assert train(store, run, hidden=8, epochs=6).epochs == 6
