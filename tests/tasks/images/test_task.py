import pytest
import torch

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.sources import needs_download
from reca_search.tasks.images.task import ImageClassification


def test_always_naming_the_large_class_has_a_balanced_accuracy_of_one_half():
    task = ImageClassification.prepare(DataConfig(dataset="digits", per_class=5), print)
    labels = torch.tensor([0] * 95 + [3] * 5)
    logits = torch.eye(10)[[0] * 100]
    scores = task.evaluate(
        lambda given: given, zip(logits.split(64), labels.split(64), strict=True)
    )
    assert (scores["top1"], scores["balanced_accuracy"]) == pytest.approx((0.95, 0.5))


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"dataset": "cifar100"}, (45_000, 5_000, 10_000)),
        ({"dataset": "mnist", "per_class": 20}, (180, 20, 200)),
        ({"dataset": "tiny_imagenet", "split": "paper"}, (72_000, 8_000, 20_000)),
    ],
)
def test_a_set_that_is_not_downloaded_has_a_stand_in_of_its_sizes(
    tmp_path, monkeypatch, options, sizes
):
    monkeypatch.setenv("RECA_SEARCH_DATA", str(tmp_path / "empty"))
    config = DataConfig(**options)
    assert needs_download(config.dataset)
    task = ImageClassification.prepare(config, print, scratch=tmp_path)
    parts = ("train", "validation", "test")
    assert tuple(len(task.batches(part, "cpu")) for part in parts) == sizes
