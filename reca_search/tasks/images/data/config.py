"""The keys under `data` in a study of images."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ValidationInfo

from reca_search.cache import data_root
from reca_search.errors import InputError
from reca_search.keys import Key, Section, count, one_of, read_scalar
from reca_search.models.libraries.network import Preprocessing
from reca_search.settings import Choice, match, user_path
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.user_code.reference import CodeReference

BUILT_IN = "builtin:"


def _read_dataset(value: Any, info: ValidationInfo) -> str:
    """A registered name, or the absolute path of a folder."""
    given = str(read_scalar(Choice(""), value))
    if not given:
        raise InputError(f"missing; expected a folder, or one of {', '.join(SOURCES)}")
    if given.startswith(BUILT_IN):
        return match(given.removeprefix(BUILT_IN), SOURCES, "data set")
    base = info.context.base(("data", "dataset")) if info.context else Path.cwd()
    folder = base / user_path(given)
    try:
        name = match(given, SOURCES, "data set")
    except InputError as error:
        if not folder.is_dir():
            raise InputError(f"{error}, or a folder ({folder.resolve()} is none)") from None
        return str(folder.resolve())
    # Neither the named set's own files nor a study's results are a rival to it.
    ours = base.resolve() == data_root().resolve() or (folder / "optuna.db").exists()
    if folder.is_dir() and not ours:
        raise InputError(
            f"{given} is both a named data set and the folder {folder}. Write ./{given} for your "
            f"folder, or {BUILT_IN}{name} for the named set"
        )
    return name


class LibraryInputs(NamedTuple):
    """What a study's library networks need beyond colour images: only pretrained ones need any."""

    pretrained: tuple[CodeReference, ...] = ()
    preprocessing: Preprocessing | None = None


class DataConfig(Section):
    """The images, and how they are sampled and split."""

    dataset: Annotated[
        str,
        Key(
            "A named data set, or a folder of class folders",
            _read_dataset,
            {"type": "string", "examples": list(SOURCES)},
        ),
    ] = ""
    per_class: Annotated[
        int | None,
        count("At most this many images of a class in each source split", 2),
    ] = None
    split: Annotated[
        Literal["official", "paper"],
        one_of("The data set's own test split, or the paper's pooled 80/20", "official", "paper"),
    ] = "official"
    image_size: Annotated[int | None, count("The side to which images are brought", 1, 1024)] = None
    mirror: Annotated[
        bool | None, one_of("Whether augmentation flips images left to right", False, True)
    ] = None
    groups: Annotated[
        bool | None,
        one_of(
            "Whether a class's subfolders, such as patients, each stay in one split", False, True
        ),
    ] = None
    _libraries: LibraryInputs | None = None  # no key: it follows from `model`

    @property
    def libraries(self) -> LibraryInputs | None:
        return self._libraries

    @property
    def preprocessing(self) -> Preprocessing | None:
        """That of the study's pretrained networks."""
        return self._libraries.preprocessing if self._libraries else None

    def for_libraries(self, inputs: LibraryInputs) -> "DataConfig":
        copy = self.model_copy()
        copy._libraries = inputs
        return copy
