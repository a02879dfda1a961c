"""The fast paths of the captioners against plain ones, and their indifference to padding and order."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from reelcache.cache_schema.examples import whole_items
from reelcache.cache_schema.store import open_store
from reelcache.models.captioner import Captioner, Captions, select_rows
from reelcache.models.registry import build_captioner
from reelcache.models.search import beam_search, ranked_beams, roll_out
from reelcache.models.vocabulary import END, START, Vocabulary
from reelcache.runs.settings import TrainSettings
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import training_corpora
from reelcache.train.data.roles import choose_inputs
from reelcache.train.data.videos import VideoTable
from reelcache.train.objectives.losses import cross_entropy

MODELS = [
    ("lstm", [], {}),
    ("lstm", ["look", "maps"], {"attention": True}),
    ("rescap", ["look"], {}),
    ("cmg", [], {}),
    ("cmg", [], {"concepts": "attention-lstm", "predicates": False}),
]


class Case:
    def __init__(self, store, name, features, settings, device="cpu"):
        torch.manual_seed(0)
        self.store, self.device = open_store(store), torch.device(device)
        self.settings = TrainSettings(hidden=16, **settings)
        self.inputs = choose_inputs(self.store, name, features, self.settings)
        self.corpus = training_corpora(self.store, ["look"])[0]
        vocabulary = Vocabulary.count(self.corpus.flat, 1)
        self.captions = CaptionTable(self.corpus, vocabulary, 8)
        self.model = build_captioner(name, self.inputs, self.settings, vocabulary).to(device).eval()

    def videos(self, ids=None):
        table = VideoTable(self.store, self.inputs, whole_items(ids or self.corpus.ids), self.settings, self.device)
        return next(table.batches([np.arange(len(table.ids))]))

    def batch(self, steady_shapes):
        text = self.captions.batch(np.arange(len(self.corpus.ids)), self.device, steady_shapes=steady_shapes)
        return {"videos": self.videos(), **text}


@pytest.fixture(params=MODELS, ids=str)
def case(request, toy_store, device):
    return Case(toy_store, *request.param, device)


@torch.no_grad()
def test_loss_equals_that_of_one_caption_and_one_word_at_a_time(case):
    context, losses = case.model.encode(case.videos()), []
    rows, owners = case.captions.rows_of(np.arange(len(case.corpus.ids)))
    for row, owner in zip(rows, owners, strict=True):
        own, state, word = select_rows(context, torch.tensor([owner], device=case.device)), None, START
        for target in case.captions.ids[row, : case.captions.lengths[row]]:
            logits, state = case.model.step(own, state, torch.tensor([word], device=case.device))
            losses.append(-logits.log_softmax(1)[0, target])
            word = target
    for steady_shapes in (False, True):
        found = cross_entropy(case.model, case.batch(steady_shapes))[0]
        torch.testing.assert_close(found, torch.stack(losses).mean(), rtol=1e-5, atol=1e-5)


def test_the_default_teacher_forcing_equals_the_lstms_own(case):
    batch = case.batch(False)
    context = case.model.encode(batch["videos"])
    captions = Captions(batch["words"], batch["owners"], batch["positions"], batch["active"])
    plain = Captioner.teacher_forced(case.model, context, captions)
    torch.testing.assert_close(case.model.teacher_forced(context, captions), plain, rtol=1e-4, atol=1e-5)


def test_items_with_no_sound_concept_or_triplet_give_finite_gradients_to_every_parameter(case):
    cross_entropy(case.model.train(), case.batch(False))[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in case.model.parameters())


def test_an_item_is_encoded_the_same_alone_as_padded_among_others(case):
    def first_logits(ids):
        words = torch.full((len(ids),), START, device=case.device)
        return case.model.step(case.model.encode(case.videos(ids)), None, words)[0]

    ids = case.corpus.ids[:10]
    with torch.no_grad():
        alone = torch.cat([first_logits([item_id]) for item_id in ids])
        torch.testing.assert_close(first_logits(ids), alone, rtol=1e-3, atol=1e-4)


def test_node_and_edge_order_change_nothing(toy_store):
    case = Case(toy_store, "cmg", [], {})
    videos = case.videos()
    expected = case.model.encoder(videos).vector
    order = torch.randperm(videos["found"]["mask"].shape[1])
    videos["found"] = {key: value[:, order] for key, value in videos["found"].items()}
    graphs, order = videos["graphs"], torch.randperm(videos["graphs"]["labels"].shape[1])
    graphs |= {key: graphs[key][:, order] for key in ("labels", "node_frames", "node_mask")}
    graphs |= {key: order.argsort()[graphs[key]].flip(1) for key in ("edges", "links")}
    graphs |= {key: graphs[key].flip(1) for key in ("edge_mask", "link_mask")}
    torch.testing.assert_close(case.model.encoder(videos).vector, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["lstm", "rescap"])
def test_the_decoder_is_torchs_lstm_on_the_papers_input(toy_store, name):
    case = Case(toy_store, name, ["look"], {})
    model, videos, words = case.model, case.videos(), torch.tensor([START, 4, 5])
    vector, embedded = model.encoder(videos).vector[0], model.embedding(words)
    if name == "lstm":
        inputs = torch.cat([embedded, vector.expand(3, -1)], dim=1)
        weight = torch.cat([model.word_gates.weight, model.video_gates.weight], dim=1)
    else:
        inputs, weight = torch.cat([vector[None], embedded]), model.word_gates.weight
    lstm = nn.LSTM(inputs.shape[1], 16)
    state = [weight, model.hidden_gates.weight, model.word_gates.bias, torch.zeros(64)]
    lstm.load_state_dict(dict(zip(lstm.state_dict(), state, strict=True)))
    found = model.teacher_forced(model.encode(videos), Captions(words[:, None], torch.tensor([0]), torch.arange(3)))
    torch.testing.assert_close(found, model.output(lstm(inputs)[0][-3:]))


def plain_beam_search(model, context, beam, max_words, length_penalty):
    live, finished = [(0.0, [START], None)], []
    while live:
        candidates = []
        for score, words, state in live:
            logits, after = model.step(context, state, torch.tensor(words[-1:], device=context["hidden"].device))
            allowed = [END] * (len(words) > 1) + list(range(3, logits.shape[1])) * (len(words) <= max_words)
            gains = logits.log_softmax(1)[0].tolist()
            candidates += [(score + gains[word], [*words, word], after) for word in allowed]
        best = sorted(candidates, key=lambda candidate: -candidate[0])[: beam - len(finished)]
        finished += [candidate for candidate in best if candidate[1][-1] == END]
        live = [candidate for candidate in best if candidate[1][-1] != END]
    scored = [(words[1:-1], score / (len(words) - 1) ** length_penalty) for score, words, _ in finished]
    return sorted(scored, key=lambda pair: -pair[1])


@pytest.mark.parametrize(("beam", "length_penalty"), [(1, 1), (3, 0), (5, 1), (20, 1)])
def test_batched_beam_search_gives_the_captions_of_a_plain_one(toy_store, device, beam, length_penalty):
    case = Case(toy_store, "lstm", ["look"], {"attention": True}, device)
    with torch.no_grad():
        case.model.output.weight *= 40
        context = case.model.encode(case.videos(case.corpus.ids[:6]))
        search = {"beam": beam, "max_tokens": 5, "length_penalty": length_penalty}
        tokens, scores = ranked_beams(case.model, context, **search)
        assert beam_search(case.model, context, **search).tolist() == tokens[:, 0].tolist()
        for row, captions in enumerate(tokens.tolist()):
            own = select_rows(context, torch.tensor([row], device=device))
            words, expected = zip(*plain_beam_search(case.model, own, beam, 5, length_penalty), strict=True)
            assert [list(itertools.takewhile(bool, caption)) for caption in captions] == list(words)
            assert scores[row].tolist() == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_roll_outs_follow_the_models_distribution_or_its_best_word(device):
    class Fixed(Captioner):
        def step(self, context, state, words):
            return torch.tensor([0.1, 0.2, 0.2, 0.15, 0.35], device=device).log().repeat(len(words), 1), ()

    torch.manual_seed(0)
    captions = roll_out(Fixed(), {}, torch.arange(6000, device=device) == 0, steps=3)
    assert captions[0].tolist() == [4, 4, 4]
    assert (captions[:, 0].bincount() / 6000).tolist() == pytest.approx([1 / 6, 0, 0, 1 / 4, 7 / 12], abs=0.02)
    assert not captions[captions[:, 0] == END].any()
