import numpy as np
import pytest

from reca_search.errors import InputError
from reca_search.tasks.images.data import pictures

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


@pytest.fixture
def scans(tmp_path, save):
    """Writes 12 training images that span `low` to `high`, each after `change`."""

    def scans(low, high, dtype=np.uint16, change=lambda image, index: image, write=save):
        for index in range(12):
            image = (low + np.roll(RAMP, index, axis=0) * (high - low)).astype(dtype)
            write(tmp_path / f"scans/train/{index % 2}/{index}.tif", change(image, index))
        return tmp_path / "scans"

    return scans


def levels(part):
    return {value for pixels, _ in part for value in pixels}


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1023, "u2"),
        (30_000, 34_095, "u2"),
        (-1024, 3071, "i4"),
        (0, 900, "f4"),
        (0, 1 / 64, "f4"),
    ],
)
def test_the_images_range_fills_the_eight_bits(scans, prepared, stored, low, high, dtype):
    data = prepared(scans(low, high, dtype))
    assert (data.pixel_range, levels(stored(data)[0])) == ((low, high), set(range(256)))


def test_colour_of_ten_bits_fills_them_too(scans, save_tiff, prepared, stored):
    root = scans(0, 1023, change=lambda i, _: np.dstack([i, i.T, i // 2]), write=save_tiff)
    data = prepared(root)
    assert (data.pixel_range, data.shape[0]) == ((0, 1023), 3)
    assert levels(stored(data)[0]) == set(range(256))


def with_hot_and_dead_pixels(image, index):
    image[7:9, 7:9], image[3, 3] = 65535, 0
    return image


def with_one_overexposed_frame(image, index):
    return np.full_like(image, 65535) if index == 5 else image


@pytest.mark.parametrize("change", [with_hot_and_dead_pixels, with_one_overexposed_frame])
def test_outliers_do_not_set_the_range(scans, prepared, change):
    assert prepared(scans(3000, 4023, change=change)).pixel_range == (3000, 4023)


def test_a_small_bright_object_is_no_hot_pixel(scans, prepared):
    def with_a_cell(image, index):
        image[5:8, 5:8] = 4000
        return image

    assert prepared(scans(100, 400, change=with_a_cell)).pixel_range == (100, 4000)


def test_one_scale_from_the_training_images_serves_all_and_reads_new_files(
    scans, save, prepared, stored
):
    root = scans(0, 1020)
    dim = save(root / "test/0/dim.png", np.full((16, 16), 100, np.uint16))
    save(root / "test/1/bright.png", np.full((16, 16), 2000, np.uint16))
    data = prepared(root)
    assert (data.pixel_range, levels(stored(data)[2])) == ((0, 1020), {25, 255})
    assert pictures.read(str(dim), (1, 1), data.pixel_range) == bytes([25] * 3)


@pytest.mark.parametrize(("high", "dtype"), [(100, "u1"), (65_000, "u2"), (0.95, "f4")])
def test_images_of_8_bits_or_that_fill_their_files_are_not_stretched(scans, prepared, high, dtype):
    assert prepared(scans(0, high, dtype)).pixel_range is None


def test_floats_beside_ten_bit_files_have_no_one_scale(scans, save, prepared):
    root = scans(0, 1023)
    save(root / "train/0/float.tif", RAMP.astype(np.float32))
    with pytest.raises(InputError, match=r"no one scale fits .*float\.tif"):
        prepared(root)


@pytest.mark.parametrize(("most", "plain"), [(65535, False), (65535, True), (4095, False)])
def test_a_deep_ppm_gives_what_the_same_tiff_gives(scans, save_tiff, prepared, stored, most, plain):
    def save_ppm(path, image):
        text = " ".join(map(str, image.ravel())).encode()
        header = f"P{3 if plain else 6} 16 16 {most}\n".encode()
        path.write_bytes(header + (text if plain else image.astype(">u2").tobytes()))

    def coloured(image, index):
        return np.dstack([image, image.T, image // 2])

    tiffs = prepared(scans(0, 255, change=coloured, write=save_tiff))
    assert stored(prepared(scans(0, 255, change=coloured, write=save_ppm))) == stored(tiffs)


@pytest.mark.parametrize(("fill", "dtype"), [(-32768, "i4"), (-9999, "f4"), (-3.4e38, "f4")])
def test_a_border_of_no_data_does_not_set_the_range(scans, prepared, fill, dtype):
    root = scans(-1000, 1000, dtype, lambda image, _: np.pad(image, 4, constant_values=fill))
    assert prepared(root).pixel_range == (-1000, 1000)


def test_deep_test_images_are_stretched_beside_training_images_of_8_bits(
    scans, save, prepared, stored
):
    root = scans(0, 255, np.uint8)
    save(root / "test/0/deep.png", (RAMP.T * 1020).round().astype(np.uint16))
    assert levels(stored(prepared(root))[2]) == set(range(256))
