import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from reca_search.errors import InputError
from reca_search.tasks.images.data import pictures

ORIENTATION = 0x0112


def pixels_of(path, size=(6, 10)):
    return np.frombuffer(pictures.read(str(path), size), np.uint8).reshape(*size, 3)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("tag", "stored_as"),
    [(2, np.fliplr), (3, lambda a: np.rot90(a, 2)), (6, np.rot90), (8, lambda a: np.rot90(a, -1))],
)
def test_exif_rotation_is_undone(tmp_path, save, noise, suffix, tag, stored_as):
    upright, exif = noise(6, 10, 3), Image.Exif()
    exif[ORIENTATION] = tag
    path = save(tmp_path / f"x.{suffix}", stored_as(upright), exif=exif, lossless=True)
    assert pictures.measure(str(path)) == (6, 10)
    assert np.array_equal(pixels_of(path), upright)


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P", "L", "LA", "1"])
def test_every_colour_mode_gives_what_a_viewer_shows(tmp_path, save, noise, mode):
    image = Image.fromarray(noise(6, 10, 3)).convert(mode)
    assert np.array_equal(pixels_of(save(tmp_path / "x.tiff", image)), image.convert("RGB"))


@pytest.mark.parametrize(
    ("suffix", "deepen"),
    [
        ("png", lambda grey: grey.astype(np.uint16) * 257),
        ("pgm", lambda grey: grey.astype(np.uint16) * 257),
        ("tiff", lambda grey: (grey / 255).astype(np.float32)),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(tmp_path, save, noise, suffix, deepen):
    grey = noise(6, 10)
    assert np.array_equal(pixels_of(save(tmp_path / f"x.{suffix}", deepen(grey)))[..., 1], grey)


def test_values_of_no_known_range_are_refused(tmp_path, save):
    with pytest.raises(InputError, match=r"x\.tiff cannot be read: its values are outside"):
        pixels_of(save(tmp_path / "x.tiff", np.full((6, 10), 900, np.float32)))


def test_what_is_transparent_is_white_whatever_lies_under_it(tmp_path, save, noise):
    rgba = noise(6, 10, 4)
    rgba[..., 3] = 0
    palette = Image.new("P", (10, 6), 0)
    assert pixels_of(save(tmp_path / "a.png", rgba)).min() == 255
    assert pixels_of(save(tmp_path / "p.png", palette, transparency=0)).min() == 255


def test_a_wide_image_is_cropped_to_its_centre_and_not_squeezed(tmp_path, save):
    framed = ImageOps.expand(Image.new("RGB", (40, 30), "red"), (20, 0), "blue")
    assert (pixels_of(save(tmp_path / "x.png", framed), (15, 15)) == (255, 0, 0)).all()


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "png")
    png = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path = tmp_path / "huge.png"
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match=r"huge\.png has more than the limit of 64,000,000 pixels"):
        pictures.measure(str(path))
