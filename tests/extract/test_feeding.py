"""The way of rows from a reader process to the network, and back from the device."""

import os
import signal
import threading
from dataclasses import dataclass
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from reelcache import Extractor, Frames, extract_features, open_store
from reelcache.extract.backends import forms
from reelcache.extract.readers.handle import ReaderHandle
from reelcache.extract.readers.process import ReaderSetup

DEADLY_LEVEL = 77


def grey_pictures(folder, levels, side=64):
    folder.mkdir()
    for level in levels:
        Image.new("RGB", (side, side), (level,) * 3).save(folder / f"{level:03}.png")
    return folder


def stored_levels(store):
    feature = open_store(store)["n"]
    return {int(item_id): item["values"].item() for item_id, item in feature.read_many(feature.ids)}


@dataclass(frozen=True, kw_only=True)
class Level(Extractor):
    def input(self):
        return Frames(frames=1)

    def forward(self, frames):
        return {"values": frames[:, 0, -1, -1:].float()}


@pytest.fixture
def extract(monkeypatch, tmp_path):
    def run(cls, pictures, **options):
        monkeypatch.setattr("reelcache.extract.registry.kinds", lambda: {"n": cls})
        monkeypatch.setattr("reelcache.extract.registry.import_class", lambda target: target)
        return extract_features(pictures, tmp_path / "store", "n", **{"device": "cpu", "workers": 1} | options)

    return run


@pytest.mark.parametrize(("count", "side"), [(200, 300), (3, 3400)], ids=["in groups", "beyond the shared memory"])
def test_each_picture_keeps_its_own_pixels(extract, tmp_path, count, side):
    assert not extract(Level, grey_pictures(tmp_path / "in", range(count), side)).failures
    assert stored_levels(tmp_path / "store") == {level: level for level in range(count)}


def test_a_crash_in_a_group_of_pictures_costs_the_one_that_caused_it(extract, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Deadly(Extractor):
        def input(self):
            return Frames(frames=1)

        def prepare(self, frames):
            if frames[0, 0, 0, 0] == DEADLY_LEVEL:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"values": frames[:, 0, 0, :1]}

    failures = extract(Deadly, grey_pictures(tmp_path / "in", range(150))).failures
    assert list(failures) == ["077"] and "crashed" in open_store(tmp_path / "store")["n"].records["077"].reason
    assert stored_levels(tmp_path / "store") == {level: level for level in range(150) if level != DEADLY_LEVEL}


def test_a_network_that_changes_its_input_gets_a_copy_for_each_try(extract, tmp_path):
    class InPlace(Level):
        def forward(self, frames):
            frames += 1
            if len(frames) > 2:
                raise RuntimeError("can't allocate memory")
            return super().forward(frames)

    extract(InPlace, grey_pictures(tmp_path / "in", range(8)))
    assert stored_levels(tmp_path / "store") == {level: level + 1 for level in range(8)}


def test_dasks_setting_of_the_allocator_does_not_reach_a_reader(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    setup = ReaderSetup(wants={}, preparers=b"", import_path=[], reader="pyav", accept_partial=False, threads=1)
    with mock.patch("subprocess.Popen") as start:
        ReaderHandle(setup, stall_seconds=1).close()
    assert int(start.call_args.kwargs["env"]["MALLOC_TRIM_THRESHOLD_"]) >= 100 << 20


def test_no_reader_outlives_a_network_that_fails_to_load(extract, tmp_path):
    class Unloadable(Level):
        def network(self):
            raise KeyError("no such layer")

    before = psutil.Process().children()
    with pytest.raises(KeyError):
        extract(Unloadable, grey_pictures(tmp_path / "in", [1]))
    assert psutil.Process().children() == before


@pytest.mark.skipif(torch.cuda.is_available(), reason="it takes the pretend GPU")
@pytest.mark.gpu
def test_the_second_gpu_is_the_one_that_is_waited_for(extract, tmp_path):
    """As in CUDA, an event with no stream belongs to the thread's current device, which is GPU 0 at first."""
    waits = []

    class Event:
        def __init__(self, **_):
            self.synchronize = lambda: None

        def record(self, stream=0):
            waits.append((threading.current_thread() is threading.main_thread(), stream))

    with mock.patch.multiple(torch.cuda, device_count=lambda: 2, Event=Event, current_stream=lambda gpu: gpu.index):
        extract(Level, grey_pictures(tmp_path / "in", range(3)), device="cuda:1")
    assert set(waits) == {(True, 1), (False, 1)}


def test_a_derived_feature_runs_in_bfloat16_when_asked(extract, tmp_path, monkeypatch):
    from reelcache import Stored

    class Doubling(torch.nn.Module):
        def forward(self, rows):
            return {"values": torch.nn.functional.linear(rows, torch.full((1, 1), 2.0))}

    class Derived(Extractor):
        def input(self):
            return Stored(feature="n")

        def network(self):
            return Doubling()

    extract(Level, grey_pictures(tmp_path / "in", range(1, 4)))
    monkeypatch.setattr(forms, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr("reelcache.extract.backends.chooser._CLEARLY_SLOWER", np.inf)
    monkeypatch.setattr("reelcache.extract.registry.kinds", lambda: {"d": Derived})
    extract_features([], tmp_path / "store", "d", device="cpu", bfloat16=True)
    derived = open_store(tmp_path / "store")["d"]
    assert derived.provenance.notes["precision"] == "bfloat16" and derived["003"]["values"].item() == 6
