import numpy as np
import pytest
from caption_data import GOLDEN, coco_scores
from hypothesis import given
from hypothesis import strategies as st

from reelcache.errors import ReelcacheError
from reelcache.eval.metrics import References

REFS = {item: [text.split() for text in texts] for item, texts in GOLDEN["references"].items()}
HYPS = {item: texts[0].split() for item, texts in GOLDEN["hypotheses"].items()}


def assert_matches_pycocoevalcap(refs, hyps):
    scores = References(refs).score(hyps)
    assert scores.ids == list(hyps)
    for key, (corpus, per_item) in coco_scores(refs, hyps).items():
        assert scores.corpus[key] == pytest.approx(corpus, abs=1e-9), key
        np.testing.assert_allclose(scores.per_item[key], per_item, atol=1e-9, rtol=0, err_msg=key)


def test_golden_example():
    scores = References(REFS).score(HYPS)
    names = ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr-D"]
    assert list(scores.corpus) == ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    for key, name in zip(scores.corpus, names, strict=True):
        assert scores.corpus[key] == pytest.approx(GOLDEN["scores"][name]["corpus"], abs=1e-12)
        np.testing.assert_allclose(scores.per_item[key], GOLDEN["scores"][name]["per_video"], atol=1e-12)


def sentences(words, **sizes):
    return st.lists(st.sampled_from(words), **sizes)


@given(
    st.lists(
        st.tuples(st.lists(sentences("abcd", max_size=9), min_size=1, max_size=4), sentences("abcdxy", max_size=9)),
        min_size=1,
        max_size=6,
    ).filter(lambda items: any(any(refs) for refs, _ in items))
)
def test_matches_pycocoevalcap_with_repeats_unseen_words_and_empty_sentences(items):
    refs, hyps = ({str(index): item[side] for index, item in enumerate(items)} for side in (0, 1))
    assert_matches_pycocoevalcap(refs, dict(reversed(hyps.items())))


def test_matches_pycocoevalcap_on_paragraphs():
    rng = np.random.default_rng(0)
    lengths = [1, 62, 63, 64, 126, 127, 200]
    refs = {str(size): [list(rng.choice(list("abcdef"), length)) for length in (5, 70, 150)] for size in lengths}
    assert_matches_pycocoevalcap(refs, {str(size): list(rng.choice(list("abcdex"), size)) for size in lengths})


def test_references_without_any_word_score_zero():
    assert References({"a": [[]], "b": [[]]}).score({"a": ["x"], "b": ["y"]}).corpus["CIDEr"] == 0


def test_pairs_may_repeat_ids_and_keep_the_prepared_frequencies():
    references = References(REFS)
    whole = references.score(HYPS).per_item["CIDEr"]
    pairs = references.score_pairs(["v2", "v1", "v2"], [HYPS["v2"], HYPS["v1"], []])
    np.testing.assert_allclose(pairs.per_item["CIDEr"], [whole[1], whole[0], 0])


def test_misuse_is_refused():
    with pytest.raises(ReelcacheError, match="No references for 'v9'"):
        References(REFS).score({"v9": ["a"]})
    with pytest.raises(ReelcacheError, match="none for 'a'"):
        References({"a": []})
    with pytest.raises(TypeError, match="list of tokens"):
        References(REFS).score({"v1": "a man"})
