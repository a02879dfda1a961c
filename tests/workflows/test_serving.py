"""A loaded captioner, several captions of one file, and the captions of stored items."""

import csv
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from clips import write_clip
from commands import reelcache_in_process
from own_extractors import CRASHES
from toy_store import SMALL

import reelcache
from reelcache import ReelcacheError
from reelcache.extract.backends.step import BatchStep

CAPTIONS = ["a dark clip", "a very bright clip"]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Even clips show a number of one bit, and odd ones a number of nine."""
    folder = tmp_path_factory.mktemp("serving")
    (folder / "videos").mkdir()
    rows = ["id,caption,split"]
    for number in range(10):
        write_clip(folder / "videos" / f"v{number}.mp4", [[1, 511][number % 2]] * (6 + number))
        rows.append(f"v{number},{CAPTIONS[number % 2]},{'train' if number < 8 else 'test'}")
    (folder / "captions.csv").write_text("\n".join(rows))
    features = ["n=own_extractors:Numbers", "light=own_extractors:Brightness", "twice=own_extractors:Doubled"]
    reelcache.extract_features(folder / "videos", folder / "store", features, workers=1, device="cpu")
    reelcache.annotate(folder / "store", folder / "captions.csv")
    settings = SMALL | {"epochs": 30, "candidates": 0, "min_count": 1}
    reelcache.train_captioner(folder / "store", folder / "run", settings=settings, device="cpu")
    return folder


@pytest.fixture(autouse=True)
def in_the_folder(prepared, monkeypatch):
    monkeypatch.chdir(prepared)


def assert_same_ranking(found, expected):
    assert [one.caption for one in found] == [one.caption for one in expected]
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("device", "settings"), [("cpu", {"candidates": 30}), pytest.param("cuda", {"beam": 3}, marks=pytest.mark.gpu)]
)
def test_paths_bytes_batches_and_stored_items_get_the_same_captions_and_scores(prepared, device, settings):
    options = {"settings": settings, "device": device}
    stored = reelcache.caption_files("run", "store", top=3, **options).top
    batch = reelcache.caption_files("run", ["videos/v8.mp4", "videos/v9.mp4"], top=3, **options).top
    with reelcache.load_captioner("run", **options) as captioner:
        for item, caption in zip(("v8", "v9"), CAPTIONS, strict=True):
            path = prepared / "videos" / f"{item}.mp4"
            assert captioner.caption(path) == captioner.caption(path.read_bytes()) == caption
            assert_same_ranking(captioner.top(path, 3), stored[item])
            assert_same_ranking(batch[f"videos/{item}.mp4"], stored[item])


def test_calls_load_nothing_and_closing_leaves_no_process(monkeypatch):
    def readers():
        return set(psutil.Process().children()) - others

    others, before = set(psutil.Process().children()), torch.backends.cudnn.conv.fp32_precision
    with reelcache.load_captioner("run") as captioner:
        started = readers()
        monkeypatch.delattr(BatchStep, "__init__")
        monkeypatch.delattr("reelcache.train.trained.TrainedRun.load")
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(captioner.caption, [f"videos/v{number}.mp4" for number in range(8)])) == CAPTIONS * 4
        assert readers() == started and len(started) == 1
        assert torch.backends.cudnn.conv.fp32_precision == before
    assert not readers()
    with pytest.raises(ReelcacheError, match="is closed"):
        captioner.caption("videos/v0.mp4")


def test_a_bad_file_or_an_interruption_costs_only_its_own_call(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_clip(tmp_path / "crash.mp4", [CRASHES] * 5)
    bad = [(b"no video", "the bytes"), (b"", "empty"), ("gone.mp4", "gone.mp4"), (tmp_path / "crash.mp4", "crashed")]
    with reelcache.load_captioner("run") as captioner:
        for media, message in [*bad, (["videos/v0.mp4"], "not a list")]:
            with pytest.raises(ReelcacheError, match=message):
                captioner.caption(media)
            assert captioner.caption("videos/v1.mp4") == CAPTIONS[1]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(BatchStep, "__call__", interrupt)
            captioner.caption("videos/v1.mp4")
        assert captioner.caption("videos/v0.mp4") == CAPTIONS[0]
        with monkeypatch.context() as patch, pytest.raises(ReelcacheError, match="after the fork"):
            patch.setattr(os, "getpid", lambda: 1)
            captioner.caption("videos/v0.mp4")


def test_top_widens_the_beam_and_is_printed_and_written_with_its_scores(tmp_path):
    printed = [
        line.split("\t") for line in reelcache_in_process("caption", "run", "store", "--top", 4).stdout.splitlines()
    ]
    names, captions, scores = zip(*printed[:4], strict=True)
    assert (len(printed), set(names), captions[0], len(set(captions))) == (40, {"v0"}, CAPTIONS[0], 4)
    assert list(map(float, scores)) == sorted(map(float, scores), reverse=True) and float(scores[0]) < 0
    for name in ("top.csv", "top.json"):
        reelcache_in_process("caption", "run", "store", "--top", 4, "--out", tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "top.csv").read_text("utf-8-sig").splitlines()))
    assert [[row["id"], row["caption"], f"{float(row['score']):.4f}"] for row in rows] == printed
    assert tuple(one["caption"] for one in json.loads((tmp_path / "top.json").read_text())["v0"]) == captions


def test_a_packed_store_is_captioned_and_an_item_without_the_features_is_named(tmp_path):
    store = shutil.copytree("store", tmp_path / "store")
    reelcache.extract_features(write_clip(tmp_path / "late.mp4"), store, "n=own_extractors:Numbers")
    reelcache.pack_stores([store], tmp_path / "packed.h5")
    result = reelcache.caption_files("run", tmp_path / "packed.h5")
    assert result.captions == {f"v{number}": CAPTIONS[number % 2] for number in range(10)}
    assert result.failures == {"late": "light has not been extracted for it"}


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["store", "videos"], {}, "give it by itself"),
        (["store"], {"every": 1}, "not for a store"),
        (["store"], {"out": "o.srt"}, "not for a store"),
        (["store"], {"top": 0}, "--top 0 must be"),
        (["videos/v0.mp4"], {"out": "o.vtt", "top": 2}, "Leave out --top"),
    ],
)
def test_options_that_do_not_go_together_are_refused(sources, options, message):
    with pytest.raises(ReelcacheError, match=message):
        reelcache.caption_files("run", sources, **options)


def test_a_store_of_other_features_is_refused(toy_store):
    with pytest.raises(ReelcacheError, match="lacks the feature"):
        reelcache.caption_files("run", toy_store)
