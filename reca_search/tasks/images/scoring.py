"""The metrics of image classification, and what guessing scores on them. This needs no torch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from reca_search.tasks.metric import Metric
from reca_search.tasks.task import TaskSummary

TOP1 = Metric("top1", "top-1", "maximize", "%")
TOP5 = Metric("top5", "top-5", "maximize", "%")
# The mean of the classes' recalls, on which a large class cannot hide the others.
BALANCED = Metric("balanced_accuracy", "balanced accuracy", "maximize", "%")
_CLASSES_SHOWN = 20


def summarize(
    name: str,
    fingerprint: str,
    sizes: tuple[int, int, int],
    test_counts: Sequence[int],
    details: Mapping[str, Any],
) -> TaskSummary:
    """The summary of a data set whose test split has `test_counts` images of each class."""
    classes = details["classes"]
    shares = sorted((count / sum(test_counts) for count in test_counts if count), reverse=True)
    largest = shares[0]
    return TaskSummary(
        name,
        f"{fingerprint}, mirrored" if details["mirror"] else fingerprint,
        "images",
        *sizes,
        metrics=(TOP1, TOP5, BALANCED),
        guessing={TOP1.name: largest, TOP5.name: sum(shares[:5]), BALANCED.name: 1 / len(shares)},
        luck=2 * math.sqrt(largest * (1 - largest) / sizes[2]),
        resolution=1 / sizes[2],
        facts={
            "Shape": " × ".join(map(str, details["shape"])),
            f"{len(classes)} classes": ", ".join(classes[:_CLASSES_SHOWN])
            + (", …" if len(classes) > _CLASSES_SHOWN else ""),
        },
        details=details,
    )
