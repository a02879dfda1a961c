"""Images are one-frame items, and animations are videos."""

from pathlib import Path

import numpy as np
import pytest
from clips import frame_numbers, numbered_frame, read_all, read_one
from PIL import Image, ImageOps

from reelcache.extract.inputs import Audio, Frames, Windows
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import MediaInfo, frames_at, probe
from reelcache.extract.planning.sources import find_items

PICTURE = numbered_frame(677)


def pixels(path):
    return read_one(path, Frames(fps=1)).data[0]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.gif", "a.bmp", "a.tif", "100%d.jpg"])
def test_a_still_gives_one_row_under_every_rule(tmp_path, name):
    Image.fromarray(PICTURE).save(tmp_path / name)
    wants = {
        "timed": Frames(fps=1000),
        "spread": Frames(frames=8),
        "keyframes": Frames(keyframes=4),
        "sliding": Windows(length=3, stride=1),
        "whole": Windows(length=3, stride=None, short_side=32, interpolation="fast_bilinear"),
    }
    got = read_all(tmp_path / name, wants | {"sound": Audio()})
    assert [got[key].numbers for key in wants] == [[677]] * 3 + [[[677] * 3]] * 2
    assert all(got[key].times.tolist() == [0] for key in wants)
    assert got["sound"].done.status == "absent"
    assert probe(Clip(str(tmp_path / name))) == MediaInfo(0, 0, 80, 48, has_audio=False, still=True)
    assert frame_numbers(frames_at(Clip(str(tmp_path / name)), [0, 0])) == [677, 677]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("CMYK", "jpg"), ("L", "jpg"), ("P", "png"), ("1", "png"), ("LA", "png"), ("RGBA", "png"), ("RGBA", "webp")],
)
def test_colour_modes(tmp_path, mode, suffix):
    image = Image.fromarray(PICTURE).convert(mode)
    image.save(tmp_path / f"a.{suffix}", quality=100, lossless=True)
    np.testing.assert_allclose(pixels(tmp_path / f"a.{suffix}"), np.asarray(image.convert("RGB")), atol=2)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(levels * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(pixels(tmp_path / "deep.png"), np.dstack([levels] * 3))


def test_transparent_parts_are_white(tmp_path):
    Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)).save(tmp_path / "a.png")
    assert pixels(tmp_path / "a.png")[0, :, 0].tolist() == [255, 0, 204]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PICTURE).save(tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(tmp_path / f"a.{suffix}") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[0] == (80 if orientation > 4 else 48)
    np.testing.assert_array_equal(pixels(tmp_path / f"a.{suffix}"), expected)


def test_a_photo_with_a_preview_is_a_still(tmp_path):
    preview = Image.fromarray(numbered_frame(1))
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[preview])
    assert read_one(tmp_path / "a.jpg", Frames(frames=4)).numbers == [677]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif"])
@pytest.mark.parametrize("kept", [0.002, 0.6])
def test_a_truncated_still_fails(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    done = read_one(path, Frames(fps=1), accept_partial=True).done
    assert done.status == "failed" and str(tmp_path) not in done.reason


def test_an_image_past_the_size_limit_is_refused(tmp_path):
    Image.new("1", (20000, 2)).save(tmp_path / "wide.png")
    assert "20000x2" in read_one(tmp_path / "wide.png", Frames(fps=1, size=(8, 8))).done.reason


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *rest = (Image.fromarray(numbered_frame(number)) for number in range(4))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[200, 600, 200, 200], loop=0, lossless=True)
    got = read_all(path, {"timed": Frames(fps=5), "spread": Frames(frames=2)})
    assert (got["timed"].numbers, got["spread"].numbers) == ([0, 1, 1, 1, 2, 3], [1, 2])
    assert read_one(path, Frames(fps=5), 0.6, 1).numbers == [1, 2]
    assert not probe(Clip(str(path))).still


def test_a_tiled_heif_photo_is_read_whole_whatever_its_name(tmp_path):
    folder = Path(__file__).parent / "heic"
    content, expected = (
        (folder / "tiled.heic").read_bytes(),
        np.asarray(Image.open(folder / "same_picture.png").convert("RGB")),
    )
    for name in ("a.HEIF", "b.jpg"):
        (tmp_path / name).write_bytes(content)
        assert np.abs(pixels(tmp_path / name).astype(int) - expected).mean() < 3
    assert [item.id for item in find_items([tmp_path])] == ["a", "b"]
    for kept in (100, len(content) * 2 // 3):
        (tmp_path / "cut.heic").write_bytes(content[:kept])
        assert read_one(tmp_path / "cut.heic", Frames(fps=1)).done.status == "failed"
