"""Reads one image file as a viewer would show it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from reca_search.errors import InputError
from reca_search.tasks.images.data.registry import MAX_PIXELS

Size = tuple[int, int]  # height, width

# Without an `image_size`, images are no larger than Tiny ImageNet's, which the networks are for.
DEFAULT_SIDE = 64

COMMON_SUFFIXES = {"avif", "bmp", "gif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"}
# Pictures that Pillow cannot read. They stop the study, so that none is left out unseen.
_CAMERA_RAW = {"arw", "cr2", "cr3", "dng", "nef", "orf", "raf", "raw", "rw2"}
UNREADABLE_SUFFIXES = _CAMERA_RAW | {"dcm", "exr", "heic", "heif", "hif", "jxl", "svg"}
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down"

# The value of white, in the modes that Pillow would clip to 8 bits instead of scaling.
_WHITE = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I;16N": 65535, "I": 65535, "F": 1}


def suffix_of(path: str) -> str:
    return path.rpartition(".")[2].lower()


def is_picture(path: str) -> bool:
    """Whether the file's content is an image, whatever its name."""
    try:
        with _opened(path):
            return True
    except InputError as error:
        return not isinstance(error.__cause__, UnidentifiedImageError)


def measure(path: str) -> Size:
    """The upright size; for a large image, which is cropped square anyway, that of the square."""
    with _opened(path) as image:
        if image.height == image.width or max(image.size) > DEFAULT_SIDE:
            return min(image.size), min(image.size)
        return ImageOps.exif_transpose(image).size[::-1]


def read(path: str, size: Size, pixel_range: tuple[float, float] | None = None) -> bytes:
    """The upright image on a white background, as RGB at `size`.

    `pixel_range` is black and white in a file of over 8 bits; by default, all that it can hold.
    """
    with _opened(path) as file:
        ImageOps.exif_transpose(file, in_place=True)
        image: Image.Image = file
        if image.mode in _WHITE:
            image = _to_8_bits(image, pixel_range)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return fitted(image if image.mode == "RGB" else image.convert("RGB"), size)


def fitted(image: Image.Image, size: Size) -> bytes:
    """The image's centre, scaled to `size` without distortion."""
    if image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
    return image.tobytes()


def _to_8_bits(image: Image.Image, pixel_range: tuple[float, float] | None) -> Image.Image:
    values = np.asarray(image)
    black, white = pixel_range or (0, _WHITE[image.mode])
    if pixel_range is None and not black <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits")
    scaled = (values - np.float32(black)) * np.float32(255 / (white - black))
    return Image.fromarray(np.round(scaled).clip(0, 255).astype(np.uint8))


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    if suffix_of(path) in UNREADABLE_SUFFIXES:
        raise InputError(
            f"{path} cannot be read: {suffix_of(path).upper()} is not supported. "
            "Convert such files to JPEG or PNG"
        )
    try:
        # Pillow warns of odd metadata, and of sizes that we refuse ourselves.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a readable image; repair or remove it") from error
    except Exception as error:  # a damaged file makes Pillow's plugins raise almost anything
        raise InputError(f"{path} cannot be read: {error}") from error
