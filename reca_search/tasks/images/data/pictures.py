"""Reads one image file as a viewer would show it."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from PIL import TiffImagePlugin as tiff
from PIL.ImageFile import ImageFile

from reca_search.errors import InputError

Size = tuple[int, int]  # height, width
Range = tuple[float, float]  # black, white

# Without an `image_size`, images are no larger than Tiny ImageNet's, which the networks are for.
DEFAULT_SIDE = 64
MAX_PIXELS = 64_000_000  # of one file

COMMON_SUFFIXES = {"avif", "bmp", "gif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"}
# Pictures that Pillow cannot read. They stop the study, so that none is left out unseen.
_CAMERA_RAW = {"arw", "cr2", "cr3", "dng", "nef", "orf", "raf", "raw", "rw2"}
UNREADABLE_SUFFIXES = _CAMERA_RAW | {"dcm", "exr", "heic", "heif", "hif", "jxl", "svg"}
_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
_USUAL_TIFF_COMPRESSIONS = (1, 5, 8, 32773, 32946)  # none, LZW, Deflate, PackBits, old Deflate

# The value of white, in the modes that Pillow would clip to 8 bits instead of scaling.
_WHITE = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I;16N": 65535, "I": 65535, "F": 1}
# Of 16-bit colour, Pillow keeps the high bytes. Told the other byte order, it keeps the low ones.
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX", "R", "G", "B", "A")
    for order, other in {"L": "B", "B": "L", "N": "B" if sys.byteorder == "little" else "L"}.items()
}
_LOW_BYTES["LA;16B"] = "ARGB"  # grey with alpha: the low byte of the grey becomes the red

# Pillow refuses a PNG whose colour profile or comment is over 1 MB. Allow what it allows in total.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class Header(NamedTuple):
    """What a file says of its image before it is decoded."""

    height: int  # upright; of a large image, which is cropped square anyway, that of the square
    width: int
    pixels: int
    white: int  # the most that a file of over 8 bits can hold; 0 for other files


class _NotAnImage(InputError):
    """A file in no image format that is known here."""


def suffix_of(path: str) -> str:
    return path.rpartition(".")[2].lower()


def is_picture(path: str) -> bool:
    """Whether the file's content is an image, whatever its name."""
    try:
        with _opened(path) as file:
            return file.format not in ("BUFR", "GRIB", "HDF5", "MPEG")  # Pillow only names these
    except InputError as error:
        return not isinstance(error, _NotAnImage)


def read_header(path: str) -> Header:
    with _opened(path) as file:
        white = _white(file)
        if file.height == file.width or max(file.size) > DEFAULT_SIDE:
            width = height = min(file.size)
        else:
            width, height = _upright(file).size
        return Header(height, width, file.height * file.width, white)


def read(path: str, size: Size, pixel_range: Range | None = None) -> bytes:
    """The upright image on a white background, as RGB at `size`.

    `pixel_range` is black and white in a file of over 8 bits; by default, all that it can hold.
    """
    with _opened(path) as file:
        deep = file.mode in _WHITE or (pixel_range and _white(file))
        image = _to_8_bits(file, pixel_range) if deep else _upright(file)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return fitted(image if image.mode == "RGB" else image.convert("RGB"), size)


def read_values(path: str) -> NDArray[Any]:
    """The upright image in a file of over 8 bits, at its full depth."""
    with _opened(path) as file:
        return _values(file)


def fitted(image: Image.Image, size: Size) -> bytes:
    """The image's centre, scaled to `size` without distortion."""
    if image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)
    return image.tobytes()


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    # Pillow turns the image and then rewrites its tags, which fails if any one of them is odd.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _raw_mode(arguments: Any) -> Any:
    """How a tile's bytes are laid out: its decoder's first or only argument."""
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _ppm_maximum(file: ImageFile) -> int:
    arguments = file.tile[0].args
    return arguments[1] if isinstance(arguments, tuple) else 255


def _white(file: ImageFile) -> int:
    if file.format == "PPM" and file.mode == "RGB":
        return 65535 if _ppm_maximum(file) > 255 else 0
    tiles = file.tile if file.format in ("PNG", "TIFF") else []
    deep_colour = any(_raw_mode(tile.args) in _LOW_BYTES for tile in tiles)
    return 65535 if deep_colour else _WHITE.get(file.mode, 0)


def _values(file: ImageFile) -> NDArray[Any]:
    if file.mode in _WHITE:
        values = np.asarray(_upright(file))
        if not np.isfinite(values).all():
            raise ValueError("some of its values are NaN or infinite")
        return values
    if file.format == "PPM":  # Pillow keeps the depth of grey only, so read a grey one 3× as wide
        kind = "P2" if file.tile[0].codec_name == "ppm_plain" else "P5"
        header = f"{kind} {3 * file.width} {file.height} {_ppm_maximum(file)}\n".encode()
        body = np.fromfile(file.filename, np.uint8, offset=file.tile[0].offset).tobytes()
        grey = Image.open(io.BytesIO(header + body))
        return np.asarray(grey).reshape(file.height, file.width, 3)
    if file.tile[0].codec_name == "libtiff" and file.getexif().get(tiff.PLANAR_CONFIGURATION) == 2:
        raise ValueError("compressed planes of 16-bit colour are not supported; convert it to PNG")
    colours = 0 if file.tile[0].args == "LA;16B" else slice(3)
    with Image.open(file.filename) as low:
        for index, tile in enumerate(low.tile):
            mode = _LOW_BYTES[_raw_mode(tile.args)]
            arguments = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            low.tile[index] = tile._replace(args=arguments)
        values = np.asarray(_upright(file), np.uint16) << 8 | np.asarray(_upright(low))
    return values[..., colours]


def _to_8_bits(file: ImageFile, pixel_range: Range | None) -> Image.Image:
    black, white = pixel_range or (0, _white(file))
    values = _values(file)
    if pixel_range is None and not black <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are outside 0 to {white}, the range of the training images")
    scaled = (values - np.float32(black)) * np.float32(255 / (white - black))
    image = Image.fromarray(np.round(scaled).clip(0, 255).astype(np.uint8))
    if file.mode == "RGBA":
        image.putalpha(file.getchannel("A"))
    return image


def _is_unsupported_tiff(path: Path, error: Exception) -> bool:
    """Whether the file is a whole TIFF, whose kind of pixels or compression caused the error."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        start = file.read(16)  # a + in it marks BigTIFF, whose header is longer
        tags = tiff.ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])
        file.seek(tags.next)
        tags.load(file)
        offsets = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
        counts = tags.get(tiff.STRIPBYTECOUNTS) or tags[tiff.TILEBYTECOUNTS]
        whole = max(np.add(offsets, counts)) <= path.stat().st_size
        rare_compression = tags.get(tiff.COMPRESSION, 1) not in _USUAL_TIFF_COMPRESSIONS
        return whole and (rare_compression or isinstance(error, UnidentifiedImageError))
    return False


@contextmanager
def _opened(path: str) -> Iterator[ImageFile]:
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
    except Exception as error:  # a damaged file makes Pillow's plugins raise almost anything
        if _is_unsupported_tiff(Path(path), error):
            raise InputError(
                f"{path} is a TIFF of an unsupported kind. Convert such files to grey or RGB PNG, "
                "of 8 or 16 bits"
            ) from error
        if isinstance(error, UnidentifiedImageError):
            raise _NotAnImage(
                f"{path} is not a readable image: it is damaged, or its format is not supported. "
                "Convert, replace or remove it"
            ) from error
        raise InputError(f"{path} cannot be read: {error}") from error
