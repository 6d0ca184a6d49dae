import numpy as np
import pytest
from PIL import Image

from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE, DataConfig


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
    return lambda dataset, **options: prepare(DataConfig(str(dataset), **options))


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
