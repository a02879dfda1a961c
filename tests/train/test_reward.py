import numpy as np
import pytest
import torch

from reelcache.cache_schema.examples import whole_items
from reelcache.eval.metrics import References, bleu
from reelcache.models.vocabulary import Vocabulary
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import Corpus
from reelcache.train.objectives.losses import advantage
from reelcache.train.objectives.reward import CiderReward


def sentences(random, count):
    return [list(random.choice(list("abcdef"), random.integers(1, 9))) for _ in range(count)]


def coco_cider(references, hypotheses):
    scorer = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    texts = [
        {n: [" ".join([*words, "END"]) for words in each] for n, each in enumerate(side)}
        for side in (references, hypotheses)
    ]
    return scorer.compute_score(*texts)[1]


def reward_for(references, device="cpu", bleu_weight=0):
    corpus = Corpus(whole_items(map(str, range(len(references)))), references)
    vocabulary = Vocabulary.count([list("abcdefz")], 1)
    return CiderReward(CaptionTable(corpus, vocabulary, 10), torch.device(device), bleu_weight), vocabulary


@pytest.mark.parametrize("seed", range(3))
def test_reward_equals_pycocoevalcaps_cider_and_our_scorers(seed, device):
    random = np.random.default_rng(seed)
    references = [sentences(random, random.integers(1, 6)) for _ in range(12)]
    hypotheses = [[], list("zzaz"), list("aaaaaaaaaa"), references[3][0], *sentences(random, 8)]
    reward, vocabulary = reward_for(references, device)
    order = random.permutation(12)
    ids = torch.from_numpy(vocabulary.encode(hypotheses, 10)[order]).to(device)
    found = reward(torch.from_numpy(order).to(device), ids[:, None])[:, 0].cpu()
    np.testing.assert_allclose(found, coco_cider(references, [[words] for words in hypotheses])[order], atol=1e-5)
    scorer = References({n: [[*words, "END"] for words in each] for n, each in enumerate(references)})
    ours = scorer.score({n: [*words, "END"] for n, words in enumerate(hypotheses)}).per_item["CIDEr"]
    np.testing.assert_allclose(found, ours[order], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_weight_adds_the_scorers_bleu_with_one_more_match_of_each_order(seed, device):
    random = np.random.default_rng(seed)
    references = [sentences(random, random.integers(1, 6)) for _ in range(12)]
    hypotheses = [[], list("zzaz"), list("aaaaaaaaaa"), references[3][0], *sentences(random, 8)]
    (plain, vocabulary), (mixed, _) = (reward_for(references, device, weight) for weight in (0, 2))
    given = torch.arange(12, device=device), torch.from_numpy(vocabulary.encode(hypotheses, 10)).to(device)[:, None]
    scorer = References({n: [[*words, "END"] for words in each] for n, each in enumerate(references)})
    counts = scorer.score({n: [*words, "END"] for n, words in enumerate(hypotheses)}).bleu_counts
    expected = bleu(counts + (np.arange(10) < 8))["Bleu_4"]
    np.testing.assert_allclose((mixed(*given) - plain(*given))[:, 0].cpu(), 2 * expected, atol=1e-5)


def test_caption_weights_favour_the_captions_that_agree_with_the_others():
    references = [[list("abc"), list("abc"), list("zz")], [list("de")], [list("ff"), list("fe")]]
    weights = reward_for(references)[0].caption_weights()
    assert weights[0] == weights[1] > weights[4] > weights[2] == 0
    assert weights[3] == 1
    assert weights.mean() == pytest.approx(1)


def test_baselines():
    rewards = torch.tensor([[1.0, 2.0, 6.0]])
    assert advantage(rewards, greedy=True).tolist() == [[-5, -4]]
    assert advantage(rewards, greedy=False).tolist() == [[-3, -1.5, 4.5]]


def test_a_video_with_many_captions_is_scored_rightly_and_pads_no_other(monkeypatch):
    random = np.random.default_rng(0)
    references = [sentences(random, 60 if video == 7 else 1) for video in range(100)]
    hypotheses, weights = sentences(random, 100), reward_for(references)[0].caption_weights()
    monkeypatch.setattr("reelcache.train.objectives.reward._PREPARING_ELEMENTS", 30_000)
    reward, vocabulary = reward_for(references)
    assert len(reward._references) == len(reward._norms) == 159
    found = reward(torch.arange(100), torch.from_numpy(vocabulary.encode(hypotheses, 10))[:, None])[:, 0]
    np.testing.assert_allclose(found, coco_cider(references, [[words] for words in hypotheses]), atol=1e-5)
    np.testing.assert_allclose(reward.caption_weights(), weights, rtol=1e-5)
