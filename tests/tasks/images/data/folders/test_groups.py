import numpy as np
import pytest
from PIL import Image

from reca_search.errors import InputError


def patients(place, names=range(10), classes="01"):
    return {place.format(label=label, name=name): 4 for label in classes for name in names}


def names_by_split(root, parts):
    """For each split, the folders that its images came from."""
    names = {np.asarray(Image.open(p)).tobytes(): p.parent.name for p in root.rglob("*.png")}
    return [{names[pixels] for pixels, _ in part} for part in parts]


@pytest.mark.parametrize(
    ("counts", "options"),
    [
        (patients("{label}/{name}"), {}),
        (patients("train/{label}/{name}") | {"test/0": 1}, {}),
        ({"a": 4, "a/2024": 4, "b": 4}, {}),
        ({"train/a": 4, "train/b": 4, "val/a/x": 1, "val/a/y": 1, "test/a": 1}, {"split": "paper"}),
    ],
)
def test_no_split_is_drawn_over_subfolders_until_we_know_what_they_are(
    folder, prepared, counts, options
):
    with pytest.raises(InputError, match=r"several folders, such as .* Set data\.groups: true"):
        prepared(folder(counts), **options)


@pytest.mark.parametrize(
    "place", ["{label}/{name}", "{label}/of {label}, {name}", "{label}/{label}/images/{name}"]
)
def test_a_patient_lies_in_one_split_even_with_images_of_two_classes(
    folder, prepared, stored, place
):
    root = folder(patients(place))
    data = prepared(root, groups=True)
    names = names_by_split(root, stored(data))
    assert sum(map(len, names)) == len(set.union(*names))
    assert (data.train_size, data.validation_size, data.test_size) == (56, 8, 16)


def test_per_class_takes_from_as_many_groups_as_it_can(folder, prepared, stored):
    root = folder(patients("{label}/{label}-{name}", range(4)))
    names = names_by_split(root, stored(prepared(root, groups=True, per_class=4)))
    assert list(map(len, names)) == [4, 2, 2]


def test_breeds_are_split_as_if_they_lay_in_one_folder(folder, prepared):
    root = folder(patients("{label}/{name}", range(3)))
    data = prepared(root, groups=False)
    for path in list(root.rglob("*.png")):
        path.rename(path.parent.with_name(f"{path.parent.name}-{path.name}"))
    assert prepared(root).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a/images": 9, "b/images": 9}, "no subfolders to be the groups"),
        (patients("{label}/{name}", "xy"), "a class needs 3 groups"),
        (patients("train/{label}/{name}") | {"test/1/7": 1}, "group '7' lies in two splits"),
    ],
)
def test_groups_that_cannot_be_kept_apart_are_refused(folder, prepared, counts, message):
    with pytest.raises(InputError, match=message):
        prepared(folder(counts), groups=True)


def test_a_named_set_has_no_groups(prepared):
    with pytest.raises(InputError, match="digits has no groups"):
        prepared("digits", groups=True)
