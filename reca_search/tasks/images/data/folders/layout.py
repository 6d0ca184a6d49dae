"""Tells which of a user's folders are splits, and which are classes."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reca_search.cache import version_of
from reca_search.errors import InputError
from reca_search.settings import spelling
from reca_search.tasks.images.data.decoded import TEST, TRAIN, VALIDATION, Column
from reca_search.tasks.images.data.folders.listing import Listing, list_folder

_ANNOTATIONS = "val/val_annotations.txt"  # Tiny ImageNet's
_EXPECTED = "expected <class>/<image>, or train/<class>/<image> and test/<class>/<image>"

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
_FILLER = re.compile(r"(dataset|data|set|split|image|img)s?$")
_UNLABELLED = {"pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"}


class ImageFile(NamedTuple):
    path: str
    label: str
    part: int  # TRAIN, VALIDATION or TEST
    subfolders: tuple[str, ...] = ()  # between its class's folder and it


class Folder(NamedTuple):
    """A folder's labelled image files, none of which has been read."""

    place: str
    version: str  # changes whenever its files do
    classes: tuple[str, ...]
    images: list[ImageFile]
    labels: Column
    parts: Column
    notes: tuple[str, ...]
    tiny_imagenet: bool


def label_folder(path: Path) -> Folder:
    """Each image's class and split, from the folders that it lies in."""
    place, others, notes = str(path.resolve()), list[str](), list[str]()
    try:
        root = _unwrapped(list_folder(place, others))
        annotations = Path(root.path, _ANNOTATIONS)
        tiny = annotations.is_file()
        images = _label_tiny_imagenet(root, annotations) if tiny else _label_images(root, notes)
        version = version_of(
            [image.path for image in images] + ([str(annotations)] if tiny else [])
        )
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    if others and not tiny:
        notes.insert(0, f"Left out files that are not images: {len(others):,}, such as {others[0]}")
    classes = tuple(sorted({image.label for image in images if image.part == TRAIN}))
    if len(classes) < 2:
        cause = f"{path} holds fewer than two classes of images; {_EXPECTED}"
        raise InputError(". ".join([cause, *notes[:3]]))

    given = {image.part for image in images}
    if TEST not in given and VALIDATION in given:
        notes.append("There is no test folder, so the validation folder is the test split")
        images = [i._replace(part=TEST) if i.part == VALIDATION else i for i in images]
    elif TEST not in given:
        notes.append("There is no test folder, so 20% of each class is the test split")
    labels, parts = _number_labels(images, classes), np.array([image.part for image in images])
    return Folder(place, version, classes, images, labels, parts, tuple(notes), tiny)


def _number_labels(images: list[ImageFile], classes: tuple[str, ...]) -> Column:
    """Each image's place in `classes`. The `Cat` of test/ is the `cat` of train/."""
    exact = {name: index for index, name in enumerate(classes)}
    spelled = {spelling(name): index for name, index in exact.items()}
    for path, label, _, _ in images:
        if label not in exact:
            if spelling(label) not in spelled:
                raise InputError(f"{path} is of the class {label!r}, which has no training images")
            exact[label] = spelled[spelling(label)]
    return np.array([exact[image.label] for image in images])


def _unwrapped(root: Listing) -> Listing:
    """Inside the single folders that unpacking leaves around a data set, or a lone `train/`."""
    return _unwrapped(root.folders[0]) if len(root.folders) == 1 and not root.images else root


def _label_images(root: Listing, notes: list[str]) -> list[ImageFile]:
    if _holds_splits(root):
        return _label_splits(root, notes)
    if root.images or not all(map(_is_split_class, root.folders)):
        return _label_classes(root, TRAIN, notes)
    return [
        image
        for folder in root.folders
        for split in folder.folders
        for image in _images_in(split, folder.name, _SPLITS[_words(split)[0]])
    ]


def _label_tiny_imagenet(root: Listing, annotations: Path) -> list[ImageFile]:
    """The labelled `val/` is the test split; the official `test/` has no labels."""
    parts = {folder.name: folder for folder in root.folders}
    if not {"train", "val"} <= parts.keys():
        raise InputError(f"{root.path} has {_ANNOTATIONS}, but no images in train/ or in val/")
    lines = annotations.read_text("utf-8-sig", errors="replace").splitlines()
    labels = {words[0]: words[1] for line in lines if len(words := line.split()) > 1}
    images = _label_classes(parts["train"], TRAIN, [])
    for path, *_ in _images_in(parts["val"], "", TEST):
        # People often sort val/ into class folders; the annotations still hold.
        if (label := labels.get(Path(path).name)) is None:
            raise InputError(f"{path} has no label in {annotations}")
        images.append(ImageFile(path, label, TEST))
    return images


def _words(folder: Listing) -> list[str]:
    """The words of a name that mean something: `seg` and `train` in `SegTrain_images`."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub("([a-z])([A-Z])", r"\1 \2", folder.name).lower())
    return [stem for word in words if (stem := _FILLER.sub("", word))]


def _split_of(folder: Listing) -> int | None:
    """The split that a folder's name speaks of, if it is exactly one."""
    splits = {_SPLITS[word] for word in _words(folder) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else None


def _other_words(folder: Listing) -> list[str]:
    return [word for word in _words(folder) if word not in _SPLITS]


def _subfolder_names(folder: Listing) -> set[str]:
    return {spelling(each.name) for each in _unwrapped(folder).folders}


def _holds_splits(root: Listing) -> bool:
    """Whether the folders are splits, not classes such as `bullet_train` and `test_tube`."""
    for train in (folder for folder in root.folders if _split_of(folder) == TRAIN):
        if not _other_words(train) and not train.images:
            return True
        for other in (folder for folder in root.folders if folder is not train):
            named_alike = _other_words(other) == _other_words(train)
            if named_alike and _split_of(other) in (VALIDATION, TEST):
                return True
            if _subfolder_names(other) & _subfolder_names(train):
                return True
    return False


def _is_split_class(folder: Listing) -> bool:
    """Whether a class's folder holds its own `train/`, `test/` and so on, and nothing else."""
    names = [" ".join(_words(each)) for each in folder.folders]
    return not folder.images and all(name in _SPLITS for name in names)


def _label_splits(root: Listing, notes: list[str]) -> list[ImageFile]:
    if beside := root.images:
        notes.append(f"Left out images beside train/: {len(beside):,}, such as {beside[0]}")
    splits: dict[int, Listing] = {}
    for folder in root.folders:
        split = _split_of(folder)
        may_lack_labels = split == TEST or _UNLABELLED.intersection(_words(folder))
        if may_lack_labels and not _class_parent(folder, root.folders).folders:
            notes.append(f"Left out {folder.path}, which has no class folders")
        elif split is None:
            raise InputError(
                f"{folder.path} holds images but is not train/, val/ or test/; rename it or move "
                "it away. If `train` is a class, put its images directly in it"
            )
        elif split in splits:
            raise InputError(
                f"{splits[split].path} and {folder.path} seem to be the same split; merge them, "
                "or move one away"
            )
        else:
            splits[split] = folder
    return [
        image
        for split, folder in sorted(splits.items())
        for image in _label_classes(_class_parent(folder, root.folders), split, notes)
    ]


def _class_parent(split: Listing, splits: list[Listing]) -> Listing:
    """Where a split's class folders are: in it, or in a wrapper such as `seg_test/seg_test`."""
    inner = split.folders
    if split.images or len(inner) != 1:
        return split
    is_class = any(spelling(inner[0].name) in _subfolder_names(other) for other in splits)
    is_wrapper = inner[0].folders or _words(inner[0]) in ([], _words(split))
    return _class_parent(inner[0], splits) if is_wrapper and not is_class else split


def _label_classes(parent: Listing, part: int, notes: list[str]) -> list[ImageFile]:
    if parent.images:
        raise InputError(f"{parent.images[0]} is in no class folder; {_EXPECTED}")
    notes += [f"Left out {path}, which has no images" for path in parent.empty]
    return [image for folder in parent.folders for image in _images_in(folder, folder.name, part)]


def _images_in(folder: Listing, label: str, part: int, *subfolders: str) -> list[ImageFile]:
    images = [ImageFile(path, label, part, subfolders) for path in folder.images]
    for inner in folder.folders:
        images += _images_in(inner, label, part, *subfolders, inner.name)
    return images
