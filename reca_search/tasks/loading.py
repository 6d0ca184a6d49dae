"""Loads an exported network as the model of its task."""

from pathlib import Path
from typing import Any

from reca_search.models.registry import GPT
from reca_search.settings import user_path
from reca_search.tasks.exports import reading_export
from reca_search.tasks.images import classifier
from reca_search.tasks.language import language_model


def load_model(path: str | Path, trust_code: bool = False) -> Any:
    """The exported network, in evaluation mode: a `Classifier` or a `LanguageModel`.

    One with a user's own model or activation runs their Python file, and so needs `trust_code`.
    """
    path = user_path(path)
    with reading_export(path) as about:
        of_text = about["config"]["model"]["name"] == GPT.name
    return (language_model.load_model if of_text else classifier.load_model)(path, trust_code)
