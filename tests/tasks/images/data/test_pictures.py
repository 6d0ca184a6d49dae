import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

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
    assert pictures.read_header(str(path))[:2] == (6, 10)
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
        pictures.read_header(str(path))


def test_a_photo_is_turned_upright_however_odd_its_other_tags(tmp_path, save):
    rotation, resolution = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHII", 282, 10, 1, 38)
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + rotation + resolution + struct.pack("<3i", 0, -1, 0)
    left_white = np.repeat(np.uint8([[255, 0]]), 16, axis=1).repeat(16, axis=0)
    path = save(tmp_path / "x.jpg", left_white, exif=exif)
    assert pictures.read_header(str(path))[:2] == (32, 16)
    assert np.array_equal(pixels_of(path, (32, 16))[..., 0], left_white.T)


@pytest.mark.parametrize("large", ["profile", "comment"])
def test_a_png_with_megabytes_of_metadata_is_read(tmp_path, save, noise, large):
    image, comment = noise(6, 10, 3), PngImagePlugin.PngInfo()
    comment.add_itxt("XML:com.adobe.xmp", " " * 3_000_000, zip=True)
    options = {"icc_profile": bytes(3_000_000)} if large == "profile" else {"pnginfo": comment}
    assert np.array_equal(pixels_of(save(tmp_path / "x.png", image, **options)), image)


@pytest.mark.parametrize(
    ("dtype", "channels", "compression"), [("<f4", 3, 1), ("<f8", 1, 1), ("u1", 1, 50002)]
)
def test_a_whole_tiff_of_a_rare_kind_is_called_unsupported_and_a_cut_off_one_is_not(
    tmp_path, save_tiff, dtype, channels, compression
):
    path = save_tiff(tmp_path / "scan", np.ones((6, 10, channels), dtype), compression)
    assert pictures.is_picture(str(path))
    with pytest.raises(InputError, match="scan is a TIFF of an unsupported kind"):
        pixels_of(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="it is damaged"):
        pixels_of(path)
