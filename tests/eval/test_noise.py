"""A score's noise is that of its videos."""

import numpy as np
import pytest
from toy_store import provenance

from reelcache import compare_captions, score_captions
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.eval.bootstrap import Bootstrap

WORDS = np.array([f"w{number}" for number in range(200)])


def spoken(random, references, skills):
    """Each video has its own share of right words."""
    right = random.random(references.shape) < skills[:, None, None]
    words = np.where(right, references, random.choice(WORDS, references.shape))
    return {f"v{video}@{span}-{span + 1}": " ".join(words[video, span]) for video, span in np.ndindex(words.shape[:2])}


def share_called_different(trials, advantage, videos=20, spans=6):
    random, different = np.random.default_rng(0), 0
    for _ in range(trials):
        words = random.choice(WORDS, (videos, spans, 8))
        references = {key: [text] for key, text in spoken(random, words, np.ones(videos)).items()}
        a, b = (spoken(random, words, random.uniform(0.3, 0.9, videos) + more) for more in (0, advantage))
        different += compare_captions(a, b, references, meteor=False).metrics["CIDEr"].beyond_noise
    return different / trials


def test_equal_systems_with_correlated_spans_are_seldom_called_different():
    assert share_called_different(400, advantage=0) <= 0.08


def test_a_better_system_is_called_different():
    assert share_called_different(20, advantage=0.3) >= 0.9


def test_the_interval_of_a_few_videos_is_students():
    values = np.random.default_rng(0).normal(size=15)
    bootstrap = Bootstrap(np.repeat(np.arange(15), 4).tolist())
    low, high = bootstrap.interval(bootstrap.sums(np.repeat(values, 4)[:, None]) / 60)
    assert (high - low) / 2 == pytest.approx(2.145 * values.std(ddof=1) / 15**0.5, rel=0.06)


def test_cuts_of_one_file_count_as_one_video(tmp_path):
    with (store := create_store(tmp_path)).writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        for number in range(40):
            source = Source(hash=str(number // 8), start_seconds=number, end_seconds=number + 1)
            writer.add("look", f"v{number}", {"values": [[1.0]]}, source)
            writer.annotate(f"v{number}", Annotation((f"w{number} runs",), "test"))
    some, every = ({f"v{n}": f"w{n} runs" if n < right else "no" for n in range(40)} for right in (16, 40))
    low, high = score_captions(some, store, meteor=False).intervals["ROUGE_L"]
    assert low < 0.1 and high > 0.7
    found = compare_captions(some, every, store, meteor=False)
    assert not found.metrics["CIDEr"].beyond_noise and "fewer than 10 videos" in found.warnings[0]
