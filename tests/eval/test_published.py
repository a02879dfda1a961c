import json

import numpy as np
import pytest
from caption_data import coco_scores, needs_java, stanford_tokens

from reelcache.captions.files import read_captions
from reelcache.captions.tokenizer import tokenize
from reelcache.eval.scoring import score_captions


def headline(report):
    return [report.corpus[key] for key in ("Bleu_4", "ROUGE_L", "CIDEr")]


@pytest.mark.parametrize("meteor", [False, pytest.param(True, marks=needs_java)])
def test_coco_example(real_data, meteor):
    if meteor:
        pytest.importorskip("pycocoevalcap")
    files = (real_data / f"scores/coco_fakecap_{name}.json" for name in ("predictions", "references"))
    report = score_captions(*files, meteor=meteor)
    assert headline(report) == pytest.approx([0.1908, 0.3963, 0.5998], abs=1e-4)
    if meteor:
        low, high = report.intervals["METEOR"]
        assert low < report.corpus["METEOR"] < high
        assert report.corpus["METEOR"] == pytest.approx(0.195, abs=5e-4)


def test_nacf_on_msrvtt_video_by_video(real_data):
    predictions = real_data / "scores/msrvtt_nacf_predictions.json"
    references = real_data / "msrvtt/test_videodatainfo.json.zip"
    report = score_captions(predictions, references, meteor=False)
    assert headline(report) == pytest.approx([0.4203, 0.6220, 0.5143], abs=1e-4)
    published = json.loads((real_data / "scores/msrvtt_nacf_per_video.json").read_text())
    # The authors' CIDEr differs from pycocoevalcap's on 33 videos, so that one is checked against pycocoevalcap alone.
    for key in report.per_item.keys() - {"CIDEr"}:
        np.testing.assert_allclose(report.per_item[key], [published[item][key] for item in report.ids], atol=1e-6)
    entries = read_captions(references).entries
    refs = {item: [tokenize(caption) for caption in entries[item].captions] for item in report.ids}
    hyps = dict(zip(report.ids, map(tokenize, report.captions), strict=True))
    for key, (_, per_item) in coco_scores(refs, hyps).items():
        np.testing.assert_allclose(report.per_item[key], per_item, atol=1e-9, err_msg=key)


@needs_java
def test_tokenizer_matches_stanford_on_real_captions(real_data):
    patterns = [
        "msvd/sents_*",
        "msvd/*.csv",
        "msrvtt/*.zip",
        "flickr8k/*.token.txt",
        "scores/*ns.json",
        "scores/*es.json",
    ]
    files = [read_captions(path) for pattern in patterns for path in sorted(real_data.glob(pattern))]
    captions = [caption for file in files for entry in file.entries.values() for caption in entry.captions]
    assert len(captions) > 330_000
    pairs = zip(captions, stanford_tokens(captions), strict=False)
    assert sum(tokenize(caption) == tokens for caption, tokens in pairs) >= 0.9995 * len(captions)
