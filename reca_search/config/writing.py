"""Writes study files: one with every default spelled out, and one to start from with its schema."""

import io
import json
from importlib import resources
from pathlib import Path

from ruamel.yaml import YAML

from reca_search import files
from reca_search.config.loop import as_written
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.keys import JsonSchema
from reca_search.tasks.registry import LOOP_TASK, TASKS

SCHEMA_FILE = "reca-search.schema.json"


def to_yaml(study: Study) -> str:
    """A study file that says the same as `study`, for its folder."""
    text = io.StringIO()
    stated = as_written(study, study.model_dump(exclude_none=True))
    YAML().dump({key: value for key, value in stated.items() if value or key != "swap"}, text)
    return text.getvalue()


def json_schema() -> JsonSchema:
    schema = Study.model_json_schema()
    data = [kind.data.model_json_schema() for name, kind in TASKS.items() if name != LOOP_TASK]
    schema["properties"]["data"] = {"anyOf": data}
    required = [{"required": ["data", "model"]}, {"required": ["task", "metric"]}]
    return schema | {"anyOf": required, "patternProperties": {"^x-": {}}}


def write_starter(path: Path) -> None:
    """Write the study file, which must be new, and the schema beside it."""
    if path.exists():
        raise InputError(f"{path} exists already; name a new file")
    text = resources.files(__package__).joinpath("starter.yaml").read_text(encoding="utf-8")
    files.write(path.with_name(SCHEMA_FILE), json.dumps(json_schema(), indent=1))
    files.write(path, f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
