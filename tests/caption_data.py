"""Captions and independent scores for the tests of the tokenizer and the metrics."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

GOLDEN = json.loads((Path(__file__).parent / "eval" / "metrics.golden.json").read_text(encoding="utf-8"))
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")


def stanford_tokens(captions):
    """What pycocoevalcap's tokenizer gives, without the file that it writes into its own folder."""
    ptb = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    jar = Path(ptb.__file__).with_name(ptb.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "\n".join(" ".join(caption.split()) for caption in captions)
    lines = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.decode().split("\n")
    return [[word for word in line.split(" ") if word and word not in ptb.PUNCTUATIONS] for line in lines]


def coco_scores(refs, hyps):
    """pycocoevalcap's corpus and per-item scores for tokenized captions."""
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    gts = {item: [" ".join(tokens) for tokens in refs[item]] for item in hyps}
    res = {item: [" ".join(tokens)] for item, tokens in hyps.items()}
    bleus = zip(*Bleu(4).compute_score(gts, res, verbose=0), strict=True)
    found = {f"Bleu_{order}": pair for order, pair in enumerate(bleus, 1)}
    return found | {"ROUGE_L": Rouge().compute_score(gts, res), "CIDEr": Cider().compute_score(gts, res)}
