"""Images, through Pillow: stills, and animated WebP, which FFmpeg cannot decode."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from reelcache.errors import ReelcacheError
from reelcache.extract.media.frames.hdr import HDR_TRANSFERS, tone_mapped
from reelcache.extract.media.frames.pictures import ImagePicture
from reelcache.extract.media.frames.resizing import require_size

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "HEIF")
_HEIF_STILL_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"mif1")
_HEADER_BYTES = 1 << 16
_COLOUR_BOX = re.compile(rb"colr(?:nclx\0(.)\0(.)|prof|rICC)", re.DOTALL)
# Browsers, and FFmpeg for GIF, show a frame for this long when its delay is zero.
_DEFAULT_DELAY_MS = 100


def open_image(path: str) -> Image.Image | None:
    """Open the file's header if it is an image for Pillow to read, whatever its extension says."""
    if path.lower().endswith((".mjpeg", ".mjpg")):  # a film that starts like one JPEG
        return None
    Image.init()
    pi_heif.register_heif_opener()
    with open(path, "rb") as file:
        head = file.read(12)
    # FFmpeg takes a HEIF photo's tiles and gain map for videos, so it gets only the sequences.
    is_heif_still = head[4:8] == b"ftyp" and head[8:] in _HEIF_STILL_BRANDS
    formats = [name for name in _FORMATS if name in Image.OPEN and (is_heif_still or name != "HEIF")]
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=formats)
    except UnidentifiedImageError:
        if is_heif_still:
            raise ReelcacheError("a HEIF photo whose header is damaged") from None
        return None
    try:
        require_size(*image.size)
        if image.format in ("GIF", "PNG", "AVIF") and getattr(image, "is_animated", False):
            image.close()
            return None
    except Exception:
        image.close()
        raise
    return image


def is_animation(image: Image.Image) -> bool:
    """The further frames of a JPEG, TIFF or HEIF are previews or pages, not a film."""
    return image.format == "WEBP" and getattr(image, "is_animated", False)


def hdr_coding(image: Image.Image, path: str) -> tuple[int, int] | None:
    """The transfer function and the primaries of an AVIF or HEIF photo in HDR, which Pillow does not tell.

    A photo with a gain map describes several pictures, and its primary one is ordinary.
    """
    if image.format not in ("AVIF", "HEIF"):
        return None
    with open(path, "rb") as file:
        codings = set(_COLOUR_BOX.findall(file.read(_HEADER_BYTES)))
    if len(codings) != 1:
        return None
    primaries, transfer = map(int.from_bytes, codings.pop())
    return (transfer, primaries) if transfer in HDR_TRANSFERS else None


def displayed(image: Image.Image, hdr: tuple[int, int] | None = None) -> ImagePicture:
    """Decode the current frame as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these to 255 instead of scaling them.
        levels = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
        image = Image.fromarray(np.rint(levels * (255 / white)).clip(0, 255).astype(np.uint8))
    if hdr:
        rgba = np.array(image.convert("RGBA"))
        rgba[..., :3] = tone_mapped(rgba[..., :3] * np.uint16(257), *hdr)
        image = Image.fromarray(rgba)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return ImagePicture(image.convert("RGB"))


def delays_ms(image: Image.Image) -> Iterator[int]:
    """Step through an animation, giving how long the frame that is now current stays on show."""
    for index in range(getattr(image, "n_frames", 1)):
        image.seek(index)
        image.load()
        yield int(image.info.get("duration") or _DEFAULT_DELAY_MS)
