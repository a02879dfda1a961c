"""The transformer, language models and ensembles: against plain computations, and through every command."""

import shutil
from collections import Counter
from itertools import chain, product

import numpy as np
import pytest
import torch
from torch import nn
from toy_store import SMALL, animal_of, make_toy_store

from reelcache import ReelcacheError, ensemble_runs, evaluate_run, open_store, train_captioner, write_report
from reelcache.cache_schema.examples import whole_items
from reelcache.cache_schema.records import Annotation
from reelcache.eval.consensus import agreements
from reelcache.eval.metrics import References
from reelcache.models import first_sampling, sampling
from reelcache.models.captioner import Captioner, Captions, select_rows
from reelcache.models.decoders.transformer import DecoderLayer
from reelcache.models.ensemble import Ensemble
from reelcache.models.registry import captioner_class
from reelcache.models.search import beam_search, forbid_specials
from reelcache.ngrams import DocumentFrequencies
from reelcache.runs.settings import SearchSettings
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import training_corpora
from reelcache.train.data.videos import VideoTable
from reelcache.train.loop.checkpoint import load_tensors
from reelcache.train.predict import predict
from reelcache.train.trained import TrainedRun

HINTS = {"word_prior": True, "retrieve": 3}
CASES = {"transformer": {}, "lstm, hinted": HINTS, "lm, hinted": HINTS}


@pytest.fixture(params=CASES)
def train(request, toy_joint_store):
    model = request.getfixturevalue("tiny_lm") if request.param.startswith("lm") else request.param.partition(",")[0]

    def run(out, device="cpu", init=None, on_epoch=None, **settings):
        settings = SMALL | CASES[request.param] | {"schedule": "cosine", "batch_videos": 6} | settings
        options = {"model": model, "features": ["joint", "sound"], "init": init, "on_epoch": on_epoch}
        return train_captioner(toy_joint_store, out, settings=settings, device=device, **options).run

    return run


def loaded(folder, device="cpu"):
    """The run, its model, and a batch of all its training videos with their captions."""
    run, device = TrainedRun.read(folder), torch.device(device)
    store, (model, statistics) = run.open_store(None), run.load(device)
    corpus = training_corpora(store, run.features)[0]
    table, rows = VideoTable(store, run.inputs, corpus.examples, run.settings.model, device), np.arange(len(corpus.ids))
    table.standardise(statistics)
    return run, model, next(table.batches([rows])), CaptionTable(corpus, run.vocabulary, 8), rows


class Uncached(Captioner):
    """Reads the whole caption again for every word."""

    def __init__(self, model):
        super().__init__()
        self.model, self.specials = model, model.specials

    def step(self, context, state, words):
        state = words[:, None] if state is None else torch.cat([state, words[:, None]], dim=1)
        owners, positions = (torch.arange(size, device=words.device) for size in (len(state), state.numel()))
        return self.model.teacher_forced(context, Captions(state.T, owners, positions))[-len(state) :], state


@torch.no_grad()
def check_against_plain_forms(folder, device):
    _, model, videos, captions, rows = loaded(folder, device)
    context = model.encode(videos)
    for steady_shapes in (False, True):
        batch = captions.batch(rows, torch.device(device), steady_shapes=steady_shapes)
        text = Captions(batch["words"], batch["owners"], batch["positions"], batch.get("active"))
        plain = Captioner.teacher_forced(model, context, text)
        torch.testing.assert_close(model.teacher_forced(context, text), plain, rtol=2e-3, atol=2e-3)
    context = select_rows(context, torch.arange(3, device=device))
    found = [beam_search(one, context, beam=3, max_tokens=5, length_penalty=1) for one in (model, Uncached(model))]
    assert found[0].tolist() == found[1].tolist()


def test_steps_with_a_cache_equal_whole_captions_and_self_critical_training_goes_on(train, tmp_path, device):
    start = train(tmp_path / "start", device, epochs=1, batch_videos=12)
    check_against_plain_forms(start, device)
    tuned = train(tmp_path / "tuned", device, init=start, objective="self-critical", epochs=1, batch_videos=12)
    assert TrainedRun.read(tuned).weights.digest != TrainedRun.read(start).weights.digest


def test_it_learns_the_animals_resumes_exactly_and_is_reported(train, tmp_path, seed):
    def interrupt(metrics):
        if metrics["epoch"] == 1:
            raise KeyboardInterrupt

    settings = {"epochs": 20, "patience": 20, "seed": seed}
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", on_epoch=interrupt, epochs=2)
    runs = [train(tmp_path / name, epochs=2) for name in ("broken", "whole")]
    torch.testing.assert_close(*(load_tensors(run / "checkpoint.safetensors")[0] for run in runs), rtol=0, atol=0)
    captions = evaluate_run(run := train(tmp_path / "long", **settings), meteor=False, device="cpu").captions
    assert [animal_of(key) in text.split() for key, text in captions.items()] == [True] * 8
    assert captions["v4"] in write_report([run], tmp_path / "report.html").read_text()


def test_steps_in_bfloat16_learn_as_those_in_float32(train, tmp_path, monkeypatch):
    monkeypatch.setattr("reelcache.train.loop.stepper.cpu_has_bfloat16", lambda: True)
    runs = [train(tmp_path / str(on), bfloat16=on, epochs=1, dropout=0) for on in (False, True)]
    exact, rounded = (TrainedRun.read(run).kept["loss"] for run in runs)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.03)


def test_the_layer_is_torchs_decoder_layer():
    torch.manual_seed(0)
    ours = DecoderLayer(16, 0.0)
    theirs = nn.TransformerDecoderLayer(16, 8, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.own[1].parameters()
    joined = (
        nn.Parameter(torch.cat(pair)) for pair in zip(ours.query[1].parameters(), ours.memory.parameters(), strict=True)
    )
    theirs.multihead_attn.in_proj_weight, theirs.multihead_attn.in_proj_bias = joined
    theirs.self_attn.out_proj, theirs.multihead_attn.out_proj = ours.own_output, ours.memory_output
    theirs.linear1, theirs.linear2 = ours.feed[1], ours.feed[3]
    rows, memory, real = torch.randn(3, 5, 16), torch.randn(3, 4, 16), torch.arange(4) <= torch.arange(3)[:, None]
    expected = theirs(rows, memory, torch.ones(5, 5).triu(1).bool(), memory_key_padding_mask=~real)
    torch.testing.assert_close(ours(rows, ours.memory(memory), real)[0], expected)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_frozen_language_model_gives_its_own_logits_and_is_not_kept_in_the_run(toy_store, tmp_path, family):
    transformers = pytest.importorskip("transformers")
    from tiny_language import save_language_model

    name, settings = save_language_model(tmp_path / "lm", family), SMALL | {"epochs": 1, "adapter_rank": 0}
    folder = train_captioner(toy_store, tmp_path / "run", model=name, settings=settings, device="cpu").run
    run, model, videos, *_ = loaded(folder)
    assert {key.partition(".")[0] for key in load_tensors(run.weights)[0]["model"]} == {"encoder", "bridge", "digest"}
    own, words = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "lm"), torch.tensor([[0, 7, 9]])
    context = model.encode(videos)
    expected = own(inputs_embeds=torch.cat([context["prefix"][:1], own.get_input_embeddings()(words)], dim=1)).logits
    found = model.teacher_forced(context, Captions(words.T, torch.tensor([0]), torch.arange(3)))
    torch.testing.assert_close(found, expected[0, -3:, : len(run.vocabulary)])
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.teacher_forced(context, Captions(words.T, torch.tensor([0]), torch.arange(3))).float()
    torch.testing.assert_close(rounded.log_softmax(dim=1), found.log_softmax(dim=1), rtol=0.03, atol=0.03)
    save_language_model(tmp_path / "lm", family, seed=1)
    with pytest.raises(ReelcacheError, match="other weights"):
        evaluate_run(folder, meteor=False, device="cpu")


def test_a_language_model_spells_unseen_words(tiny_lm):
    vocabulary = captioner_class(tiny_lm).Vocabulary()
    assert vocabulary.decode(vocabulary.encode([["a", "zebra", "é"]], 8)[0].tolist()) == ["a", "zebra", "é"]
    assert vocabulary.specials == (0, 0, (1,))


def test_what_is_no_plain_causal_language_model_is_refused(toy_store, tmp_path):
    pytest.importorskip("transformers")
    from tiny_language import save_language_model

    scaled = save_language_model(tmp_path / "scaled", "granite", logits_scaling=4.0)
    for name, cause in ((scaled, "rescales its logits"), (f"lm:{tmp_path}", "cannot be loaded")):
        with pytest.raises(ReelcacheError, match=cause):
            train_captioner(toy_store, tmp_path / "run", model=name, device="cpu")


def test_lm_means_a_language_model_even_beside_a_module_of_that_name(tmp_path, monkeypatch):
    (tmp_path / "lm.py").write_text("import reelcache\nclass Mine(reelcache.Captioner): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert captioner_class("lm:Mine").__name__ == "Language"


@pytest.fixture(scope="module")
def members(toy_joint_store, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("members"), SMALL | {"epochs": 8}
    kinds = {"lstm": (["look"], {}), "transformer": (["joint", "maps"], HINTS)}
    return [
        train_captioner(
            toy_joint_store, folder / model, model=model, features=names, settings=settings | more, device="cpu"
        ).run
        for model, (names, more) in kinds.items()
    ]


def test_an_ensemble_averages_probabilities(members):
    _, models, videos, *_ = zip(*map(loaded, members), strict=True)
    both, words = Ensemble(models), torch.ones(24, dtype=torch.long)
    each = [
        model.step(model.encode(batch), None, words)[0].softmax(1) for model, batch in zip(models, videos, strict=True)
    ]
    torch.testing.assert_close(both.step(both.encode(videos), None, words)[0].exp(), sum(each) / 2)


def test_an_ensemble_is_a_run_that_stands_alone(members, tmp_path, device):
    copies = [shutil.copytree(member, tmp_path / member.name) for member in members]
    run = ensemble_runs(copies, tmp_path / "both")
    list(map(shutil.rmtree, copies))
    found = evaluate_run(run, meteor=False, device=device)
    assert all(animal_of(key) in text for key, text in found.captions.items()) and not found.scores.warnings
    assert found.captions["v4"] in write_report([run], tmp_path / "report.html").read_text()
    assert "not a held-out score" in evaluate_run(run, split="train", meteor=False, device=device).scores.warnings[0]
    shutil.copy(run / "members/0/model.safetensors", run / "members/1")
    with pytest.raises(ReelcacheError, match="members/1/model"):
        evaluate_run(run, meteor=False, device=device)


def test_runs_that_cannot_be_joined_are_refused(members, tmp_path):
    with open_store(store := make_toy_store(tmp_path / "store")).writer() as writer:
        writer.annotate("v0", Annotation(("a new word",), "train"))
    other = train_captioner(store, tmp_path / "other", settings=SMALL | {"epochs": 1}, device="cpu").run
    for runs, out, cause in (
        ([members[0], other], tmp_path / "both", "another vocabulary"),
        (members[:1], tmp_path / "both", "at least two"),
        (members, other, "holds another run"),
    ):
        with pytest.raises(ReelcacheError, match=cause):
            ensemble_runs(runs, out)
    with pytest.raises(ReelcacheError, match="not trained"):
        train_captioner(store, tmp_path / "more", init=ensemble_runs(members, tmp_path / "both"))


def test_agreement_is_the_scorers_cider():
    words = np.random.default_rng(0).choice(list("abcde"), (6, 4, 7)).tolist()
    documents = [[text[: 2 + (3 * row + n) % 6] for n, text in enumerate(texts)] for row, texts in enumerate(words)]
    documents[0].append(documents[0][1])
    captions = [*chain.from_iterable(documents), ["new"], list("aaaabbaaaa")]
    expected = References(dict(enumerate(documents))).score_pairs([0] * len(captions), captions).per_item["CIDEr"]
    found = agreements(captions, documents[0], DocumentFrequencies.of_documents(documents))
    np.testing.assert_allclose(found, expected, atol=1e-12)


class Chain(Captioner):
    """Each word depends on the one before the last, which only the state knows."""

    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def step(self, context, state, words):
        return self.logits[words if state is None else state].clone(), words


@pytest.mark.parametrize(("temperature", "floor"), [(1, 0), (0.5, 0), (1, 0.25), (1, 1)])
def test_a_released_runs_samples_are_as_common_as_the_model_makes_them(temperature, floor, monkeypatch):
    monkeypatch.setattr(first_sampling, "_LEAST_PROBABILITY", floor)
    torch.manual_seed(0)
    logits = torch.randn(6, 6)
    shares = (forbid_specials(logits.clone(), Chain.specials) / temperature).softmax(dim=1)
    shares *= (shares >= floor) | (shares == shares.amax(dim=1, keepdim=True))
    shares /= shares.sum(dim=1, keepdim=True)
    (drawn,) = first_sampling.draw_captions(Chain(logits), {"any": torch.zeros(1)}, {temperature: 40_000}, max_tokens=3)
    found = Counter(map(tuple, drawn))
    for a, b, c in product(range(6), repeat=3):
        expected = shares[1, a] * (shares[1, b] if a else b == 0) * (shares[a, c] if a and b else c == 0)
        assert found[a, b, c] / 40_000 == pytest.approx(expected.item(), abs=0.008 if expected else 0)


@pytest.mark.parametrize("min_p", [1e-9, 0.4, 1])
def test_each_whole_caption_is_drawn_as_often_as_expected_up_to_rounding(min_p, monkeypatch, device):
    monkeypatch.setattr(sampling, "MIN_P", min_p)
    torch.manual_seed(0)
    logits, counts = torch.randn(6, 6), {1.0: 40_000, 0.5: 10_000}
    logits[3:, 0] = logits[3:].amax(dim=1) + 0.1
    context = {"any": torch.zeros(1, device=device)}
    drawn = sampling.draw_captions(Chain(logits.to(device)), context, counts, max_tokens=2)

    def shares(before, temperature, words=(0, 3, 4, 5)):
        odds = {word: (logits[before, word] / temperature).exp().item() for word in words}
        odds = {word: odd * (odd >= min_p * max(odds.values())) for word, odd in odds.items()}
        return {word: odd / sum(odds.values()) for word, odd in odds.items()}

    for (temperature, count), samples in zip(counts.items(), drawn, strict=True):
        first, second = shares(1, temperature, (3, 4, 5)), shares(1, temperature)
        expected = {(a,): first[a] * second[0] for a in first}
        expected |= {(a, b): first[a] * second[b] * shares(a, temperature)[0] for a in first for b in first}
        found = Counter(map(tuple, samples))
        assert found and all(expected[caption] for caption in found)
        assert all(abs(found[caption] - count * share) < 3 for caption, share in expected.items())


def test_a_run_that_chooses_by_consensus_keeps_its_epoch_of_lowest_loss(toy_store, tmp_path):
    settings = SMALL | {"epochs": 12, "patience": 12, "candidates": 6}
    summary = train_captioner(toy_store, tmp_path, features=["look"], settings=settings, device="cpu")
    run = TrainedRun.read(tmp_path)
    assert run.kept == summary.best == min(run.history, key=lambda epoch: epoch["val_loss"])
    assert run.kept != max(run.history, key=lambda epoch: epoch["val_CIDEr"])
    assert "Validation loss" in write_report([tmp_path], tmp_path / "r.html").read_text()


def test_a_caption_chosen_by_consensus_does_not_depend_on_the_other_items(toy_store, tmp_path, device):
    settings = SMALL | {"epochs": 2, "candidates": 6}
    run = TrainedRun.read(train_captioner(toy_store, tmp_path, features=["look"], settings=settings, device="cpu").run)
    store, ids = open_store(toy_store), whole_items(f"v{number}" for number in range(6))
    together = predict(run, store, ids, search=SearchSettings(beam=1, candidates=6), device=device)
    assert predict(run, store, ids[4:], search=SearchSettings(beam=1, candidates=6), device=device) == {
        key: together[key] for key in ids[4:]
    }
    assert predict(run, store, ids, search=SearchSettings(beam=1), device=device) != together
