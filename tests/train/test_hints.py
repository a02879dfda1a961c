"""The word prior and the retrieval of captions, against plain counts and on tasks that need them."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from commands import ENVIRONMENT
from PIL import Image
from toy_store import ANIMALS, SMALL, add_joint_feature, animal_of, make_toy_store

from reelcache import (
    ReelcacheError,
    caption_files,
    evaluate_run,
    extract_features,
    open_store,
    pack_stores,
    train_captioner,
)
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.word_vectors import cached_words
from reelcache.extract.trials import texture
from reelcache.models.hints.retrieval import Retrieval
from reelcache.models.hints.word_prior import WordPrior
from reelcache.train.trained import TrainedRun


def test_the_prior_is_a_words_match_in_deviations_over_the_training_videos():
    torch.manual_seed(0)
    raw, embeddings, tokens = 3 * torch.rand(30, 6) + 1, torch.randn(4, 6), torch.tensor([5, 3, 6, 4])
    spread = raw.std(dim=0)
    prior, vectors = WordPrior(7), (raw - raw.mean(dim=0)) / spread
    prior.learn(vectors, embeddings, tokens, torch.arange(4), spread)
    found = prior({"vector": vectors, "present": torch.arange(30) > 0})
    matches = raw @ (embeddings / embeddings.norm(dim=1, keepdim=True)).T
    matches -= matches.mean(dim=1, keepdim=True)
    expected = (matches - matches.mean(dim=0)) / matches.std(dim=0, correction=0)
    torch.testing.assert_close(found[1:, tokens], (0.2 * expected + 0.3 * expected.relu())[1:], rtol=1e-3, atol=1e-4)
    assert not found[0].any() and not found[:, :3].any()


def test_retrieval_never_gives_a_videos_own_captions_or_those_of_its_other_spans():
    torch.manual_seed(0)
    vectors, videos = torch.randn(12, 16), torch.arange(12) // 3
    vectors[1], vectors[4] = vectors[0] + 0.3 * vectors[1], 0
    retrieval = Retrieval(5, count=12, start=1)
    retrieval.learn([vectors], videos, torch.tensor([3, 0]).expand(12, 1, 2))
    for query in (vectors, vectors * (1 + 0.01 * torch.randn(12, 16))):  # As stored, and as decoded on another machine.
        rows, shares = retrieval.nearest([query])
        assert ((shares > 0) == (videos[rows] != videos[:, None])).all()
        torch.testing.assert_close(shares.sum(dim=1), torch.ones(12))


def test_retrieved_words_and_pairs_are_counted_as_a_plain_loop_counts_them():
    captions = torch.tensor([[[3, 4, 0], [3, 0, -1]], [[4, 4, 0], [-1, -1, -1]], [[2, 0, -1], [2, 3, 0]]])
    retrieval, query = Retrieval(5, count=2, start=1), torch.tensor([[0.7, 0.6, 0.1]])
    retrieval.learn([torch.eye(3)], torch.arange(3), captions)
    shares, pairs = (query[0, :2] / query.norm() / 0.1).softmax(dim=0).tolist(), Counter()
    for share, texts in zip(shares, ([[3, 4, 0], [3, 0]], [[4, 4, 0]]), strict=True):
        for text in texts:
            for pair in zip([1, *text], text, strict=False):
                pairs[pair] += share / len(texts)
    counts = torch.tensor([[pairs[before, word] for word in range(5)] for before in range(5)])
    shift, found = retrieval.encode([query])
    usual = torch.tensor([5, 0, 2, 3, 3]) / 5
    torch.testing.assert_close(
        shift[0], 0.4 * ((counts.sum(dim=0) + 0.01) / (usual + 0.01)).log(), rtol=1e-3, atol=1e-4
    )
    after = retrieval.after({key: value.expand(5, -1) for key, value in found.items()}, torch.arange(5))
    torch.testing.assert_close(after, 0.8 * (100 * counts).log1p(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("hint", [{"word_prior": True}, {"retrieve": 4}], ids=str)
def test_a_hint_alone_tells_a_blind_decoder_the_animal(toy_joint_store, tmp_path, monkeypatch, seed, hint):
    from reelcache.models.encoders import ContextEncoder

    forward = ContextEncoder.forward
    monkeypatch.setattr(ContextEncoder, "forward", lambda *given: 0 * forward(*given).vector)
    settings = SMALL | hint | {"epochs": 12, "patience": 12, "seed": seed, "standardise": False}
    train_captioner(toy_joint_store, tmp_path, features=["joint"], settings=settings, device="cpu")
    captions = evaluate_run(tmp_path, meteor=False, device="cpu").captions
    assert [animal_of(key) in text for key, text in captions.items()] == [True] * 8


def test_a_cached_prior_trains_from_a_packed_store_without_transformers(toy_joint_store, tmp_path):
    pack_stores([toy_joint_store], packed := tmp_path / "packed.h5")
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["av", "timm", "transformers", "reelcache.extract"]))
import reelcache
reelcache.train_captioner(*sys.argv[1:], features=["joint"], settings={SMALL | {"word_prior": True}}, device="cpu")
"""
    subprocess.run([sys.executable, "-c", code, packed, tmp_path / "run"], check=True, env=ENVIRONMENT)
    assert not (tmp_path / "run" / "weights").exists()


def test_a_start_on_new_data_takes_its_hints_from_that_data(toy_joint_store, tmp_path):
    settings = SMALL | {"word_prior": True, "retrieve": 3, "epochs": 1}
    train_captioner(toy_joint_store, tmp_path / "a", features=["joint"], settings=settings, device="cpu")
    other = add_joint_feature(make_toy_store(tmp_path / "other", items=20), more_words=["new"])
    with open_store(other).writer() as writer:
        writer.annotate("v0", Annotation(("a new cat",), "train"))
    train_captioner(other, tmp_path / "b", init=tmp_path / "a", settings={"epochs": 1}, device="cpu")
    run = TrainedRun.read(tmp_path / "b")
    model = run.load(torch.device("cpu"))[0]
    assert len(model.retrieval.keys) == 12
    assert {run.vocabulary.words[token] for token in model.priors[0].tokens} > {"new", *ANIMALS}


def test_a_prior_needs_a_feature_with_a_text_side(toy_store, tmp_path):
    with pytest.raises(ReelcacheError, match="pool=joint"):
        train_captioner(toy_store, tmp_path, settings={"word_prior": True})


def test_words_are_embedded_once_as_transformers_does_and_caption_repeats_the_hints(tmp_path, caplog):
    pytest.importorskip("transformers")
    import tiny_encoders as tiny

    model, _, tokenizer = tiny.save_tiny("clip", tmp_path / "clip")
    files = [tmp_path / f"v{number}.png" for number in range(8)]
    for number, file in enumerate(files):
        Image.fromarray(texture(64, 64, number)).save(file)
    store = tmp_path / "store"
    extract_features(files, store, f"look=hf:{tmp_path / 'clip'},pool=joint", device="cpu", workers=1)
    with open_store(store).writer() as writer:
        for file in files:
            writer.annotate(file.stem, Annotation((f"a {animal_of(file.stem)}",), "train"))
    settings = SMALL | {"word_prior": True, "retrieve": 2, "epochs": 20}
    with caplog.at_level("INFO"):
        runs = [train_captioner(store, tmp_path / name, settings=settings, device="cpu").run for name in "ab"]
    assert caplog.text.count("Embedding 5 words") == 1
    assert len({TrainedRun.read(run).weights.digest for run in runs}) == 1
    expected = tiny.of_text(model, tokenizer, "a photo of dog.").numpy().ravel()
    np.testing.assert_allclose(cached_words(open_store(store), "look")["dog"], expected, rtol=2e-3, atol=2e-3)
    stored = evaluate_run(runs[0], split="train", meteor=False, device="cpu").captions
    assert len(set(stored.values())) > 1
    assert list(caption_files(runs[0], files, device="cpu").captions.values()) == list(stored.values())
