"""Image classification: cross-entropy on a folder of images or a named data set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from reca_search.activations.registry import ActivationConfig
from reca_search.errors import InputError
from reca_search.models import own
from reca_search.models.build import build_model
from reca_search.models.registry import ModelConfig
from reca_search.tasks.images import classifier, scoring
from reca_search.tasks.images.batches import Batches
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import LABELS_FILE, Dataset
from reca_search.tasks.images.data.sources import needs_download
from reca_search.tasks.images.data.stand_in import stand_in
from reca_search.tasks.metric import Scores
from reca_search.tasks.task import Batch, Part, Task, TaskSummary


@dataclass(frozen=True)
class ImageClassification(Task):
    dataset: Dataset

    # A deep ResNet can start at a loss of hundreds and still learn, but not at this.
    hopeless_loss = 1e6

    @classmethod
    def prepare(
        cls,
        data: DataConfig,
        notify: Callable[[str], None],
        scratch: Path | None = None,
        stored: TaskSummary | None = None,
    ) -> "ImageClassification":
        if scratch and needs_download(data.dataset):
            note = f"{data.dataset} is still to be downloaded, so its classes are only numbered"
            return cls.of(replace(stand_in(data, scratch), notes=(note,)))
        return cls.of(
            prepare(data, notify, stored.fingerprint.partition(",")[0] if stored else None)
        )

    @classmethod
    def of(cls, dataset: Dataset) -> "ImageClassification":
        """The task on decoded images."""
        kept = ("classes", "shape", "mean", "std", "mirror", "pixel_range")
        summary = scoring.summarize(
            Path(dataset.config.dataset).name,
            dataset.fingerprint,
            (dataset.train_size, dataset.validation_size, dataset.test_size),
            np.bincount(np.load(dataset.folder / LABELS_FILE)[-dataset.test_size :]).tolist(),
            {name: getattr(dataset, name) for name in kept},
        )
        return cls(summary, dataset.folder, dataset.notes, dataset)

    def batches(self, part: Part, device: str) -> Batches:
        return Batches(replace(self.dataset, folder=self.folder), part, device)

    def blank_inputs(self, count: int) -> Tensor:
        return torch.zeros(count, *self.dataset.shape)

    def build_model(self, model: ModelConfig, activation: ActivationConfig, seed: int) -> nn.Module:
        classes = len(self.dataset.classes)
        return build_model(model, classes, self.dataset.shape, activation, seed=seed)

    def check_outputs(self, outputs: Tensor, count: int) -> None:
        expected = (count, len(self.dataset.classes))
        if outputs.shape != expected:
            raise InputError(
                f"it gives {tuple(outputs.shape)} for {count} images; expected {expected}, with "
                "one score per class. A factory is told their number if it takes `classes`"
            )
        if not outputs.is_meta and outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 1e-5:
            raise InputError(
                "it gives probabilities; leave out its last softmax, which the loss applies"
            )

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, targets)

    def evaluate(self, predict: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> Scores:
        rows = []
        for images, labels in batches:
            logits = predict(images)
            loss = nn.functional.cross_entropy(logits, labels, reduction="none")
            top5 = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1)
            rows.append(torch.stack([labels, loss, logits.argmax(1) == labels, top5]))
        classes, losses, hits, near_hits = torch.cat(rows, 1).cpu().double().numpy()
        _, index, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        return {
            "loss": float(losses.mean()),
            scoring.TOP1.name: float(hits.mean()),
            scoring.TOP5.name: float(near_hits.mean()),
            scoring.BALANCED.name: float((np.bincount(index, hits) / sizes).mean()),
        }

    def input_advice(self, error: Exception) -> str:
        return own.size_hint(error)

    def describe_model(self, model: ModelConfig, activation: ActivationConfig) -> list[str]:
        images, _ = next(self.batches("train", "cpu").training(4, 0, 0, augment=False))
        classes = len(self.dataset.classes)
        return own.describe_own_model(model, activation, classes, images.contiguous())

    @classmethod
    def to_onnx(cls, export: Path) -> bytes:
        return classifier.to_onnx(export)
