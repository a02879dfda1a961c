"""Which frames each rule picks, and the pixels they come with."""

import math
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import frame_numbers, read_all, read_one, tone, write_clip
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.inputs import Audio, Frames, Windows
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.frames import pictures, resizing, sampling
from reelcache.extract.media.frames.keyframes import KeyframeRanking
from reelcache.extract.media.packets import container
from reelcache.extract.media.read import frames_at, probe, read_clip

WANTS = {
    "timed": Frames(fps=3, short_side=32, crop=(32, 32)),
    "spread": Frames(frames=7),
    "keyframes": Frames(keyframes=3),
    "windows": Windows(length=4, stride=3, size=(20, 30), interpolation="fast_bilinear"),
    "sound": Audio(),
}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Frames 0 to 249 at 25 fps, with sound."""
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", range(250), sound=tone(10))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
@pytest.mark.parametrize("source_fps", [Fraction(30), Fraction(30000, 1001), Fraction(3)])
def test_fps_takes_the_frame_on_show_whatever_the_containers_clock(tmp_path, suffix, source_fps):
    path = write_clip(tmp_path / f"clip.{suffix}", range(60), fps=source_fps)
    # Matroska's milliseconds cannot tell 0.2 s from 0.2002 s.
    rates = [source_fps, Fraction(1, 3)] + [Fraction(5)] * (suffix != "mkv" or source_fps.denominator == 1)
    got = read_all(path, {str(rate): Frames(fps=float(rate)) for rate in rates})
    for rate in rates:
        step = source_fps / rate
        assert got[str(rate)].numbers == [math.floor(i * step) for i in range(math.ceil(60 / step))]


def test_frames_are_the_middles_of_equal_spans(clip, tmp_path):
    got = read_one(clip, Frames(frames=5))
    assert (got.numbers, got.times.tolist()) == ([25, 75, 125, 175, 225], [1, 3, 5, 7, 9])
    assert read_one(write_clip(tmp_path / "short.mp4", range(2)), Frames(frames=4)).numbers == [0, 0, 1, 1]


@pytest.mark.parametrize("cut", [(None, None), (4, 8), (6, 60)])
def test_a_file_too_large_to_hold_is_measured_to_the_same_length(clip, monkeypatch, cut):
    held = read_one(clip, Frames(frames=5), *cut)
    monkeypatch.setattr(container, "_HELD_BYTES", 3000)
    assert read_one(clip, Frames(frames=5), *cut).numbers == held.numbers


@pytest.mark.parametrize(
    ("length", "stride", "expected"),
    [
        (4, 4, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (4, 3, [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]]),
        (2, 7, [[0, 1], [7, 8]]),
        (12, 4, [[*range(10), 9, 9]]),
        (5, None, [[1, 3, 5, 7, 9]]),
    ],
)
def test_windows(tmp_path, length, stride, expected):
    got = read_one(write_clip(tmp_path / "clip.mp4", range(10)), Windows(length=length, stride=stride))
    assert got.numbers == expected
    assert got.times.tolist() == [window[0] / 25 for window in expected]


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize(
    ("length", "fps", "expected"),
    [(3, 5, [[0, 5, 10], [10, 15, 20], [20, 25, 30]]), (1, 2, [[0], [25]]), (4, 1, [[0, 25, 25, 25]])],
)
def test_windows_at_a_rate(tmp_path, length, fps, expected, sparse):
    got = read_one(
        write_clip(tmp_path / "clip.mp4", range(40)), Windows(length=length, stride=2, fps=fps), sparse=sparse
    )
    assert got.numbers == expected
    assert got.times.tolist() == [window[0] / 25 for window in expected]


@pytest.mark.parametrize("waiting_pixels", [1, 1 << 24])
def test_keyframes_are_the_largest_changes_for_every_geometry(tmp_path, monkeypatch, waiting_pixels):
    monkeypatch.setattr(sampling, "_WAITING_PIXELS", waiting_pixels)
    # The changes flip 1, 6, 5 and 2 bars.
    path = write_clip(tmp_path / "cuts.mp4", [0] * 3 + [1] * 3 + [127, 3] + [3] * 4 + [0] * 3, fps=5)
    wants = {
        "two": Frames(keyframes=2),
        "small": Frames(keyframes=2, size=(20, 40), interpolation="fast_bilinear"),
        "apart": Frames(keyframes=3, min_gap_seconds=0.6),
        "many": Frames(keyframes=99),
    }
    got = read_all(path, wants)
    assert got["two"].numbers == got["small"].numbers == [127, 3]
    assert (got["apart"].numbers, got["apart"].times.tolist()) == ([1, 127, 0], [0.6, 1.2, 2.4])
    assert len(got["many"].times) == 15


@given(st.lists(st.integers(0, 20), min_size=1, max_size=120), st.integers(1, 8), st.integers(0, 9))
def test_streamed_keyframes_equal_those_chosen_with_hindsight(scores, count, gap):
    ranking, expected = KeyframeRanking(count, gap), []
    for index, score in enumerate(scores):
        ranking.enter(index, score, None)
    for index in sorted(range(len(scores)), key=lambda index: -scores[index]):
        if len(expected) < count and all(abs(index - other) >= gap for other in expected):
            expected.append(index)
    assert [index for index, _ in ranking.winners()] == sorted(expected)


@pytest.mark.parametrize("scores", [np.arange(3000), np.zeros(3000), np.random.default_rng(0).random(3000)])
def test_keyframe_candidates_do_not_grow_with_the_video(scores):
    ranking = KeyframeRanking(10, 5)
    for index, score in enumerate(scores):
        ranking.enter(index, score, None)
        assert len(ranking.entries) <= 102


@pytest.mark.parametrize("cut", [(None, None), (5.3, 7.9)])
def test_a_request_gets_the_same_alone_in_company_and_with_threads(clip, cut):
    together = read_all(clip, WANTS, *cut, threads=2)
    for key, want in WANTS.items():
        alone = read_one(clip, want, *cut)
        np.testing.assert_array_equal(alone.data, together[key].data)
        np.testing.assert_array_equal(alone.times, together[key].times)


def test_the_file_is_opened_once_and_each_packet_read_once(clip, monkeypatch):
    with av.open(clip) as file:
        packets = sum(1 for _ in file.demux())
    opened, beats, real_open = [], [], av.open
    monkeypatch.setattr(av, "open", lambda *args, **options: opened.append(args) or real_open(*args, **options))
    read_all(clip, WANTS, heartbeat=lambda: beats.append(1))
    assert (len(opened), len(beats)) == (1, packets)


def test_only_sampled_frames_are_converted_and_only_once(clip, monkeypatch):
    converted, convert = [], pictures.Screen.convert
    monkeypatch.setattr(pictures.Screen, "convert", lambda *args: converted.append(1) or convert(*args))
    read_all(clip, {"a": Frames(fps=1, short_side=32), "b": Frames(fps=1, size=(9, 9)), "c": Frames(fps=0.5)})
    assert len(converted) == 10


def test_rows_come_in_bounded_chunks(clip):
    chunks = [event.data for event in read_clip(Clip(str(clip)), {"v": Frames(fps=125)}) if isinstance(event, Rows)]
    assert len(chunks) > 2 and max(chunk.nbytes for chunk in chunks) <= sampling.CHUNK_BYTES
    assert frame_numbers(np.concatenate(chunks)) == [i // 5 for i in range(1250)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_cut_seeks_and_finds_the_right_frames_in_open_gops(tmp_path, suffix):
    path = write_clip(tmp_path / f"long.{suffix}", range(600), options={"x264-params": "open-gop=1:scenecut=0"})
    for first in range(400, 413):
        beats = []
        got = read_one(path, Frames(fps=25), first / 25, (first + 8) / 25, heartbeat=lambda: beats.append(1))  # noqa: B023
        assert got.numbers == list(range(first, first + 8))
        assert len(beats) < 100


def test_every_rule_keeps_to_the_cut(clip):
    wants = {"timed": Frames(fps=2), "spread": Frames(frames=2), "windows": Windows(length=10, stride=10)}
    got = read_all(clip, wants, 4.02, 5.02)
    assert got["timed"].numbers == [100, 113]
    assert got["spread"].numbers == [106, 119]
    assert got["windows"].numbers == [list(range(100, 110)), list(range(110, 120))]
    assert got["windows"].times.tolist() == [0, 0.38]


@pytest.mark.parametrize(
    ("start", "end", "reason"),
    [(10, None, "not before the end of the video, at 10 s"), (1e15, None, "not before"), (3, 2, "0 <= start < end")],
)
def test_an_impossible_cut_fails(clip, start, end, reason):
    assert reason in read_one(clip, Frames(frames=2), start, end).done.reason


@pytest.mark.parametrize("cut", [(None, None), (3.33, 8)])
def test_frames_at_finds_the_frames_of_stored_times(clip, cut):
    wants = {"timed": Frames(fps=3), "spread": Frames(frames=7), "windows": Windows(length=1, stride=7)}
    for result in read_all(clip, wants, *cut).values():
        found = frames_at(Clip(str(clip), *cut), result.times[::-1])
        assert frame_numbers(found)[::-1] == np.ravel(result.numbers).tolist()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos", "nearest"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"short_side": 37, "crop": (32, 30)},
        {"size": (61, 40)},
        {"crop": (21, 33)},
        {"short_side": 20, "crop": (25, 30)},
    ],
)
def test_resizing_equals_torchvisions(tmp_path, interpolation, geometry):
    from torchvision.transforms import functional

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (53, 90, 3), np.uint8))
    image.save(tmp_path / "noise.png")
    if size := geometry.get("short_side") or geometry.get("size"):
        image = functional.resize(image, size, functional.InterpolationMode(interpolation))
    if "crop" in geometry:
        image = functional.center_crop(image, geometry["crop"])
    got = read_one(tmp_path / "noise.png", Frames(fps=1, interpolation=interpolation, **geometry)).data[0]
    np.testing.assert_allclose(got, np.asarray(image), atol=2)


@pytest.mark.parametrize("simd", sorted({False, resizing.HAS_SIMD}))
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@given(sides=st.tuples(*[st.integers(1, 150)] * 4), margins=st.tuples(*[st.integers(0, 40)] * 2))
def test_the_sharpest_edges_are_resized_to_within_two_levels_of_torchvision(simd, interpolation, sides, margins):
    from torchvision.transforms import functional

    noise, size = 255 * np.random.default_rng(0).integers(0, 2, (*sides[:2], 3), np.uint8), sides[2:]
    crop = tuple(max(1, side - margin) for side, margin in zip(size, margins, strict=True))
    expected = functional.resize(Image.fromarray(noise), size, functional.InterpolationMode(interpolation))
    found = resizing.fit(noise, Frames(fps=1, size=size, crop=crop, interpolation=interpolation), simd=simd)
    np.testing.assert_allclose(found, np.asarray(functional.center_crop(expected, crop)), atol=2, rtol=0)


@pytest.mark.parametrize("crop", [(24, 24), (40, 44)])
def test_fast_resizing_is_close_to_pillows(clip, crop):
    fast, plain = (
        read_one(clip, Frames(frames=3, short_side=32, crop=crop, interpolation=method)).data
        for method in ("fast_bilinear", "bilinear")
    )
    assert np.abs(fast.astype(int) - plain).mean() < 4


def test_a_size_that_one_request_cannot_have_fails_it_alone(clip):
    got = read_all(clip, {"huge": Frames(fps=1, short_side=16000), "plain": Frames(fps=1)})
    assert "limit is 16384" in got["huge"].done.reason
    assert len(got["plain"].numbers) == 10


def test_frames_past_the_size_limit_are_refused(tmp_path):
    path = write_clip(tmp_path / "wide.mkv", [0], size=(16400, 16), codec="ffv1")
    assert "16400x16" in read_one(path, Frames(fps=1, size=(8, 8))).done.reason


def test_a_wild_timestamp_fails_but_a_long_pause_does_not(tmp_path):
    wild = write_clip(tmp_path / "wild.mkv", range(3), stamps=[0, 1, 10**9], codec="ffv1")
    assert "timestamps leap" in read_one(wild, Frames(fps=1000)).done.reason
    slides = write_clip(tmp_path / "slides.mkv", range(3), stamps=[0, 25 * 600, 25 * 1200], codec="ffv1")
    assert read_one(slides, Frames(fps=1 / 300)).numbers == [0, 0, 1, 1, 2]


def test_an_overstated_length_is_not_damage(tmp_path):
    matroska, avi = (write_clip(tmp_path / f"clip.{suffix}") for suffix in ("mkv", "avi"))
    data = matroska.read_bytes()
    assert struct.pack(">d", 2000) in data
    matroska.write_bytes(data.replace(struct.pack(">d", 2000), struct.pack(">d", 9000)))
    data = bytearray(avi.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 500)
    avi.write_bytes(data)
    for path in (matroska, avi):
        assert probe(Clip(str(path))).duration_seconds > 8
        assert read_one(path, Frames(frames=2)).numbers == [12, 37]


def test_a_hole_that_matroska_steps_over_is_damage_only_where_it_is(tmp_path):
    path = write_clip(tmp_path / "hole.mkv", range(500), codec="mpeg4", options={"g": "12"})
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 1500] = bytes(1500)
    path.write_bytes(data)
    assert "damaged" in read_one(path, Frames(fps=1)).done.reason
    assert read_one(path, Frames(frames=1), 1, 3).numbers == [50]
    assert read_one(path, Frames(frames=1), 17, 19).numbers == [450]


@pytest.mark.parametrize("name", ["a:b.mp4", "concat:x.mp4", "100%d.mp4", "-i.mp4", "film.jpg"])
def test_any_name_is_just_a_file(tmp_path, monkeypatch, name):
    write_clip(tmp_path / "clip.mp4", range(10)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert read_one(name, Frames(fps=5)).numbers == [0, 5]


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_clip(tmp_path / "clip.mkv", range(10))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert read_one(path, Frames(fps=5)).numbers == [0, 5]


def test_what_is_not_media_fails_without_its_path(tmp_path):
    write_clip(tmp_path / "other.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    (tmp_path / "folder.mp4").mkdir()
    reasons = {"list": "playlist", "page": "not a video", "folder": "not a regular file", "gone": "No such file"}
    for name, reason in reasons.items():
        path = tmp_path / f"{name}.mp4"
        for result in read_all(path, WANTS).values():
            assert reason in result.done.reason and str(tmp_path) not in result.done.reason
        with pytest.raises(ReelcacheError, match=reason):
            probe(Clip(str(path)))
        with pytest.raises(ReelcacheError, match=reason):
            frames_at(Clip(str(path)), [0])


def test_an_unknown_reader_is_refused(clip):
    with pytest.raises(UsageError, match="Did you mean 'decord'"):
        read_clip(Clip(str(clip)), WANTS, reader="decor")


def test_reading_imports_nothing_heavy():
    heavy = "{'torch', 'librosa', 'scipy', 'decord'}"
    code = f"import sys, reelcache.extract.media.read; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
