"""Sound arrives as librosa would load and frame it."""

import math

import av
import numpy as np
import pytest
import soundfile
import soxr
from clips import read_all, read_one, tone, write_clip

from reelcache.extract.inputs import Audio, Frames
from reelcache.extract.media.decoding import video
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.read import read_clip

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (200_003, 2)).astype(np.float32)
SAMPLES = Audio(window_samples=1, hop_samples=1)


def damage(path, kind, *, at=0.5):
    """Zero one packet of the stream in place."""
    with av.open(path) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux(**{kind: 0}) if packet.size]
    position, size = packets[int(len(packets) * at)]
    with open(path, "r+b") as file:
        file.seek(position)
        file.write(bytes(size))


@pytest.mark.parametrize(("window", "hop"), [(400, 160), (16_000, 16_000), (101, 70_001), (3, 2)])
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_rows_are_the_centred_frames_of_the_resampled_mean(tmp_path, window, hop, rate):
    soundfile.write(tmp_path / "a.wav", NOISE, rate, "FLOAT")
    signal = NOISE.mean(axis=1)
    if rate != 16_000:
        resampled = soxr.resample(signal, rate, 16_000)
        signal = np.pad(resampled, (0, math.ceil(len(signal) * 16_000 / rate) - len(resampled)))
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(signal, window // 2), window)[::hop]
    if window == hop:  # The last of librosa's rows stops short of the end.
        rest = signal[len(expected) * hop - window // 2 :]
        expected = np.vstack([expected, np.pad(rest, (0, window - len(rest)))])
    got = read_one(tmp_path / "a.wav", Audio(window_samples=window, hop_samples=hop))
    assert got.data.dtype == np.float32
    np.testing.assert_allclose(got.data, expected, atol=1e-5)
    np.testing.assert_allclose(got.times, np.arange(len(expected)) * hop / 16_000)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "DOUBLE"])
def test_every_sample_format_has_the_same_scale(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", NOISE[:999], 16_000, subtype)
    np.testing.assert_allclose(read_one(tmp_path / "a.wav", SAMPLES).data[:, 0], NOISE[:999].mean(axis=1), atol=0.01)


@pytest.mark.parametrize(("suffix", "codec"), [("mov", "pcm_f32le"), ("mp4", "alac"), ("mkv", "pcm_f32le")])
def test_a_cut_gives_the_samples_between_its_times(tmp_path, suffix, codec):
    # Uncompressed sound is written as one early packet, which a seek by the video alone would pass over.
    path = write_clip(tmp_path / f"a.{suffix}", range(250), sound=NOISE[:160_000, 0].copy(), sound_codec=codec)
    got = read_one(path, SAMPLES, 6.5, 8.25)
    np.testing.assert_allclose(got.data[:, 0], NOISE[104_000:132_000, 0], atol=1e-4)
    assert got.times[0] == 0


def test_a_cut_after_the_sound_has_ended_is_absent(tmp_path):
    got = read_all(write_clip(tmp_path / "a.mp4", range(200), sound=tone(1)), {"a": Audio(), "v": Frames(fps=1)}, 6, 7)
    assert (got["a"].done.status, got["v"].numbers) == ("absent", [150])


@pytest.mark.parametrize(("kind", "hurt", "spared"), [("audio", "a", "v"), ("video", "v", "a")])
def test_damage_to_one_stream_spares_the_other(tmp_path, kind, hurt, spared):
    path, wants = write_clip(tmp_path / "a.mp4", sound=tone(2)), {"a": Audio(), "v": Frames(fps=5)}
    whole = read_all(path, wants)
    damage(path, kind)
    got = read_all(path, wants)
    assert got[hurt].done.status == "failed" and "damaged" in got[hurt].done.reason
    assert got[spared].done == whole[spared].done
    np.testing.assert_array_equal(got[spared].data, whole[spared].data)
    accepted = read_all(path, wants, accept_partial=True)
    assert accepted[hurt].done.partial and not accepted[spared].done.partial


def test_samples_that_are_not_numbers_are_damage(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.array([0, np.nan, 0]), 16_000, "FLOAT")
    assert "not numbers" in read_one(tmp_path / "a.wav", Audio()).done.reason


def test_sound_alone_decodes_no_video(tmp_path, monkeypatch):
    monkeypatch.delattr(video, "AllFrames")
    path = write_clip(tmp_path / "a.mp4", range(100), sound=tone(4))
    assert read_one(path, Audio(), 2, 3).times.tolist() == [0, 1]


@pytest.mark.parametrize(("window", "hop", "count"), [(480_000, 480_000, 1), (70_000, 70_000, 3), (80_000, 50_000, 4)])
def test_rows_that_start_at_their_time_hear_every_sample(tmp_path, window, hop, count):
    soundfile.write(tmp_path / "a.wav", signal := NOISE[:, 0], 16_000, "FLOAT")
    rows, times = uneven_rows(tmp_path / "a.wav", Audio(window_samples=window, hop_samples=hop, align="start"))
    assert times == [number * hop / 16_000 for number in range(count)]
    for number, row in enumerate(rows):
        np.testing.assert_array_equal(row, signal[number * hop :][:window])
    assert (count - 1) * hop + len(rows[-1]) == len(signal)


def test_rows_can_end_in_pauses(tmp_path):
    signal = NOISE[:, 0].copy()
    signal[84_000:88_000] = signal[170_000:174_000] = 0
    soundfile.write(tmp_path / "a.wav", signal, 16_000, "FLOAT")
    rows, times = uneven_rows(tmp_path / "a.wav", Audio(window_samples=96_000, hop_samples=96_000, align="pauses"))
    np.testing.assert_array_equal(np.concatenate(rows), signal)
    assert times == [0, len(rows[0]) / 16_000, (len(rows[0]) + len(rows[1])) / 16_000]
    assert 84_000 < times[1] * 16_000 < 88_000 and 170_000 < times[2] * 16_000 < 174_000


def uneven_rows(path, want):
    chunks = [event for event in read_clip(Clip(str(path)), {"sound": want}) if isinstance(event, Rows)]
    return [row for chunk in chunks for row in chunk.data], [time for chunk in chunks for time in chunk.times]
