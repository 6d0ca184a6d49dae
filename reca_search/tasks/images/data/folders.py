"""Data sets stored as image files: class folders, and Tiny ImageNet's official layout."""

from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median_low

from reca_search.cache import version_of
from reca_search.errors import InputError
from reca_search.settings import match, spelling
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.listing import Listing, list_folder
from reca_search.tasks.images.data.origin import Images, Origin
from reca_search.tasks.images.data.registry import SOURCES, Source
from reca_search.tasks.images.data.workers import map_files

Classes = dict[str, list[str]]  # each class's files

_PARTS = {
    **dict.fromkeys(("train", "training", "trainset", "trainingset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "validationset", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_ANNOTATIONS = "val/val_annotations.txt"
_EXPECTED = "expected <class>/<image>, or train/<class>/<image> and test/<class>/<image>"


def read_folder(folder: Path, source: Source | None) -> Origin:
    """The labelled images under `folder`."""
    notes: list[str] = []
    try:
        root = _unwrapped(list_folder(str(folder.resolve())))
        annotations = Path(root.path, _ANNOTATIONS)
        if annotations.is_file():
            source = source or SOURCES["tiny_imagenet"]
            train, test = _tiny_imagenet(root, annotations)
            read_too = [str(annotations)]
        else:
            train, test = _class_folders(root, notes)
            read_too = []
        classes = tuple(sorted(train))
        if len(classes) < 2:
            raise InputError(f"{folder} holds fewer than two classes of images; {_EXPECTED}")
        if not test:
            notes.append("There is no test folder, so 20% of each class is the test split")
        label = {name: index for index, name in enumerate(classes)}
        entries = [
            (path, label[name] if name in label else label[_class_of(path, name, classes)], in_test)
            for in_test, part in ((False, train), (True, test))
            for name, paths in part.items()
            for path in paths
        ]
        version = version_of([path for path, _, _ in entries] + read_too)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None

    def read(side: int | None) -> Images:
        paths, labels, in_test = zip(*entries, strict=True)
        size = (side, side) if source and side else _size(paths, in_test.count(False), side)
        pixels = map_files(partial(pictures.read, size=size), paths)
        return Images(classes, (*size, 3), labels, in_test, pixels)

    return Origin(str(folder.resolve()), version, read, source, tuple(notes))


def _size(paths: tuple[str, ...], training: int, side: int | None) -> pictures.Size:
    """The size to decode at. Every header is read, so that a bad file is named at once."""
    with closing(map_files(pictures.measure, paths)) as measured:
        sizes = list(measured)[:training]
    if side:
        return side, side
    usual, count = Counter(sizes).most_common(1)[0]
    if 2 * count > len(sizes) and max(usual) <= pictures.DEFAULT_SIDE:
        return usual
    side = min(median_low(map(min, sizes)), pictures.DEFAULT_SIDE)
    return side, side


def _unwrapped(root: Listing) -> Listing:
    """Inside the single folders that unpacking leaves around a data set, or a lone `train/`."""
    filled = [folder for folder in root.folders if folder.all_images()]
    return _unwrapped(filled[0]) if len(filled) == 1 and not root.images else root


def _class_folders(root: Listing, notes: list[str]) -> tuple[Classes, Classes]:
    others = [path for folder in root.walk() for path in folder.others]
    if others:
        notes.append(f"Left out files that are not images: {len(others):,}, such as {others[0]}")
    parts: dict[str, list[Listing]] = {"train": [], "val": [], "test": [], "other": []}
    for folder in root.folders:
        if folder.all_images():
            parts[_PARTS.get(spelling(folder.name), "other")].append(folder)

    # A `train` with images of its own is a class, as in CIFAR-100, unless only parts lie beside it.
    if not parts["train"] or (parts["other"] and parts["train"][0].images):
        return _classes([root], notes), {}
    if parts["other"]:
        raise InputError(
            f"{parts['other'][0].path} holds images but is not train/, val/ or test/; move it "
            "away. If `train` is a class, put its images directly in it"
        )
    if root.images:
        notes.append(
            f"Left out images beside train/: {len(root.images):,}, such as {root.images[0]}"
        )
    train, val, test = parts["train"], parts["val"], parts["test"]
    if test and not any(folder.folders for folder in test):
        notes.append(f"Left out {test[0].path}, which has no class folders")
        test = []
    if val and test:
        notes.append(f"{val[0].path} joins the training images, of which 10% are for validation")
        train = train + val
    elif val:
        notes.append(f"{val[0].path} is the test split")
        test = val
    return _classes(train, notes), _classes(test, notes)


def _classes(parents: list[Listing], notes: list[str]) -> Classes:
    classes: Classes = {}
    for parent in parents:
        if parent.images:
            raise InputError(f"{parent.images[0]} is in no class folder; {_EXPECTED}")
        # Where val/ joins train/, its `Cat` is the `cat` that is already there.
        known = {spelling(name): name for name in classes}
        for folder in parent.folders:
            if images := folder.all_images():
                name = folder.name
                name = name if name in classes else known.get(spelling(name), name)
                classes.setdefault(name, []).extend(images)
            else:
                notes.append(f"Left out {folder.path}, which has no images")
    return classes


def _class_of(path: str, name: str, classes: tuple[str, ...]) -> str:
    try:
        return match(name, classes, "class")
    except InputError:
        raise InputError(
            f"{path} is a test image of the class {name!r}, which has no training images"
        ) from None


def _tiny_imagenet(root: Listing, annotations: Path) -> tuple[Classes, Classes]:
    """The labelled `val/` is the test split; the official `test/` has no labels."""
    parts = {folder.name: folder for folder in root.folders}
    if "train" not in parts:
        raise InputError(f"{root.path} has Tiny ImageNet's {_ANNOTATIONS} but no train/")
    lines = annotations.read_text("utf-8-sig", errors="replace").splitlines()
    labels = {words[0]: words[1] for line in lines if len(words := line.split()) > 1}
    test: Classes = {}
    for path in parts["val"].all_images():
        # People often sort val/ into class folders; the annotations still hold.
        if (name := labels.get(Path(path).name)) is None:
            raise InputError(f"{path} has no label in {annotations}")
        test.setdefault(name, []).append(path)
    return _classes([parts["train"]], []), test
