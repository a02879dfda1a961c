"""Colours beside those of the ffmpeg command."""

import shutil
import subprocess

import numpy as np
import pytest
from clips import read_one

from reelcache import Frames

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def ours_and_ffmpegs(path, encoding, conversion=()):
    ffmpeg = ["ffmpeg", "-v", "error"]
    subprocess.run([*ffmpeg, "-f", "lavfi", "-i", "testsrc2=s=160x120:d=0.2", *encoding.split(), path], check=True)
    command = [*ffmpeg, "-i", path, *conversion, "-frames:v", "1", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    theirs = np.frombuffer(subprocess.run(command, check=True, capture_output=True).stdout, np.uint8)
    return read_one(path, Frames(fps=1)).data[0].astype(int), theirs.reshape(120, 160, 3)


@pytest.mark.parametrize(("tag", "read_as"), [("ycgco", "bt470bg"), ("ictcp", "bt470bg"), ("bt2020c", "bt2020nc")])
def test_a_matrix_that_the_scaler_lacks_is_read_as_another(tmp_path, tag, read_as):
    retagged = ["-vf", f"setparams=colorspace={read_as}"]
    ours, theirs = ours_and_ffmpegs(tmp_path / "a.mp4", f"-pix_fmt yuv420p -colorspace {tag}", retagged)
    assert np.abs(ours - theirs).max() <= 1


@pytest.mark.parametrize("encoding", ["-pix_fmt yuv420p10le", "-pix_fmt yuv420p -flags +ildct+ilme"])
def test_deep_and_interlaced_frames_differ_only_at_edges_of_colour(tmp_path, encoding):
    ours, theirs = ours_and_ffmpegs(tmp_path / "a.mp4", encoding)
    assert np.abs(ours - theirs).mean() <= 6 and np.median(np.abs(ours - theirs)) <= 2
