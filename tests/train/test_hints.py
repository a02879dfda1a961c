"""The word prior and the retrieval of captions, against plain counts and on tasks that need them."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from commands import ENVIRONMENT
from PIL import Image
from torch.nn import functional
from toy_store import ANIMALS, SMALL, add_joint_feature, animal_of, make_toy_store, provenance

from reelcache import (
    ReelcacheError,
    caption_files,
    evaluate_run,
    extract_features,
    open_store,
    pack_stores,
    train_captioner,
)
from reelcache.cache_schema.examples import whole_items
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.cache_schema.word_vectors import cached_words
from reelcache.captions.tokenizer import tokenize
from reelcache.extract.trials import texture
from reelcache.models.hints.retrieval import Retrieval
from reelcache.models.hints.word_prior import WordPrior
from reelcache.train.data.videos import VideoTable
from reelcache.train.trained import TrainedRun


def test_the_prior_is_a_words_match_in_deviations_over_the_training_videos():
    torch.manual_seed(0)
    raw, embeddings, tokens = 3 * torch.rand(30, 6) + 1, torch.randn(4, 6), torch.tensor([5, 3, 6, 4])
    spread = raw.std(dim=0)
    prior, vectors = WordPrior(7), (raw - raw.mean(dim=0)) / spread
    prior.learn(vectors, embeddings, tokens, torch.arange(4), spread)
    found, clues = prior({"vector": vectors, "present": torch.arange(30) > 0})
    matches = raw @ (embeddings / embeddings.norm(dim=1, keepdim=True)).T
    matches -= matches.mean(dim=1, keepdim=True)
    expected = (matches - matches.mean(dim=0)) / matches.std(dim=0, correction=0)
    torch.testing.assert_close(found[1:, tokens], (0.2 * expected + 0.3 * expected.relu())[1:], rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(clues[1:, tokens, 0], expected[1:], rtol=1e-3, atol=1e-4)
    assert not any(part[0].any() or part[:, :3].any() for part in (found, clues))


def test_retrieval_never_gives_a_videos_own_captions_or_those_of_its_other_spans():
    torch.manual_seed(0)
    vectors, videos = torch.randn(12, 16), torch.arange(12) // 3
    vectors[1], vectors[4] = vectors[0] + 0.3 * vectors[1], 0
    retrieval = Retrieval(5, count=12, start=1)
    retrieval.learn([vectors], videos, torch.tensor([3, 0]).expand(12, 2), torch.ones(12, dtype=int))
    for query in (vectors, vectors * (1 + 0.01 * torch.randn(12, 16))):  # As stored, and as decoded on another machine.
        rows, cosines = retrieval.nearest([query], videos)
        assert (cosines.isfinite() == (videos[rows] != videos[:, None])).all()


def test_retrieval_gives_the_other_clips_of_a_fixed_camera_but_no_copy_of_the_video(tmp_path):
    random, ids = np.random.default_rng(0), [f"v{number}" for number in range(12)]
    with (store := create_store(tmp_path / "store")).writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        for number, item in enumerate(ids):
            values = (np.eye(3)[number % 3] + 0.001 * random.normal(size=(1, 3))).astype("f4")
            writer.add("look", item, {"values": values}, Source(hash="v0" if item == "v3" else item))
            writer.annotate(item, Annotation(("a cat",), "train"))
    train_captioner(store.location, tmp_path / "run", settings=SMALL | {"retrieve": 2, "epochs": 1}, device="cpu")
    run, cpu = TrainedRun.read(tmp_path / "run"), torch.device("cpu")
    (model, statistics), ids = run.load(cpu), sorted(ids)
    table = VideoTable(store, run.inputs, whole_items(["v0"]), run.settings.model, cpu)
    table.standardise(statistics)
    rows, cosines = model.retrieval.nearest([table.tensors["look"]["vector"]], table.tensors["look"]["source"])
    assert {ids[row] for row in rows[0]} == {"v6", "v9"} and cosines.min() > 0.999


@pytest.mark.parametrize("saved_padded", [False, True])
def test_retrieved_words_and_pairs_are_counted_as_a_plain_loop_counts_them(saved_padded):
    captions = torch.tensor([[[3, 4, 0], [3, 0, -1]], [[4, 4, 0], [-1, -1, -1]], [[2, 0, -1], [2, 3, 0]]])
    retrieval, query = Retrieval(5, count=2, start=1), torch.tensor([[0.7, 0.6, 0.1]])
    retrieval.learn([torch.eye(3)], torch.arange(3), captions[captions[..., 0] >= 0], torch.tensor([2, 1, 2]))
    if saved_padded:  # As in a run of format 2.
        saved = {key: value for key, value in retrieval.state_dict().items() if key not in ("counts", "firsts")}
        (retrieval := Retrieval(5, count=2, start=1)).load_state_dict(saved | {"captions": captions.int()})
    shares, pairs = (query[0, :2] / query.norm() / 0.1).softmax(dim=0).tolist(), Counter()
    for share, texts in zip(shares, ([[3, 4, 0], [3, 0]], [[4, 4, 0]]), strict=True):
        for text in texts:
            for pair in zip([1, *text], text, strict=False):
                pairs[pair] += share / len(texts)
    counts = torch.tensor([[pairs[before, word] for word in range(5)] for before in range(5)])
    queries = torch.cat([query, torch.tensor([[0.7, 0.1, 0.6]])])  # The second finds more captions than the first.
    shift, _, found = retrieval.encode(*retrieval.nearest([queries], torch.tensor([9, 9])))
    usual = torch.tensor([5, 0, 2, 3, 3]) / 5
    torch.testing.assert_close(
        shift[0], 0.4 * ((counts.sum(dim=0) + 0.01) / (usual + 0.01)).log(), rtol=1e-3, atol=1e-4
    )
    after = torch.zeros(5, 5).scatter_add(1, *retrieval.after(found, torch.zeros(5, dtype=int), torch.arange(5)))
    torch.testing.assert_close(after, 0.8 * (100 * counts).log1p(), rtol=1e-3, atol=1e-4)


def test_neighbours_are_found_once_in_a_run_and_captions_are_kept_unpadded(tmp_path, monkeypatch):
    with (store := create_store(tmp_path / "store")).writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        for number, values in enumerate(np.random.default_rng(0).normal(size=(10, 1, 3)).astype("f4")):
            writer.add("look", f"v{number}", {"values": values}, Source(hash=str(number)))
            captions = ("a cat",) * (1 if number else 20)
            writer.annotate(f"v{number}", Annotation(captions, "train" if number < 8 else "val"))
    nearest, asked = Retrieval.nearest, []
    monkeypatch.setattr(Retrieval, "nearest", lambda *given: asked.append(len(given[2])) or nearest(*given))
    train_captioner(store.location, tmp_path / "run", settings=SMALL | {"retrieve": 2, "epochs": 3}, device="cpu")
    assert asked == [8, 2, 2]  # The last are for the comparison with one caption for everything.
    assert TrainedRun.read(tmp_path / "run").load(torch.device("cpu"))[0].retrieval.captions.shape[:-1] == (27,)


def test_only_the_commonest_followers_of_a_word_are_kept():
    followers = torch.cat([torch.arange(3, 203), torch.arange(107, 203)])
    retrieval = Retrieval(203, count=1, start=1)
    captions = functional.pad(followers[:, None], (0, 1))
    retrieval.learn([torch.eye(2)[:1]], torch.zeros(1, dtype=int), captions, torch.tensor([len(captions)]))
    found = retrieval.encode(*retrieval.nearest([torch.ones(1, 2)], torch.tensor([9])))[2]
    tokens, shifts = retrieval.after(found, torch.tensor([0]), torch.tensor([1]))
    assert sorted(tokens[shifts > 0].tolist()) == list(range(107, 203))


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_a_new_decoder_begins_from_the_words_and_a_continued_one_does_not(toy_joint_store, tmp_path, model):
    def layers(out, **given):
        train_captioner(toy_joint_store, tmp_path / out, model=model, features=["joint"], device="cpu", **given)
        run = TrainedRun.read(tmp_path / out)
        hinted = run.load(torch.device("cpu"))[0]
        return run.vocabulary.words, hinted.priors[0], *hinted.inner._word_layers()

    still = {"epochs": 1, "learning_rate": 1e-9}
    words, prior, embedding, output = layers("new", settings=SMALL | still | {"word_prior": True})
    notes = open_store(toy_joint_store).annotations().values()
    counts = Counter(word for note in notes if note.split == "train" for word in tokenize(" ".join(note.captions)))
    odds = (output.bias[words.index("a")] - output.bias[words.index("cat")]).exp().item()
    assert odds == pytest.approx(counts["a"] / counts["cat"], rel=0.02)
    ours, theirs = (torch.pdist(rows) for rows in (embedding.weight[prior.tokens, :4], output.weight[prior.tokens, :4]))
    torch.testing.assert_close(ours / ours.mean(), theirs / theirs.mean(), rtol=1e-3, atol=1e-3)
    learnt = layers("learnt", settings=SMALL | {"word_prior": True, "epochs": 2})[3]
    torch.testing.assert_close(layers("more", init=tmp_path / "learnt", settings=still)[3].weight, learnt.weight)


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
