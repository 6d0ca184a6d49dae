"""What `init` writes: a study file to start from, and a JSON Schema for editors."""

import json
import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from reca_search import files
from reca_search.activations.registry import FAMILIES
from reca_search.config.schema import FORMAT_FIELD, SECTIONS, Field
from reca_search.errors import InputError
from reca_search.models.registry import ARCHITECTURES
from reca_search.settings import Choice, Setting
from reca_search.tasks.images.data.registry import SOURCES

SCHEMA_FILE = "reca-search.schema.json"

Schema = dict[str, Any]
_OWN = r"\.py:\w+$"


def _keys(properties: Schema, **more: Any) -> Schema:
    closed = {"type": ["object", "null"], "additionalProperties": False}
    return {**closed, "properties": properties, **more}


def _one(setting: Setting) -> Schema:
    if isinstance(setting, Choice):
        return {"enum": list(setting.options)} if setting.options else {"type": "string"}
    limits = {"exclusiveMinimum" if setting.exclusive else "minimum": setting.low}
    limits["maximum"] = setting.high
    finite = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
    return {"type": "integer" if setting.integer else "number", **finite}


def _searchable(setting: Setting) -> Schema:
    one = _one(setting)
    forms = [one, {"type": "array", "items": one, "minItems": 1, "uniqueItems": True}]
    if not isinstance(setting, Choice):
        ends = {"low": one, "high": one, "log": {"type": "boolean"}}
        forms.append(_keys(ends, required=["low", "high"]))
    return {"anyOf": forms}


def _field(field: Field) -> Schema:
    forms = {
        "plain": _one(field.setting),
        "searchable": _searchable(field.setting),
        "duration": {"type": "string"},
        "auto": {"anyOf": [_one(field.setting), {"const": "auto"}]},
    }
    default = {} if field.optional else {"default": field.setting.default}
    return {"description": field.meaning, **forms[field.kind], **default}


def _entries(registry: Mapping[str, Any]) -> Schema:
    """A name, names with their settings, or a list of either."""
    settings = {
        name: _keys({key: _searchable(setting) for key, setting in entry.settings.items()})
        for name, entry in registry.items()
    }
    forms = [
        {"enum": list(registry)},
        {"type": "string", "pattern": _OWN},
        _keys(settings, patternProperties={_OWN: {"type": ["object", "null"]}}),
    ]
    return {"anyOf": [*forms, {"type": "array", "items": {"anyOf": forms}}]}


def json_schema() -> Schema:
    """The study file's keys, from the tables that the reader itself uses."""
    sections = {
        name: _keys({key: _field(field) for key, field in fields.items()})
        for name, fields in SECTIONS.items()
    }
    sections["data"]["properties"]["dataset"]["examples"] = list(SOURCES)
    sections["data"]["required"] = ["dataset"]
    activations = {"$ref": "#/definitions/activations"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A reca-search study",
        "definitions": {"activations": _entries(FAMILIES)},
        **_keys(
            {
                "name": {"type": "string", "description": "Default: the file's stem"},
                "model": _entries(ARCHITECTURES),
                "space": activations,
                "baselines": activations,
                "format": _field(FORMAT_FIELD),
                **sections,
            },
            required=["data", "model"],
            patternProperties={"^x-": {}},
        ),
    }


def write_starter(path: Path) -> None:
    """Write the study file, which must be new, and the schema beside it."""
    if path.exists():
        raise InputError(f"{path} exists already; name a new file")
    text = resources.files(__package__).joinpath("starter.yaml").read_text(encoding="utf-8")
    files.write(path.with_name(SCHEMA_FILE), json.dumps(json_schema(), indent=1))
    files.write(path, f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
