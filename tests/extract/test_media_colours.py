"""Colours beside those of the ffmpeg command."""

import av
import numpy as np
import pytest
from clips import assert_sparse_equals_full, ffmpeg, read_all, read_one
from PIL import Image

from reelcache import Frames

PATTERN = "-f lavfi -i testsrc2=s=160x120:d=0.2"
SMOOTH = "-f lavfi -i color=s=160x120:d=0.2,format=gbrp,geq=r=255*X/W:g=255*Y/H:b=255*(1-X*Y/W/H)"
DISC = "-f lavfi -i color=s=96x64:r=5:d=1,format=rgba,geq=r=0:g=0:b=0:a='255*lt(hypot(X-20-50*T,Y-32),16)'"
PEAK_NITS = {"arib-std-b67": 1000, "smpte2084": 10_000}


def first_frame(path, **geometry):
    return read_one(path, Frames(fps=1, **geometry)).data[0].astype(int)


def ffmpegs_first_frame(path, filters="null"):
    content = ffmpeg(f"-i {path} -vf {filters} -frames:v 1 -pix_fmt rgb24 -f rawvideo -")
    return np.frombuffer(content, np.uint8).reshape(120, 160, 3)


def write_hdr(path, transfer, *, white_nits=203, encoding="-c:v libx265 -x265-params log-level=none:lossless=1"):
    filters = (
        "format=gbrpf32le,zscale=tin=bt709:pin=bt709:p=bt709:t=linear,"
        f"zscale=p=bt2020:t={transfer}:m=bt2020nc:r=tv:npl={white_nits},format=yuv420p10le"
    )
    tags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
    ffmpeg(f"{SMOOTH} -vf {filters} {tags} {encoding} {path}")
    return path


def tone_mapping(transfer):
    return (
        "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,"
        f"tonemap=mobius:param=0.5:desat=0:peak={PEAK_NITS[transfer] / 203},zscale=t=bt709,format=gbrp"
    )


@pytest.mark.parametrize("transfer", PEAK_NITS)
@pytest.mark.parametrize("white_nits", [203, 900])
def test_hdr_is_tone_mapped_as_ffmpeg_does_it(tmp_path, transfer, white_nits):
    path = write_hdr(tmp_path / "a.mp4", transfer, white_nits=white_nits)
    difference = np.abs(first_frame(path) - ffmpegs_first_frame(path, tone_mapping(transfer)))
    assert difference.mean() < 2 and np.median(difference) <= 1


@pytest.mark.parametrize("transfer", PEAK_NITS)
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "fast_bilinear"])
def test_a_scene_in_hdr_looks_like_the_ordinary_one(tmp_path, transfer, interpolation):
    ffmpeg(f"{SMOOTH} -frames:v 1 {tmp_path}/a.png")
    geometry = {"short_side": 60, "crop": (48, 48), "interpolation": interpolation}
    hdr = first_frame(write_hdr(tmp_path / "a.mp4", transfer), **geometry)
    assert np.abs(hdr - first_frame(tmp_path / "a.png", **geometry)).mean() < 8


def test_an_hdr_photo_is_tone_mapped_from_the_eight_bits_that_pillow_gives(tmp_path):
    photo = write_hdr(tmp_path / "a.avif", "smpte2084", encoding="-frames:v 1 -cpu-used 8 -crf 0")
    Image.fromarray(np.asarray(Image.open(photo))).save(tmp_path / "a.png")
    filters = "format=gbrp,setparams=color_trc=smpte2084:color_primaries=bt2020," + tone_mapping("smpte2084")
    assert np.abs(first_frame(photo) - ffmpegs_first_frame(tmp_path / "a.png", filters)).mean() < 2


@pytest.mark.parametrize("matrix", ["ycgco", "bt2020c"])
@pytest.mark.parametrize(("pixels", "levels"), [("yuv444p", "pc"), ("yuv420p", "tv"), ("yuv420p10le", "tv")])
def test_a_matrix_that_the_scaler_lacks_gives_the_colours_back(tmp_path, matrix, pixels, levels):
    ffmpeg(f"{SMOOTH} -frames:v 1 {tmp_path}/a.png")
    expected, source = np.asarray(Image.open(tmp_path / "a.png")) / 255, "2020_10"
    if matrix == "bt2020c":  # It is defined on light, so the pattern is taken for that.
        expected, source = np.where(expected < 0.018, 4.5 * expected, 1.099 * expected**0.45 - 0.099), "linear"
    filters = f"zscale=tin={source}:t=2020_10:pin=2020:p=2020:m={matrix}:r={levels}:agamma=0,format={pixels}"
    ffmpeg(f"{SMOOTH} -vf {filters} -colorspace {matrix} -color_range {levels} -qp 0 {tmp_path}/a.mp4")
    got = read_all(tmp_path / "a.mp4", {"one": Frames(fps=1), "other": Frames(keyframes=1)})
    for result in got.values():
        assert np.abs(result.data[0] - 255 * expected).mean() < 2


def test_other_matrices_are_refused(tmp_path):
    ffmpeg(f"{PATTERN} -pix_fmt yuv420p -colorspace ictcp {tmp_path}/a.mp4")
    assert "ICtCp" in read_one(tmp_path / "a.mp4", Frames(fps=1)).done.reason


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.png", "-f apng"),
        ("a.gif", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse"),
        ("a.mov", "-c:v prores_ks -pix_fmt yuva444p10le"),
        ("a.mov", "-c:v qtrle"),
        ("a.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p"),
        ("a.webm", "-c:v libvpx -auto-alt-ref 0 -pix_fmt yuva420p"),
    ],
)
def test_transparent_video_is_on_white(tmp_path, name, encoding):
    ffmpeg(f"{DISC} {encoding} {tmp_path / name}")
    for interpolation in ("bilinear", "fast_bilinear"):
        frames = read_one(tmp_path / name, Frames(fps=5, interpolation=interpolation)).data
        assert len(frames) == 5 and frames[:, :8].min() > 245
        assert frames[0, 32, 20].max() < 10 and frames[4, 32, 60].max() < 10 and frames[4, 32, 20].min() > 245
    assert_sparse_equals_full(tmp_path / name)


def test_an_opaque_frame_with_an_alpha_channel_is_as_ffmpeg_gives_it(tmp_path):
    ffmpeg(f"{PATTERN} -pix_fmt yuva420p -c:v ffv1 {tmp_path}/a.mkv")
    with av.open(tmp_path / "a.mkv") as container:
        assert container.streams.video[0].format.name == "yuva420p"
    assert np.abs(first_frame(tmp_path / "a.mkv") - ffmpegs_first_frame(tmp_path / "a.mkv")).max() <= 1


@pytest.mark.parametrize("encoding", ["-pix_fmt yuv420p10le", "-pix_fmt yuv420p -flags +ildct+ilme"])
def test_deep_and_interlaced_frames_differ_only_at_edges_of_colour(tmp_path, encoding):
    ffmpeg(f"{PATTERN} {encoding} {tmp_path}/a.mp4")
    difference = np.abs(first_frame(tmp_path / "a.mp4") - ffmpegs_first_frame(tmp_path / "a.mp4"))
    assert difference.mean() <= 6 and np.median(difference) <= 2
