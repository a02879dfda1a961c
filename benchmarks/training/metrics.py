"""Times BLEU, ROUGE-L and CIDEr-D from raw captions, tokenizing included, beside pycocoevalcap (which needs Java).

python -m benchmarks.training.metrics PREDICTIONS.json test_videodatainfo.json.zip
"""

import argparse
import statistics
import time

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from reelcache.captions import tokenizer
from reelcache.captions.files import read_captions
from reelcache.eval.metrics import References

Captions = dict[str, list[str]]


def ours(hyps: Captions, refs: Captions) -> list[float]:
    tokenizer._split_word.cache_clear()  # Or later repeats would start with every word known.
    references = References({item: [tokenizer.tokenize(text) for text in texts] for item, texts in refs.items()})
    return list(references.score({item: tokenizer.tokenize(texts[0]) for item, texts in hyps.items()}).corpus.values())


def theirs(hyps: Captions, refs: Captions) -> list[float]:
    res, gts = (
        PTBTokenizer().tokenize({item: [{"caption": text} for text in texts] for item, texts in side.items()})
        for side in (hyps, refs)
    )
    bleus = Bleu(4).compute_score(gts, res, verbose=0)[0]
    return [*bleus, Rouge().compute_score(gts, res)[0], Cider().compute_score(gts, res)[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions")
    parser.add_argument("references")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    hyps = {item: entry.captions for item, entry in read_captions(arguments.predictions).entries.items()}
    entries = read_captions(arguments.references).entries
    refs = {item: entries[item].captions for item in hyps}

    scorers = {"reelcache": ours, "pycocoevalcap": theirs}
    seconds: dict[str, list[float]] = {name: [] for name in scorers}
    scores = {}
    for _ in range(arguments.repeats):
        for name, scorer in scorers.items():
            started = time.perf_counter()
            scores[name] = scorer(hyps, refs)
            seconds[name].append(time.perf_counter() - started)

    print(f"{len(hyps):,} items, {sum(map(len, refs.values())):,} references, median of {arguments.repeats}")
    for name, times in seconds.items():
        print(f"{name:14} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")
    ratio = statistics.median(seconds["pycocoevalcap"]) / statistics.median(seconds["reelcache"])
    gap = max(abs(a - b) for a, b in zip(*scores.values(), strict=True))
    print(f"{ratio:.1f} times as fast; the scores differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
