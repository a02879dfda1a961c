"""The time that a run's consensus takes for each validation video, with today's sampling and that of version 0.2.

python -m benchmarks.training.consensus RUN... [--videos 20] [--device cpu]
"""

import argparse
from functools import partial

from benchmarks.measure import machine, median_seconds
from reelcache.devices import choose_device
from reelcache.train.data.corpus import read_corpus
from reelcache.train.predict import Predictor
from reelcache.train.trained import TrainedRun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--videos", type=int, default=20)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    print(machine(choose_device(options.device)))
    for folder in options.runs:
        run = TrainedRun.read(folder)
        store = run.open_store(None)
        examples = read_corpus(store, run.features, "val").examples[: options.videos]
        for sampling in ("today's", "version 0.2's"):
            run.has_first_consensus = sampling != "today's"
            seconds = median_seconds(partial(Predictor(run, device=options.device).ranked, store, examples, run.search))
            print(f"{folder}, {run.search.describe()}, {sampling} sampling: {seconds / len(examples):.3f} s a video")


if __name__ == "__main__":
    main()
