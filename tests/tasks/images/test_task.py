import pytest
import torch

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.task import ImageClassification


def test_always_naming_the_large_class_has_a_balanced_accuracy_of_one_half():
    task = ImageClassification.prepare(DataConfig(dataset="digits", per_class=5), print)
    labels = torch.tensor([0] * 95 + [3] * 5)
    logits = torch.eye(10)[[0] * 100]
    scores = task.evaluate(
        lambda given: given, zip(logits.split(64), labels.split(64), strict=True)
    )
    assert (scores["top1"], scores["balanced_accuracy"]) == pytest.approx((0.95, 0.5))
