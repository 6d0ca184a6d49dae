"""The keys of a study file: what each may be, its default, and what it means."""

from dataclasses import dataclass
from typing import Any, Literal

from reca_search.settings import Choice, Number, Setting
from reca_search.store.folder import FORMAT
from reca_search.tasks.images.data.registry import LIMITS


@dataclass(frozen=True)
class Field:
    """One key. Unless it is `optional`, leaving it out gives the setting's default."""

    setting: Setting
    meaning: str
    optional: bool = False
    kind: Literal["plain", "searchable", "duration", "auto"] = "plain"


def _count(default: int, low: int, high: int) -> Number:
    return Number(default, low=low, high=high, integer=True)


TEXT = Choice("")
FLAG = Choice(False, (False, True))
FORMAT_FIELD = Field(_count(FORMAT, 1, FORMAT), "The format of a study folder's own study.yaml")

SECTIONS: dict[str, dict[str, Field]] = {
    "data": {
        "dataset": Field(TEXT, "A named data set, or a folder of class folders", optional=True),
        "per_class": Field(
            LIMITS["per_class"], "At most this many images of a class in each source split", True
        ),
        "split": Field(
            Choice("official", ("official", "paper")),
            "The data set's own test split, or the paper's pooled 80/20",
        ),
        "image_size": Field(LIMITS["image_size"], "The side to which images are brought", True),
        "mirror": Field(FLAG, "Whether augmentation flips images left to right", True),
    },
    "training": {
        "recipe": Field(Choice("standard", ("standard", "paper")), "How networks are trained"),
        "optimizer": Field(
            Choice("nesterov", ("nesterov", "sgd", "adam")), "In place of the recipe's", True
        ),
        "epochs": Field(_count(200, 1, 100_000), "Epochs of a whole run", True),
        "batch_size": Field(_count(128, 2, 65_536), "Images in a step", True, "searchable"),
        "learning_rate": Field(
            Number(0.1, low=0, exclusive=True), "At the start of the cosine", True, "searchable"
        ),
        "weight_decay": Field(
            Number(5e-4, low=0), "On all but the activations' parameters", True, "searchable"
        ),
        "precision": Field(
            Choice("auto", ("auto", "float32", "bfloat16")), "Of the forward and backward pass"
        ),
    },
    "search": {
        "trials": Field(_count(64, 1, 100_000), "All trials, baselines included"),
        "seed": Field(_count(0, 0, 2**31), "Of the sampler and of every search trial"),
        "grace_epochs": Field(_count(20, 1, 100_000), "ASHA's first rung", True),
        "reduction": Field(_count(3, 2, 100), "One trial in this many passes a rung"),
        "time_budget": Field(
            Number(1, low=0, exclusive=True), "No trial starts after it: 90m, 2h", True, "duration"
        ),
    },
    "finals": {
        "top": Field(_count(1, 1, 20), "Finalists of each family"),
        "seeds": Field(_count(5, 0, 1000), "Fresh seeds for each finalist; 0 skips the finals"),
    },
    "resources": {
        "device": Field(Choice("auto", ("auto", "cpu", "cuda")), "Where trials train"),
        "parallel": Field(_count(1, 1, 10_000), "Trials at once, or auto", True, "auto"),
        "threads": Field(_count(1, 1, 1024), "Cores for each trial, or auto", True, "auto"),
        "address": Field(TEXT, "host:port of a Ray cluster that is already running", True),
        "checkpoint_seconds": Field(
            Number(60, low=0), "The most work that a kill may cost a trial"
        ),
    },
}

# What a file that leaves these keys out gets. A ResNet diverges from an alpha of about 0.55.
DEFAULTS: dict[str, Any] = {
    "model": [],
    "space": {
        "reca": {
            "alpha": {"low": 0.25, "high": 0.55},
            "beta": {"low": 0, "high": 2},
            "delta": {"low": 0, "high": 2},
        },
    },
    "baselines": ["relu"],
}

TOP_LEVEL = (
    "name",
    "data",
    "model",
    "training",
    "space",
    "baselines",
    "search",
    "finals",
    "resources",
    "format",
)
