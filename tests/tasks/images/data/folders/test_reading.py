import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from reca_search.errors import InputError
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.folders import reading
from reca_search.tasks.images.data.prepare import prepare


def sizes(data):
    return data.train_size + data.validation_size, data.test_size


def test_a_messy_folder_gives_the_same_data_as_its_clean_twin(tmp_path, noise, save, prepared):
    clean, messy = tmp_path / "clean", tmp_path / "messy" / "unzipped"
    names = ["IMG 1.PNG", "b.bmp", "2024/May/c.TIFF", "no_suffix", "png_inside.jpg", "é.ppm"]
    for part, spelled in (("train", "Train"), ("test", "TEST")):
        for label in ("café", "tea"):
            there = messy / spelled / unicodedata.normalize("NFD", label)
            for index, name in enumerate(names):
                image = noise()
                save(clean / part / label / f"{index}.png", image)
                save(there / name, image, format="png" if index in (3, 4) else None)
            shutil.copy(there / "b.bmp", there / "b copy.bmp")
            for clutter in (".DS_Store", "._b.bmp", "Thumbs.db", "Icon\r", "live.MOV", "README"):
                (there / clutter).write_bytes(b"\0\5\26\7")
            save(there / ".ipynb_checkpoints/b-checkpoint.png", noise())
            save(there.parent / "__MACOSX/x.png", noise())
    (messy / "Train/New folder").mkdir()
    data = prepared(messy.parent, groups=False)
    assert data.fingerprint == prepared(clean).fingerprint
    assert (data.classes, sizes(data)) == (("café", "tea"), (12, 12))
    notes = " | ".join(data.notes)
    assert all(part in notes for part in ("not images: 8", "New folder", "left out 4"))
    assert prepared(clean).notes == ()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"a": 10, "b": 10}, (16, 4)),
        ({"train/a": 10, "train/b": 10}, (16, 4)),
        ({"train/a": 10, "train/b": 10, "val/a": 3, "val/b": 3}, (20, 6)),
        ({"train/a": 10, "train/b": 10, "valid/A": 3, "test/a": 1, "test/B": 1}, (23, 2)),
        ({"train/a": 10, "train/b": 10, "val/a": 3, "test": 5}, (20, 3)),
        ({"trainval/a": 10, "trainval/b": 10, "test/a": 3, "test/b": 3}, (20, 6)),
        ({"training_set/a": 10, "training_set/b": 10, "test_set/b": 7}, (20, 7)),
        (
            {
                "seg_train/seg_train/a": 10,
                "seg_train/seg_train/b": 10,
                "seg_test/seg_test/a": 3,
                "seg_pred/seg_pred": 2,
            },
            (20, 3),
        ),
        ({"train_images/a": 10, "train_images/b": 10, "test_images/a": 3}, (20, 3)),
        (
            {"XrayTrain2019/a": 10, "XrayTrain2019/b": 10, "2_holdout/a": 1, "2_holdout/b": 2},
            (20, 3),
        ),
        ({"train/images/a": 10, "train/images/b": 10, "test/images": 3}, (16, 4)),
        ({"a/train": 10, "a/test": 1, "b/train": 10, "b/test": 2}, (20, 3)),
        ({"a/images": 10, "b/b": 10}, (16, 4)),
        ({"bullet_train": 10, "test_tube": 10}, (16, 4)),
        ({"car": 10, "train": 10}, (16, 4)),
        ({"train/car": 10, "train/train": 10, "test/train": 1}, (20, 1)),
    ],
)
def test_the_usual_layouts_are_understood(folder, prepared, counts, expected):
    data = prepared(folder(counts))
    assert (sizes(data), len(data.classes)) == (expected, 2)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"": 3}, "fewer than two classes|in no class folder"),
        ({"a": 3, "b": 3, "": 1}, r"images/0\.png is in no class folder"),
        ({"train/a": 3, "train/b": 3, "test/zebra": 1}, "'zebra', which has no training images"),
        ({"train/a": 3, "train/b": 3, "unsorted": 1}, "unsorted holds images but is not train/"),
        ({"train_images": 3, "test_images": 3}, r"train_images/0\.png is in no class folder"),
        ({"my_train/a": 3, "my_train/b": 3, "extra/a": 1, "extra/b": 1}, "extra holds images but"),
        ({"train/a": 3, "train/b": 3, "train_aug/a": 3}, "seem to be the same split"),
        ({"lernen/a": 3, "lernen/b": 3, "probe/a": 3, "probe/b": 3}, "If 'lernen' is a split"),
        ({"train/a": 3, "train/b": 3, "val/c": 1, "test/a": 1}, "'c', which has no training"),
        ({"train/a": 3, "test/a": 3}, "fewer than two classes"),
    ],
)
def test_a_layout_that_is_unclear_is_refused(folder, prepared, counts, message):
    with pytest.raises(InputError, match=message):
        prepared(folder(counts))


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("model.h5", b"\x89HDF\r\n\x1a\n"),
        ("train/a/clip.mpg", b"\0\0\1\xb3\x14\0\xf0\x13"),
        ("test/a/scan.npy", b"\x93NUMPY"),
    ],
)
def test_a_file_that_is_no_image_is_named_wherever_it_lies(folder, prepared, name, start):
    root = folder({"train/a": 4, "train/b": 4})
    clean = prepared(root)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(start + bytes(600))
    data = prepared(root)
    assert (data.fingerprint, name in data.notes[0]) == (clean.fingerprint, True)

    for image in list(root.rglob("*.png")):
        image.unlink()
    with pytest.raises(InputError, match=f"fewer than two classes.*not images.*{name}"):
        prepared(root)


def cut_off(path):
    path.write_bytes((path.parent / "0.png").read_bytes()[:120])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("cut.png", cut_off),
        ("empty.jpg", lambda path: path.touch()),
        ("page.jpg", lambda path: path.write_text("<html>Not found</html>")),
        ("IMG_1.HEIC", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic")),
        ("gone.png", lambda path: path.symlink_to("nowhere")),
        ("loop", lambda path: path.symlink_to(".")),
    ],
)
def test_a_file_that_cannot_be_read_is_named(folder, prepared, name, make):
    root = folder({"a": 4, "b": 4})
    make(root / "b" / name)
    with pytest.raises(InputError, match=f"b/{name}"):
        prepared(root)


def test_a_test_image_that_is_also_a_training_image_is_left_out_of_the_test(folder, prepared):
    root = folder({"train/a": 5, "train/b": 5, "test/a": 2, "test/b": 2})
    clean = prepared(root)
    shutil.copy(root / "train/a/0.png", root / "test/a/leak.png")
    data = prepared(root)
    assert data.fingerprint == clean.fingerprint
    assert "1 of them from the test images" in data.notes[0]


@pytest.mark.parametrize(
    ("shapes", "options", "expected"),
    [
        ([(12, 20, 3)] * 2, {}, (3, 12, 20)),
        ([(12, 12)] * 2, {}, (1, 12, 12)),
        ([(12, 12), (12, 12, 3)], {}, (3, 12, 12)),
        ([(20, 30, 3), (40, 25, 3)], {}, (3, 20, 20)),
        ([(90, 120, 3), (200, 100, 3)], {}, (3, 64, 64)),
        ([(20, 30, 3), (40, 25, 3)], {"image_size": 48}, (3, 48, 48)),
    ],
)
def test_the_shape_follows_the_images(folder, prepared, shapes, options, expected):
    folder({"a": 4}, shape=shapes[0])
    assert prepared(folder({"b": 4}, shape=shapes[1]), **options).shape == expected


def test_own_images_are_mirrored_only_on_request(folder, prepared):
    root = folder({"left": 4, "right": 4})
    assert (prepared(root).mirror, prepared(root, mirror=True).mirror) == (False, True)


@pytest.mark.parametrize("by_name", [False, True])
def test_tiny_imagenets_test_labels_come_from_its_annotations(
    tmp_path, folder, prepared, stored, by_name
):
    counts = {"train/n2/images": 3, "train/n1/images": 3, "val/images": 3, "test/images": 2}
    root = folder(counts, tmp_path / "named/tiny-imagenet-200", (64, 64, 3))
    (root / "train/n1/n1_boxes.txt").write_text("0.png\t0\t0\t9\t9\n")
    annotations = root / "val/val_annotations.txt"
    labels = {"2.png": "n1", "0.png": "n2", "1.png": "n2"}
    annotations.write_text("".join(f"{file}\t{n}\t0\t0\t9\t9\r\n" for file, n in labels.items()))
    data = prepared("Tiny-ImageNet" if by_name else root)
    assert (data.classes, sizes(data), data.mirror, data.notes) == (("n1", "n2"), (6, 3), True, ())
    for file, label in labels.items():
        with Image.open(root / "val/images" / file) as image:
            assert (np.asarray(image).tobytes(), label) in stored(data)[2]

    annotations.write_text("0.png\tn1\n")
    with pytest.raises(InputError, match=r"1\.png has no label"):
        prepared(root)


def pixels_in(folder):
    return {np.asarray(Image.open(path)).tobytes() for path in folder.rglob("*.png")}


def test_a_users_validation_split_is_used_as_given(folder, prepared, stored):
    root = folder(
        {"train/a/x": 9, "train/a/y": 9, "train/b": 9, "val/a": 4, "val/b": 1, "test/a": 2}
    )
    for part, name in zip(stored(prepared(root)), ("train", "val", "test"), strict=True):
        assert {pixels for pixels, _ in part} == pixels_in(root / name)
    capped = prepared(root, per_class=3)
    assert (capped.train_size, capped.validation_size, capped.test_size) == (6, 4, 2)


def test_an_image_under_two_labels_is_left_out_and_both_files_are_named(folder, prepared, save):
    root = folder({"a": 9, "b": 9})
    twin = save(root / "b/twin.bmp", Image.open(root / "a/3.png"))
    data = prepared(root)
    assert f"{root / 'a/3.png'} and {twin}" in data.notes[-1]
    twin.unlink()
    first_label = prepared(root).fingerprint
    (root / "a/3.png").rename(root.parent / "3.png")
    assert prepared(root).fingerprint == data.fingerprint != first_label

    # Format 1 gave it the first label, and a study of that time goes on with it.
    for path in (root / "a/3.png", twin):
        save(path, Image.open(root.parent / "3.png"))
    assert prepare(data.config, stored_fingerprint=first_label).fingerprint == first_label
    assert prepare(data.config, stored_fingerprint="of other images") == data


def test_another_label_in_the_test_folder_does_not_change_the_training_images(folder, prepared):
    root = folder({"train/a": 5, "train/b": 5, "test/b": 2})
    clean = prepared(root)
    shutil.copy(root / "train/a/3.png", root / "test/b/twin.png")
    data = prepared(root)
    assert data.fingerprint == clean.fingerprint
    assert f"a/3.png and {root / 'test/b/twin.png'}" in data.notes[1]


def test_a_class_that_is_largely_a_copy_of_another_is_refused(folder, prepared):
    root = folder({"a": 3, "b": 40, "c": 40})
    shutil.copytree(root / "a", root / "a copy")
    with pytest.raises(InputError, match=r"same image(?s:.*)a/1\.png and .*a copy/1\.png"):
        prepared(root)


@pytest.fixture
def large(monkeypatch, folder):
    """A folder that counts as one of many large images."""
    monkeypatch.setattr(reading, "LARGE_FOLDER_PIXELS", 1000)
    monkeypatch.setattr(reading, "LARGE_IMAGE_PIXELS", 10)
    return folder({"train/a": 30, "train/b": 30, "test/a": 9, "test/b": 9})


def test_per_class_decodes_only_its_own_of_many_large_images(large, prepared, stored, monkeypatch):
    for path in list(large.glob("train/a/*")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    decoded, read = [], pictures.read
    monkeypatch.setattr(pictures, "read", lambda path, **o: decoded.append(path) or read(path, **o))
    small = prepared(large, per_class=5)
    assert (sizes(small), len(decoded)) == ((10, 10), 20)
    assert set(stored(small)[2]) < set(stored(prepared(large, per_class=7))[2])
    for path in list(large.rglob("*.png")):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    assert prepared(large, per_class=5) == small


def test_a_stored_study_keeps_the_sample_that_it_drew_by_pixels(large, prepared, monkeypatch):
    by_files = prepared(large, per_class=5)
    with monkeypatch.context() as patch:
        patch.setattr(reading, "LARGE_FOLDER_PIXELS", 10**9)
        by_pixels = prepared(large, per_class=5)
    assert by_files.fingerprint != by_pixels.fingerprint
    for data in (by_files, by_pixels):
        assert prepare(data.config, stored_fingerprint=data.fingerprint) == data


def test_conflicting_labels_are_named_outside_the_sample_too(large, prepared):
    clean = prepared(large, per_class=2)
    for index in range(9):
        shutil.copy(large / f"train/a/{index}.png", large / f"test/b/twin{index}.png")
    data = prepared(large, per_class=2)
    assert (data.fingerprint, data.notes[-1].count("twin")) == (clean.fingerprint, 9)
