"""The files of make_awkward.sh give the results in its comments, and real clips read as good."""

import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from clips import assert_sparse_equals_full, frame_numbers, read_all, read_one

from reelcache.extract.inputs import Audio, Frames, Windows
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import probe

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg command makes the test files")

EVERY_FRAME = Windows(length=1, stride=1, size=(24, 40), interpolation="fast_bilinear")
WITH_SOUND = [
    "base.mp4", "moov_end.mp4", "vp9.webm", "streamed.webm", "vidéo 视频 #1.mp4", "cover_first.mkv",
    "start10_broadcast.ts", "audio51.mp4",
]  # fmt: skip
SILENT = [
    "no_audio.mp4", "odd_dims.mp4", "hevc10.mp4", "av1.mp4", "anim.gif", "gray.mp4", "sar.mp4", "res_change.mp4",
    "start10.mp4", "bframes.avi",
]  # fmt: skip
SOURCE_FRAMES = {name: list(range(100)) for name in WITH_SOUND + SILENT} | {
    "vfr.mp4": [*range(50), *range(50, 100, 5)],
    "editlist.mp4": list(range(10, 100)),
    "one_frame.mp4": [0],
}
TURNS = {"rot90.mp4": 1, "rot180.mp4": 2, "rot270.mp4": 3}
DAMAGED = {
    "truncated.mp4": "truncated",
    "truncated_vp9.webm": "truncated",
    "hole.mp4": "damaged",
    "zero_tail.mp4": "damaged",
}
UNREADABLE = {
    "moov_missing.mp4": "header is damaged or missing",
    "zero.mp4": "empty",
    "audio_only.mp4": "no video",
    "cover_only.m4a": "no video",
}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    subprocess.run(["bash", Path(__file__).parents[1] / "make_awkward.sh", folder], check=True)
    return folder


def ffmpeg_frame(path, *options):
    command = ["ffmpeg", "-v", "error", "-i", path, "-frames:v", "1", *options, "-f", "rawvideo", "-pix_fmt", "rgb24"]
    return np.frombuffer(subprocess.run([*command, "-"], check=True, capture_output=True).stdout, np.uint8)


def test_every_file_is_covered(awkward):
    assert {path.name for path in awkward.iterdir()} == {*SOURCE_FRAMES, *TURNS, *DAMAGED, *UNREADABLE}


@pytest.mark.parametrize("name", SOURCE_FRAMES)
def test_playable_files_give_their_frames(awkward, name):
    wants = {"all": EVERY_FRAME, "timed": Frames(fps=5), "spread": Frames(frames=2), "sound": Audio()}
    got = read_all(awkward / name, wants)
    numbers = SOURCE_FRAMES[name]
    assert got["all"].numbers == [[number] for number in numbers]
    assert got["timed"].numbers == [number for number in numbers if number % 5 == 0]
    assert got["timed"].times.tolist() == [i / 5 for i in range(len(got["timed"].times))]
    assert got["timed"].data.shape[1:] == ((241, 321, 3) if name == "odd_dims.mp4" else (240, 320, 3))
    assert got["spread"].numbers == {"editlist.mp4": [32, 77], "one_frame.mp4": [0, 0]}.get(name, [25, 75])
    assert got["sound"].done.status == ("ok" if name in WITH_SOUND else "absent")
    assert not any(result.done.partial for result in got.values())


@pytest.mark.parametrize("name", sorted(SOURCE_FRAMES.keys() - {"one_frame.mp4"}))
def test_a_cut_gives_the_frames_of_a_full_read(awkward, name):
    whole, part = read_one(awkward / name, Frames(fps=5)), read_one(awkward / name, Frames(fps=5), 2.4, 3.2)
    np.testing.assert_array_equal(part.data, whole.data[12:16])
    assert part.times.tolist() == [0, 0.2, 0.4, 0.6]


@pytest.mark.parametrize("name", [*SOURCE_FRAMES, *TURNS])
def test_sparse_samples_are_those_of_a_full_decode(awkward, name):
    assert_sparse_equals_full(awkward / name)


def test_sparse_samples_of_real_clips_are_those_of_a_full_decode(real_data):
    for path in [*(real_data / "odd_videos").iterdir(), *real_data.glob("msvd/**/*.avi")]:
        assert_sparse_equals_full(path)


@pytest.mark.parametrize("name", ["truncated.mp4", "truncated_vp9.webm"])
def test_truncation_fails_even_a_frame_that_comes_before_it(awkward, name):
    assert "truncated" in read_one(awkward / name, Frames(fps=0.01)).done.reason


@pytest.mark.parametrize("name", TURNS)
@pytest.mark.parametrize("interpolation", ["bilinear", "fast_bilinear"])
def test_rotation_is_applied(awkward, name, interpolation):
    frames = read_one(awkward / name, Frames(fps=5, short_side=120, interpolation=interpolation)).data
    upright = np.rot90(frames, -TURNS[name], axes=(1, 2))
    assert upright.shape == (20, 120, 160, 3)
    assert frame_numbers(upright) == list(range(0, 100, 5))
    assert upright[0, 20, 20].argmax() == 0


@pytest.mark.parametrize("name", [*WITH_SOUND, "audio_only.mp4", "cover_only.m4a"])
def test_sound_is_the_tone_for_four_seconds(awkward, name):
    sound = read_one(awkward / name, Audio())
    assert sound.times.tolist() == [0, 1, 2, 3, 4]
    assert np.abs(np.fft.rfft(sound.data[2])).argmax() == 440
    assert sound.data[2].std() > 0.01


@pytest.mark.parametrize("name", DAMAGED | UNREADABLE)
def test_broken_files_fail_with_the_cause(awkward, name):
    for result in read_all(awkward / name, {"timed": Frames(fps=5), "spread": Frames(frames=8)}).values():
        assert result.done.status == "failed"
        assert (DAMAGED | UNREADABLE)[name] in result.done.reason
        assert str(awkward) not in result.done.reason


@pytest.mark.parametrize("name", DAMAGED)
def test_the_readable_part_is_accepted_on_request_and_marked(awkward, name):
    got = read_one(awkward / name, EVERY_FRAME, accept_partial=True)
    assert got.done.partial and DAMAGED[name] in got.done.reason
    assert 20 < len(got.times) < 100
    assert got.numbers == [[round(seconds * 25)] for seconds in got.times]


@pytest.mark.parametrize("name", ["truncated.mp4", "truncated_vp9.webm", "zero_tail.mp4"])
def test_a_cut_before_the_damage_is_whole(awkward, name):
    got = read_one(awkward / name, Frames(frames=2), 0.2, 1.0)
    assert got.numbers == [10, 20] and not got.done.partial


@pytest.mark.parametrize("name", ["base.mp4", "bframes.avi", "vfr.mp4", "editlist.mp4", "rot90.mp4"])
def test_decord_samples_by_the_same_rules(awkward, name):
    pytest.importorskip("decord")
    wants = {"timed": Frames(fps=5), "spread": Frames(frames=3), "all": EVERY_FRAME, "sound": Audio()}
    ours, theirs = (read_all(awkward / name, wants, 1, 3, reader=reader) for reader in ("pyav", "decord"))
    for key in wants:
        assert theirs[key].done == ours[key].done
        np.testing.assert_array_equal(theirs[key].times, ours[key].times)
    for key in ("timed", "spread"):
        assert np.abs(theirs[key].data.astype(np.int16) - ours[key].data).mean(axis=(1, 2, 3)).max() < 1


@pytest.mark.parametrize("name", [*DAMAGED, *UNREADABLE, "av1.mp4", "start10_broadcast.ts"])
def test_decord_fails_on_what_it_cannot_read_rightly(awkward, name):
    pytest.importorskip("decord")
    done = read_one(awkward / name, Frames(fps=5), reader="decord").done
    assert done.status == "failed" and str(awkward) not in done.reason


@pytest.mark.parametrize(
    "tags",
    [[], ["-colorspace", "bt709"], ["-color_range", "pc"], ["-colorspace", "bt2020nc", "-color_range", "pc"]],
)
def test_colours_are_those_of_the_ffmpeg_command(tmp_path, tags):
    path = tmp_path / "bars.mp4"
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=s=96x64:d=0.1", *tags, path], check=True)
    ours = read_one(path, Frames(fps=1)).data.ravel()
    assert np.abs(ours.astype(int) - ffmpeg_frame(path)).mean() < 0.5


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_mirrored_video_is_shown_as_ffmpeg_shows_it(awkward, tmp_path, degrees):
    path = tmp_path / "mirrored.mp4"
    with av.open(awkward / "one_frame.mp4") as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=True)
        packet = next(source.demux())
        packet.stream = stream
        target.mux(packet)
    np.testing.assert_allclose(read_one(path, Frames(fps=1)).data.ravel(), ffmpeg_frame(path), atol=3)


@pytest.mark.parametrize("suffix", ["avi", "wmv", "flv", "gif", "mkv", "ogv", "wav", "flac"])
def test_other_containers_are_whole_until_cut_short(awkward, tmp_path, suffix):
    path = tmp_path / f"clip.{suffix}"
    codec = ["-c:v", "mpeg4"] if suffix == "mkv" else []
    subprocess.run(["ffmpeg", "-v", "error", "-i", awkward / "base.mp4", "-s", "80x48", *codec, path], check=True)
    want = Audio() if suffix in ("wav", "flac") else Frames(fps=5)
    assert read_one(path, want).done.status == "ok"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    assert "truncated" in read_one(path, want).done.reason


def test_joined_broadcasts_play_one_after_the_other(awkward, tmp_path):
    path = tmp_path / "joined.ts"
    path.write_bytes((awkward / "start10_broadcast.ts").read_bytes() * 2)
    assert read_one(path, Frames(fps=5)).numbers == [*range(0, 100, 5)] * 2
    assert read_one(path, Frames(fps=5), 7, 7.5).numbers == [75, 80, 85]


def test_a_broadcast_begun_between_keyframes_counts_from_its_sound(awkward, tmp_path):
    path = tmp_path / "late.ts"
    path.write_bytes((awkward / "start10_broadcast.ts").read_bytes()[188 * 20 :])
    got = read_all(path, {"frames": Frames(fps=1), "sound": Audio(window_samples=1600, hop_samples=1600)})
    assert got["frames"].numbers == [25, 25, 49, 74, 99]
    assert got["sound"].times[-1] == pytest.approx(4, abs=0.11)


def test_probe_reads_the_header(awkward):
    info = probe(Clip(str(awkward / "cover_first.mkv"), 1, 10))
    assert (info.frame_rate, info.width, info.height, info.has_audio, info.still) == (25, 320, 240, True, False)
    assert info.duration_seconds == pytest.approx(3, abs=0.1)


def test_real_clips_read_as_good(real_data):
    paths = [*(real_data / "odd_videos").iterdir(), *sorted(real_data.glob("msrvtt/**/*.mp4"))[:3]]
    for path in paths:
        got = read_all(path, {"frames": Frames(frames=3, short_side=32), "sound": Audio()})
        assert (got["frames"].done.status, len(got["frames"].data)) == ("ok", 3), path
        assert got["sound"].done.status != "failed", path


def test_disordered_timestamps_keep_the_order_of_the_frames(real_data):
    path = next(real_data.glob("msvd/**/j2Dhf-xFUxU_13_20.avi"))
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    assert [frame.pts for frame in frames] != sorted(frame.pts for frame in frames)
    expected = np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in frames])
    np.testing.assert_array_equal(read_one(path, Frames(fps=15)).data, expected)
    np.testing.assert_array_equal(read_one(path, Frames(fps=15), 4.6, 5.8).data, expected[69:87])
