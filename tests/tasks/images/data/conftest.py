import struct

import numpy as np
import pytest
from PIL import Image

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE


@pytest.fixture(autouse=True)
def own_roots(tmp_path, monkeypatch):
    monkeypatch.setenv("RECA_SEARCH_DATA", str(tmp_path / "named"))
    monkeypatch.setenv("RECA_SEARCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def noise():
    """Makes random images, a new one at each call."""
    random = np.random.default_rng(0)
    return lambda *shape: random.integers(0, 256, shape or (8, 8, 3), np.uint8)


@pytest.fixture
def save():
    def save(path, image, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def save_tiff():
    """Writes a (height, width, channel) array as it is, also of the types that Pillow cannot."""

    def save_tiff(path, image, compression=1):
        height, width, channels = image.shape
        tags = {256: width, 257: height, 258: 8 * image.itemsize, 259: compression}
        tags |= {262: 2 if channels == 3 else 1, 273: 200, 277: channels, 279: image.nbytes}
        tags[339] = 3 if image.dtype.kind == "f" else 1
        entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        header = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(header.ljust(200, b"\0") + image.tobytes())
        return path

    return save_tiff


@pytest.fixture
def folder(tmp_path, noise, save):
    """Makes a folder with as many random images in each subfolder as asked for."""

    def folder(counts, root=tmp_path / "images", shape=()):
        for name, count in counts.items():
            for index in range(count):
                save(root / name / f"{index}.png", noise(*shape))
        return root

    return folder


@pytest.fixture
def prepared():
    return lambda dataset, **options: prepare(DataConfig(dataset=str(dataset), **options))


@pytest.fixture
def stored():
    """Reads a data set's train, validation and test parts, each as a list of (pixels, class)."""

    def stored(data):
        labels = np.load(data.folder / LABELS_FILE)
        images = np.fromfile(data.folder / IMAGES_FILE, np.uint8).reshape(len(labels), -1)
        pairs = [(i.tobytes(), data.classes[n]) for i, n in zip(images, labels, strict=True)]
        full = data.train_size + data.validation_size
        return pairs[: data.train_size], pairs[data.train_size : full], pairs[full:]

    return stored
