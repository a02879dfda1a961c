"""Decoding only what the samples need gives the frames of a full decode."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import assert_sparse_equals_full, drifting_frame, read_all, read_one, write_clip
from hypothesis import given, settings
from hypothesis import strategies as st

from reelcache import extract_features, open_store
from reelcache.extract.inputs import Frames, Windows
from reelcache.extract.media.decoding import full as decoder
from reelcache.extract.media.decoding import sparse
from reelcache.extract.media.packets import container

CONTAINERS = {
    "libx264": ["mp4", "mkv", "ts", "avi", "flv"],
    "libx265": ["mp4", "mkv", "ts"],
    "libvpx-vp9": ["webm", "mp4"],
    "libvpx": ["webm"],
    "libsvtav1": ["mp4", "mkv"],
    "mpeg4": ["mp4", "avi", "mkv"],
    "mpeg2video": ["ts", "mpg", "mkv", "mp4"],
    "mpeg1video": ["mpg", "mkv"],
}
QUIRKS = {
    "libx264": ["b-pyramid=normal", "b-pyramid=none", "ref=8", "intra-refresh=1", "interlaced=1", "slices=3"],
    "libx265": ["b-pyramid=1", "temporal-layers=3", "radl=2", "intra-refresh=1"],
}


def options_for(codec, gop, b_frames, open_gop, quirk):
    if codec in QUIRKS:
        quirk = QUIRKS[codec][quirk % len(QUIRKS[codec])]
        b_frames = max(b_frames, 2) if quirk == "radl=2" else b_frames
        words = (
            f"keyint={gop}:min-keyint={gop}:bframes={b_frames}:b-adapt=0:open-gop={int(open_gop)}:scenecut=0:{quirk}"
        )
        if codec == "libx264":
            return {"x264-params": words}
        return {"preset": "ultrafast", "x265-params": f"{words}:rc-lookahead=10:log-level=none:pools=none"}
    if codec.startswith("mpeg"):
        flags = "-cgop" if open_gop else "+cgop"
        return {"g": str(gop), "bf": str(b_frames), "flags": flags, "sc_threshold": "1000000000", "b": "400k"}
    if codec == "libsvtav1":
        return {"preset": "12", "svtav1-params": f"keyint={gop}:irefresh-type={1 if open_gop else 2}:lp=1"}
    return {"g": str(gop), "cpu-used": "5", "auto-alt-ref": str(int(open_gop)), "lag-in-frames": str(8 * b_frames)}


def encode(path, codec="libx264", *, frames=100, gop=20, b_frames=3, open_gop=False, quirk=0, stamps=None):
    options = options_for(codec, gop, b_frames, open_gop, quirk)
    given = {"size": (96, 64), "codec": codec, "options": options, "stamps": stamps, "draw": drifting_frame}
    # Run by root, SVT-AV1 gives its caller real-time priority for good. Later tests' processes would starve all others.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(write_clip, path, range(frames), **given).result()


@pytest.fixture
def decoded(monkeypatch):
    """The frames that came out of the codec in sparse decodes, and in full ones."""
    counts = {"sparse": 0, "full": 0}

    def count(cls, kind):
        real = cls._decoded

        def counting(*arguments):
            frames = real(*arguments)
            counts[kind] += len(frames)
            return frames

        monkeypatch.setattr(cls, "_decoded", counting)

    count(sparse.SparseFrames, "sparse")
    count(decoder.AllFrames, "full")
    return counts


@pytest.mark.parametrize("codec", CONTAINERS)
@settings(max_examples=12)
@given(data=st.data())
def test_any_stream_gives_the_samples_of_a_full_decode(tmp_path_factory, codec, data):
    path = tmp_path_factory.mktemp("stream") / f"clip.{data.draw(st.sampled_from(CONTAINERS[codec]))}"
    frames = data.draw(st.integers(50, 90))
    gaps = data.draw(st.sampled_from([[1], [1, 1, 3, 1, 2]])) if path.suffix in (".mp4", ".mkv", ".webm") else [1]
    encode(
        path,
        codec,
        frames=frames,
        gop=data.draw(st.integers(4, 30)),
        b_frames=data.draw(st.sampled_from([3, 0, 1, 2])),
        open_gop=data.draw(st.booleans()),
        quirk=data.draw(st.integers(0, 11)),
        stamps=np.cumsum([0, *np.resize(gaps, frames - 1)]).tolist(),
    )
    wants = {"spread": Frames(frames=data.draw(st.integers(1, 9))), "timed": Frames(fps=data.draw(st.floats(0.3, 7)))}
    cut = data.draw(st.sampled_from([(None, None), (None, 1.3), (0.5, 1.7), (1.8, None)]))
    assert_sparse_equals_full(path, wants, cut, threads=3)


@pytest.mark.parametrize(
    ("codec", "suffix", "open_gop"),
    [
        *((codec, "mkv", False) for codec in CONTAINERS),
        *((codec, "mp4", True) for codec in ("libx264", "libx265", "mpeg4")),
        ("libx264", "ts", False),
        ("mpeg2video", "ts", True),
    ],
)
def test_few_samples_need_few_frames_decoded(tmp_path, decoded, codec, suffix, open_gop):
    path = encode(tmp_path / f"clip.{suffix}", codec, frames=200, gop=16, open_gop=open_gop)
    assert read_one(path, Frames(frames=2)).numbers == [50, 150]
    assert decoded["full"] == 0 and decoded["sparse"] <= 33


@pytest.mark.parametrize(("codec", "suffix"), [("mjpeg", "avi"), ("prores", "mov")])
def test_of_a_film_of_keyframes_only_the_first_and_the_samples_are_decoded(tmp_path, decoded, codec, suffix):
    with av.open(path := tmp_path / f"clip.{suffix}", "w") as file:
        stream = file.add_stream(codec, rate=25)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv422p10le"
        for number in range(20):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(drifting_frame(number), format="rgb24")))
        file.mux(stream.encode())
    assert read_one(path, Frames(frames=2)).numbers == [5, 15]
    assert decoded == {"sparse": 3, "full": 0}
    assert_sparse_equals_full(path)


def test_frames_that_nothing_refers_to_are_skipped(tmp_path, decoded):
    assert read_one(encode(tmp_path / "clip.mp4", gop=250, quirk=1), Frames(frames=1)).numbers == [50]
    assert decoded["sparse"] == 15  # Every fourth frame up to 52, and frame 50.


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_cut_of_a_stream_with_intra_refresh_begins_early_enough(tmp_path, codec, suffix):
    path = encode(tmp_path / f"clip.{suffix}", codec, frames=300, gop=60, b_frames=0, quirk=3)
    whole = read_one(path, Frames(fps=5), sparse=False)
    for start in (4, 6, 7):
        np.testing.assert_array_equal(read_one(path, Frames(fps=5), start, start + 1).data, whole.data[5 * start :][:5])


@pytest.mark.parametrize(("codec", "raw", "headers"), [("libx264", "h264", "7|8"), ("libx265", "hevc", "32|33|34")])
@pytest.mark.parametrize("suffix", ["mkv", "nut"])
def test_settings_that_are_sent_only_once_are_not_skipped(tmp_path, codec, raw, headers, suffix):
    with av.open(path := tmp_path / f"joined.{suffix}", "w") as joined:
        stream, number = None, 0
        for part, size in enumerate([(96, 64), (128, 80)]):
            options = options_for(codec, 10, 0, False, 0)
            with av.open(
                write_clip(tmp_path / f"{part}.{raw}", range(50), size=size, codec=codec, options=options)
            ) as file:
                stream = stream or joined.add_stream_from_template(file.streams.video[0])
                strip = av.BitStreamFilterContext(f"filter_units=remove_types={headers}", file.streams.video[0])
                for at, packet in enumerate(packet for packet in file.demux() if packet.size):
                    (packet,) = strip.filter(packet) if at else [packet]
                    packet.stream, packet.time_base = stream, Fraction(1, 25)
                    packet.pts = packet.dts = number
                    packet.duration, number = 1, number + 1
                    joined.mux(packet)
    assert read_one(path, Frames(frames=2)).numbers == [25, 25]
    assert_sparse_equals_full(path)


def test_a_file_too_large_to_hold_is_planned_alike(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(container, "_HELD_BYTES", 3000)
    path = encode(tmp_path / "clip.mp4")
    assert read_one(path, Frames(frames=2)).numbers == [25, 75]
    assert decoded["full"] == 0
    assert_sparse_equals_full(path, cut=(2.1, 3.3))


@pytest.fixture
def damaged(tmp_path):
    """Frame 44, which frames 41 to 59 depend on, is zeroed."""
    path = encode(tmp_path / "clip.mp4")
    with av.open(path) as file:
        packet = sorted((one for one in file.demux() if one.size), key=lambda one: one.pts)[44]
    data = bytearray(path.read_bytes())
    data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("accept_partial", [False, True])
def test_damage_reaches_a_request_alone_and_in_company_alike(damaged, threads, accept_partial):
    wants = {"clear": Frames(frames=2), "hit": Frames(frames=1), "all": Windows(length=2, stride=2)}
    for keys in (["clear", "hit"], list(wants)):
        got = read_all(damaged, {key: wants[key] for key in keys}, threads=threads, accept_partial=accept_partial)
        assert got["clear"].numbers == [25, 75] and not got["clear"].done.partial
        assert "damaged" in got["hit"].done.reason
        assert (got["hit"].done.status, got["hit"].done.partial) == (("failed", False), ("ok", True))[accept_partial]
        for key in keys:
            alone = read_one(damaged, wants[key], accept_partial=accept_partial)
            assert (got[key].done.status, got[key].done.partial) == (alone.done.status, alone.done.partial)
            np.testing.assert_array_equal(got[key].data, alone.data)


def test_rows_that_were_sent_before_a_second_reading_are_not_stored_twice(damaged, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import reelcache.extract.media.frames.sampling as s; s.CHUNK_BYTES = 1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    specs = ["clear=own_extractors:Numbers,fps=0.8", "hit=own_extractors:Numbers,fps=5"]
    assert list(extract_features(damaged, tmp_path / "store", specs).failures["clip"]) == ["hit"]
    assert open_store(tmp_path / "store")["clear"]["clip"]["values"][:, 0].tolist() == [0, 31, 62, 93]
