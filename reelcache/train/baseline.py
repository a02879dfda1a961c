"""Tells whether a run has learnt anything, by comparing it with one caption for every video."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from reelcache.cache_schema.store import Store
from reelcache.captions.tokenizer import tokenize
from reelcache.eval.bootstrap import Bootstrap
from reelcache.eval.consensus import rank_by_consensus
from reelcache.eval.metrics import References
from reelcache.ngrams import DocumentFrequencies
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.maps import evenly
from reelcache.train.data.training_data import TrainingData
from reelcache.train.predict import predict
from reelcache.train.trained import TrainedRun

logger = logging.getLogger(__name__)

_MOST_SCORED, _MOST_SEARCHED, _MOST_CAPTIONS = 300, 1000, 2000
_FEWEST_VIDEOS = 10


@dataclass(frozen=True)
class BaselineComparison:
    """The CIDEr of a run and that of one caption for everything, as fractions, on some validation ``videos``.

    ``gain_interval`` is the paired 95% interval of their difference.
    """

    videos: int
    cider: float
    baseline_cider: float
    gain_interval: tuple[float, float]

    def describe(self) -> str:
        return (
            f"On {self.videos:,} validation videos it has CIDEr {100 * self.cider:.1f}, "
            f"and one caption for everything {100 * self.baseline_cider:.1f}."
        )


def compare_with_baseline(run: TrainedRun, store: Store, data: TrainingData, device: str) -> BaselineComparison | None:
    """By the run's own search, with a warning unless it is ahead beyond noise. CIDEr needs at least two videos."""
    rows = evenly(len(data.val.ids), _MOST_SCORED)
    val = Corpus([data.val.examples[row] for row in rows], [data.val.captions[row] for row in rows])
    if len(set(val.items)) < 2:
        logger.warning("The run may have learnt nothing: one validation video is too few to tell. %s", _advice(run))
        return None
    references = References(dict(zip(val.ids, val.captions, strict=True)))
    found = predict(run, store, val.examples, search=run.search, device=device)
    ours = references.score({example.id: tokenize(text) for example, text in found.items()})
    baseline = references.score(dict.fromkeys(val.ids, _best_for_all(data.documents)))
    bootstrap = Bootstrap(val.items)
    interval = bootstrap.interval(bootstrap.scores(ours)["CIDEr"] - bootstrap.scores(baseline)["CIDEr"])
    comparison = BaselineComparison(bootstrap.videos, ours.corpus["CIDEr"], baseline.corpus["CIDEr"], interval)
    if doubt := _doubt(comparison):
        logger.warning("%s %s", doubt, _advice(run))
    return comparison


def _best_for_all(captions: Sequence[Sequence[Sequence[str]]]) -> list[str]:
    """The training caption that agrees most with the others."""
    documents = [captions[row] for row in evenly(len(captions), _MOST_SEARCHED)]
    flat = [caption for document in documents for caption in document]
    some = [flat[row] for row in evenly(len(flat), _MOST_CAPTIONS)]
    return rank_by_consensus(some, some, DocumentFrequencies.of_documents(documents))[0][0]


def _doubt(comparison: BaselineComparison) -> str:
    if comparison.gain_interval[0] > 0:
        return ""
    if comparison.videos < _FEWEST_VIDEOS:
        return (
            f"The run may have learnt nothing: {comparison.videos} validation videos are too few to show that it "
            "beats one caption for everything."
        )
    if comparison.cider <= comparison.baseline_cider:
        return "The run has learnt nothing: it is no better than one caption for everything."
    return "The run may have learnt nothing: its lead over one caption for everything is within noise."


def _advice(run: TrainedRun) -> str:
    if run.sentences:
        return "Give more sentences, and ones that are worded like the captions and are about such videos."
    more = "add sentences about such videos with --sentences FILE"
    if not any(entry.joint for entry in run.inputs):
        more = "train with the word prior, on a feature with a text side such as `look`"
    return (
        f"Check that the captions belong to their videos. Then caption more videos, {more}, "
        "or let a pretrained model caption them with `reelcache caption hf:MODEL`."
    )
