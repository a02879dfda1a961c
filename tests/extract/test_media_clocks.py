"""Sound and pictures keep the times at which a player gives them, and no stretch of sound is lost."""

import numpy as np
import pytest
import soundfile
from clips import assert_sparse_equals_full, ffmpeg, read_all, read_one, tone
from PIL import Image

from reelcache import Audio, Frames, Windows
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import frames_at

TENTHS = Audio(window_samples=1600, hop_samples=1600)


def clock(seconds):
    """Inputs for ffmpeg: the grey level tells the second, and a tone sounds for the last second but one."""
    picture = f"color=s=32x32:r=5:d={seconds},format=gray,geq=lum='mod(20*T+10,200)',format=yuv420p"
    sound = f"aevalsrc='0.5*sin(2*PI*440*t)*between(t,{seconds - 2},{seconds - 1})':d={seconds}:s=16000"
    return f"-f lavfi -i {picture} -f lavfi -i {sound} -c:v libx264 -qp 0 -g 10 -c:a aac"


def loud_span(sound):
    assert sound.done.status == "ok", sound.done.reason
    return pytest.approx(sound.times[sound.data.std(axis=1) > 0.1][[0, -1]], abs=0.21)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
@pytest.mark.parametrize("gap_end", [5, 17])
def test_a_gap_in_the_sound_is_silence(tmp_path, suffix, gap_end):
    ffmpeg(f"{clock(20)} -af aselect='not(between(t,2,{gap_end}))' {(path := tmp_path / f'a.{suffix}')}")
    alone, beside_frames = read_one(path, TENTHS), read_all(path, {"a": TENTHS, "v": Frames(frames=2)})["a"]
    assert loud_span(alone) == [18, 19] and alone.times[-1] == pytest.approx(20, abs=0.3)
    np.testing.assert_array_equal(alone.data, beside_frames.data)
    assert loud_span(read_one(path, TENTHS, 1, 19.5)) == [17, 18]
    assert read_one(path, TENTHS, 1, 4).times[-1] == pytest.approx(3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("delay", [3, 100])
def test_times_count_from_the_sound_if_the_picture_is_late(tmp_path, suffix, delay):
    seconds, path = delay + 6, tmp_path / f"a.{suffix}"
    ffmpeg(f"{clock(seconds)} -vf select='gte(t,{delay})' -vsync 0 {path}")
    got = read_all(path, {"v": Frames(fps=1), "w": Windows(length=1, stride=1), "a": TENTHS})
    levels = 20 * (np.maximum(np.arange(seconds), delay) % 10) + 10
    assert got["v"].data.mean(axis=(1, 2, 3))[:seconds] == pytest.approx(levels, abs=6)
    assert got["w"].times[0] == pytest.approx(delay, abs=0.1)
    assert loud_span(got["a"]) == [seconds - 2, seconds - 1] and got["a"].times[0] == 0
    for start in (0, 1, delay - 1, delay + 3):
        cut = read_one(path, Frames(fps=1), start, start + 2)
        np.testing.assert_array_equal(cut.data, got["v"].data[start : start + 2])
    assert loud_span(read_one(path, TENTHS, delay + 3)) == [1, 2]
    np.testing.assert_array_equal(frames_at(Clip(str(path)), [delay + 2])[0], got["v"].data[delay + 2])
    assert_sparse_equals_full(path)


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1), (1, -1, 0, 0, 0, 0)])
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, gains):
    soundfile.write(tmp_path / "a.wav", np.outer(tone(10), gains), 16_000, "FLOAT")
    got = read_one(tmp_path / "a.wav", Audio(window_samples=160_000, hop_samples=160_000, align="start"))
    np.testing.assert_allclose(got.data[0], tone(10) * np.abs(gains).mean() * np.sign(gains[0]), atol=1e-6)


@pytest.mark.parametrize(("samples", "rows"), [(30_400, 3), (24_001, 3), (24_000, 2), (16_000, 2), (100, 1)])
def test_the_default_rows_hold_every_sample(tmp_path, samples, rows):
    soundfile.write(tmp_path / "a.wav", np.full(samples, 0.5), 16_000, "FLOAT")
    got = read_one(tmp_path / "a.wav", Audio())
    assert got.data.shape == (rows, 16_000) and np.count_nonzero(got.data) == samples


@pytest.mark.parametrize(
    "tags", ["", "-write_xing 0 -write_id3v1 1 -metadata title=a", "-i cover.jpg -map 0 -map 1 -c:v copy"]
)
def test_joined_mp3_files_are_read_whole(tmp_path, monkeypatch, tags):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)).save("cover.jpg")
    for hertz in (440, 660):
        ffmpeg(f"-f lavfi -i sine={hertz}:d=2 {tags} {hertz}.mp3")
    (tmp_path / "a.mp3").write_bytes((tmp_path / "440.mp3").read_bytes() + (tmp_path / "660.mp3").read_bytes())
    got = read_one("a.mp3", Audio())
    assert got.done.status == "ok", got.done.reason
    assert np.abs(np.fft.rfft(got.data[[1, 3]])).argmax(axis=1).tolist() == [440, 660]
    assert read_one("a.mp3", TENTHS).times[-1] == pytest.approx(4, abs=0.15)
