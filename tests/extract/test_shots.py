"""Where `shots` parts a video, and where it must not."""

import numpy as np
import pytest
from clips import scene, write_clip
from PIL import Image

from reelcache import extract_features, open_store
from reelcache.extract.kinds import shots
from reelcache.extract.media.frames.shot_boundaries import SIZE, find_boundaries


def starts(*parts):
    frames = np.concatenate(parts).clip(0, 255).astype(np.uint8)
    return find_boundaries(frames, np.arange(len(frames)) / 25).tolist()


def ramp(count):
    return np.linspace(0, 1, count)[:, None, None, None]


def test_a_cut_is_found_to_the_frame():
    assert starts(scene(1), scene(2, 10), scene(3)) == [50, 60]
    assert starts(*(np.full((20, *SIZE, 3), colour) for colour in ([200, 0, 0], [0, 200, 0]))) == [20]


@pytest.mark.parametrize("level", [0, 255])
def test_a_fade_through_a_plain_colour_is_one_boundary(level):
    one, other = scene(1), scene(2)
    one[-12:] += (level - one[-12:]) * ramp(12)
    other[:12] += (level - other[:12]) * (1 - ramp(12))
    assert starts(one, other) == [pytest.approx(50, abs=1)]


def test_a_dissolve_is_one_boundary_and_a_long_blank_is_a_shot():
    one, other = scene(1), scene(2)
    assert starts(one[:30], one[30:] * (1 - ramp(20)) + other[:20] * ramp(20), other[20:]) == [pytest.approx(40, abs=3)]
    assert starts(one, np.zeros((75, *SIZE, 3)), other) == [50, 125]


@pytest.mark.parametrize("added", [[255], [255, 255, 255], [120, 90, 60, 30, 10]])
def test_a_flash_is_no_boundary(added):
    frames = scene(1)
    frames[20 : 20 + len(added)] += np.array(added)[:, None, None, None]
    assert starts(frames) == []


def test_neither_is_a_quick_pan_a_jolt_or_a_lamp():
    assert starts(scene(1, speeds=[0] * 20 + [9] * 10 + [0] * 20)) == []
    assert starts(scene(1, speeds=[0] * 25 + [7] + [0] * 24)) == []
    assert starts(scene(1)[:25] * 0.5, scene(1)[25:]) == []


def test_blocks_change_nothing(monkeypatch):
    frames = np.concatenate([scene(seed, 20 + 7 * seed) for seed in range(12)]).astype(np.uint8)
    fields = {"thumbnails": frames, "times": np.arange(len(frames)) / 10}
    whole = shots.Shots().finish(fields)
    monkeypatch.setattr("reelcache.extract.media.frames.shot_boundaries._BLOCK_FRAMES", 47)
    assert len(whole["times"]) == 12
    np.testing.assert_array_equal(shots.Shots().finish(fields)["times"], whole["times"])


def test_the_store_has_each_shots_start_and_end_on_its_items_clock(tmp_path):
    frames = np.concatenate([scene(1, 30), scene(2, 45), scene(3, 25)]).astype(np.uint8)
    write_clip(tmp_path / "film.mp4", range(100), size=SIZE[::-1], draw=lambda number, *_: frames[number])
    Image.fromarray(frames[0]).save(tmp_path / "still.png")
    (tmp_path / "list.csv").write_text("id,path,start,end\nall,film.mp4,,\ncut,film.mp4,2,3.6\nstill,still.png,,\n")
    extract_features(tmp_path / "list.csv", tmp_path / "store", "shots", workers=1)
    found = open_store(tmp_path / "store")["shots"]
    for item, edges in (("all", [0, 1.2, 3, 4]), ("cut", [0, 1, 1.6])):
        np.testing.assert_allclose([found[item]["times"], found[item]["end_times"]], [edges[:-1], edges[1:]])
    assert found.records["still"].status == "absent"
