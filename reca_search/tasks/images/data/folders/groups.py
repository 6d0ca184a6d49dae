"""Subfolders of a class, such as patients, whose images must all lie in one split."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reca_search.errors import InputError
from reca_search.settings import quoted
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import TRAIN, VALIDATION, Column
from reca_search.tasks.images.data.folders.layout import ImageFile


def find_groups(images: Sequence[ImageFile], config: DataConfig) -> Column | None:
    """A number for each image's group, or None if the images are to be split one by one."""
    pooled = config.split == "paper"
    if config.groups is None and (pooled or all(image.part != VALIDATION for image in images)):
        _refuse_subfolders([image for image in images if pooled or image.part == TRAIN])
    if not config.groups:
        return None

    # A lone folder that is named after its class, or that every image lies in, is no group.
    bare = {image.label for image in images if image.subfolders[:1] != (image.label,)}
    trails = [i.subfolders if i.label in bare else i.subfolders[1:] for i in images]
    shared = len(os.path.commonprefix(trails))  # noqa: RUF071  (it compares whole names here)
    if all(len(trail) == shared for trail in trails):
        raise InputError(
            f"data.groups is true, but the classes in {config.dataset} have no subfolders to be "
            "the groups; expected <class>/<group>/<image>"
        )
    names = [
        trail[shared] if len(trail) > shared else image.path
        for image, trail in zip(images, trails, strict=True)
    ]
    first: dict[str, ImageFile] = {}
    for name, image in zip(names, images, strict=True):
        if first.setdefault(name, image).part != image.part and not pooled:
            raise InputError(
                f"the group {quoted(name)} lies in two splits, as {first[name].path} and "
                f"{image.path}; move it into one, or rename one if they are different groups"
            )
    return np.unique(names, return_inverse=True)[1]


def _refuse_subfolders(images: Sequence[ImageFile]) -> None:
    first: dict[tuple[str, int], ImageFile] = {}
    for image in images:
        other = first.setdefault((image.label, image.part), image)
        if other.subfolders != image.subfolders:
            raise InputError(
                f"the class {quoted(image.label)} has images in several folders, such as "
                f"{Path(other.path).parent} and {Path(image.path).parent}. Set data.groups: true "
                "if a subfolder's images belong together, as a patient's do, and must stay in one "
                "split; or false if they are independent, as a breed's are. If "
                f"{quoted(image.label)} is a split and not a class, name the splits train, val "
                "and test"
            )
