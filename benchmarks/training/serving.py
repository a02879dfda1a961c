"""A call to a loaded captioner, beside a file's share of one `caption_files` of them all.

python -m benchmarks.training.serving RUN VIDEO_FOLDER [--files 20] [--repeats 3] [--device cpu]
"""

import argparse
from pathlib import Path

import reelcache
from benchmarks.measure import machine, median_seconds
from reelcache.devices import choose_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("videos", type=Path)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    first, *files = sorted(map(str, options.videos.iterdir()))[: options.files + 1]
    in_batch: dict[str, str] = {}
    by_call: dict[str, str] = {}

    def batch(paths: list[str]) -> None:
        in_batch.update(reelcache.caption_files(options.run, paths, device=options.device).captions)

    with reelcache.load_captioner(options.run, device=options.device) as captioner:
        by_call[first] = captioner.caption(first)
        calls = median_seconds(lambda: by_call.update({one: captioner.caption(one) for one in files}), options.repeats)
    alone = median_seconds(lambda: batch([first]), options.repeats)
    together = median_seconds(lambda: batch(files), options.repeats)
    call, share, further = calls / len(files), together / len(files), (together - alone) / (len(files) - 1)
    print(machine(choose_device(options.device)))
    print(f"caption_files of one file: {alone:.3f} s")
    print(f"A call to a loaded captioner: {call:.3f} s")
    print(f"A file's share of a batch of {len(files)}: {share:.3f} s. A call costs {call / share:.2f} times that")
    print(f"The same without the batch's loading: {further:.3f} s. A call costs {call / further:.2f} times that")
    print(f"The same caption for {sum(by_call[file] == in_batch[file] for file in files)} of {len(files)} files")


if __name__ == "__main__":
    main()
