"""The keys under `data` in a study of a text."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from reca_search.errors import InputError
from reca_search.keys import Key, Section, read_scalar
from reca_search.settings import Choice, spelling, user_path

SHAKESPEARE = "tiny_shakespeare"


def _read_dataset(value: Any, info: ValidationInfo) -> str:
    """The named text, or the absolute path of a file."""
    given = str(read_scalar(Choice(""), value))
    base = info.context.base(("data", "dataset")) if info.context else Path.cwd()
    path = (base / user_path(given)).resolve()
    if path.is_file():
        return str(path)
    if spelling(given) == spelling(SHAKESPEARE):
        return SHAKESPEARE
    found = f"{path} is a folder" if path.is_dir() else f"there is no file {path}"
    raise InputError(
        f"{found if given else 'missing'}; a language model needs one text file, or {SHAKESPEARE}. "
        "For images, name a model such as resnet20"
    )


def _refuse_context(*_: Any) -> None:
    raise InputError("this is a setting of the model, as in model: {gpt: {context: 128}}")


class TextConfig(Section):
    """The text."""

    dataset: Annotated[
        str, Key("A text file", _read_dataset, {"type": "string", "examples": [SHAKESPEARE]})
    ] = ""
    # The length of a sequence, which the study's reader copies from the model.
    context: Annotated[
        SkipJsonSchema[int | None], Key("", _refuse_context, {}), Field(exclude=True)
    ] = None
