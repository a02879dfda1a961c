import pickle
import subprocess
import sys

import av
import librosa
import numpy as np
import pytest
import soundfile
from clips import read_one, tone, write_clip

from reelcache import extract_features, open_store
from reelcache.errors import UsageError
from reelcache.extract.kinds.mfcc import Mfcc
from reelcache.settings import build


def extract(mfcc, path):
    sound = read_one(path, mfcc.input())
    log_mel = [mfcc.prepare(chunk)["log_mel"] for chunk in np.array_split(sound.data, 3)]
    return mfcc.finish({"log_mel": np.concatenate(log_mel), "times": sound.times})


def by_librosa(path, *, rate=16_000, mode="interp", **options):
    signal, _ = librosa.load(path, sr=rate)
    cepstra = librosa.feature.mfcc(y=signal, sr=rate, **({"n_mfcc": 13, "n_fft": 400, "hop_length": 160} | options))
    return np.vstack([cepstra, *(librosa.feature.delta(cepstra, order=order, mode=mode) for order in (1, 2))]).T


def write_noise(path, samples):
    fading = np.random.default_rng(0).uniform(-0.5, 0.5, samples) * np.geomspace(1, 1e-6, samples)
    soundfile.write(path, fading, 22_050, "FLOAT")
    return path


def test_frames_and_their_pooling_equal_librosas(tmp_path):
    path = write_noise(tmp_path / "a.wav", 70_000)
    expected = by_librosa(path)
    frames, pooled = extract(Mfcc(output="frames"), path), extract(Mfcc(), path)
    np.testing.assert_allclose(frames["values"], expected, atol=2e-3)
    np.testing.assert_allclose(frames["times"], np.arange(len(expected)) / 100)
    np.testing.assert_allclose(pooled["values"], [[*expected.mean(axis=0), *expected.std(axis=0)]], atol=2e-3)
    assert pooled["values"].dtype == frames["values"].dtype == np.float32
    assert (str(pooled["values"].shape), pooled["times"].tolist()) == (Mfcc.shape, [0])


def test_options_are_librosas(tmp_path):
    path = write_noise(tmp_path / "a.wav", 9000)
    mfcc = Mfcc(sample_rate=22_050, hop_seconds=0.02, coefficients=20, mel_bands=40, output="frames")
    expected = by_librosa(path, rate=22_050, n_fft=551, hop_length=441, n_mfcc=20, n_mels=40)
    np.testing.assert_allclose(extract(mfcc, path)["values"], expected, atol=2e-3)


@pytest.mark.parametrize("name", ["nasa_13013.mp4", "v_GGSY1Qvo990.mp4"])
def test_real_clips_agree_with_librosa(real_data, tmp_path, name):
    with av.open(real_data / "odd_videos" / name) as container:
        frames = list(container.decode(audio=0))
    soundfile.write(tmp_path / "a.wav", np.hstack([f.to_ndarray() for f in frames]).T, frames[0].sample_rate, "FLOAT")
    got = extract(Mfcc(output="frames"), real_data / "odd_videos" / name)["values"]
    np.testing.assert_allclose(got, by_librosa(tmp_path / "a.wav"), atol=2e-3)


@pytest.mark.filterwarnings("ignore:n_fft=400 is too large")
@pytest.mark.parametrize("samples", [2, 300, 1700])
def test_sound_too_short_for_a_difference_repeats_its_ends(tmp_path, samples):
    path = write_noise(tmp_path / "a.wav", samples)
    got = extract(Mfcc(output="frames"), path)["values"]
    np.testing.assert_allclose(got, by_librosa(path, mode="nearest"), atol=2e-3)


def test_silence_is_the_floor(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 16_000)
    np.testing.assert_allclose(extract(Mfcc(), tmp_path / "a.wav")["values"], [[-100 * 128**0.5] + [0] * 77], atol=2e-3)


def test_a_reader_prepares_without_importing_librosa():
    code = (
        "import pickle, sys, numpy; mfcc = pickle.load(sys.stdin.buffer);"
        "assert mfcc.prepare(numpy.ones((2, 400), 'f'))['log_mel'].shape == (2, 128);"
        "assert not {'librosa', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(Mfcc()), check=True)


@pytest.mark.parametrize(
    "option",
    ["coefficients=0", "coefficients=129", "hop_seconds=0", "window_seconds=9", "sample_rate=0", "output=maps"],
)
def test_bad_options_are_named(option):
    with pytest.raises(UsageError, match=option):
        build(Mfcc, dict([option.split("=")]), what="mfcc")


def test_sound_that_waits_on_disk_gives_the_same_values(tmp_path, monkeypatch):
    write_clip(clip := tmp_path / "a.mp4", sound=tone(2) * np.linspace(0, 1, 32_000, dtype="f4") ** 8)
    extract_features(clip, tmp_path / "memory", "mfcc,output=frames")
    monkeypatch.setattr("reelcache.extract.spool._SPOOL_MEMORY_BYTES", 1000)
    monkeypatch.setattr("reelcache.extract.kinds.mfcc._BLOCK_ROWS", 64)
    extract_features(clip, tmp_path / "disk", "mfcc,output=frames")
    found, expected = (open_store(tmp_path / name)["mfcc"]["a"]["values"] for name in ("disk", "memory"))
    assert len(found) > 200
    np.testing.assert_allclose(found, expected, atol=1e-4)
