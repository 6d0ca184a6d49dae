"""Image classification: cross-entropy on a folder of images or a named data set."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from reca_search.activations.registry import ActivationConfig
from reca_search.errors import InputError
from reca_search.models import own
from reca_search.models.build import build_model
from reca_search.models.libraries.weights import fetch_weights, weights_digest, weights_from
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
from reca_search.user_code.reference import CodeReference

_WEIGHTS_FILE = "weights-{}.safetensors"  # in the task's folder, by their digest


@dataclass(frozen=True)
class ImageClassification(Task):
    dataset: Dataset
    # The digest of each pretrained network's weights, or None where random ones stand in.
    weights: Mapping[CodeReference, str | None] = field(default_factory=dict)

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
        pretrained = data.libraries.pretrained if data.libraries else ()
        weights: dict[CodeReference, str | None] = dict.fromkeys(pretrained)
        weight_files = {}
        for network in () if scratch else pretrained:
            notify(f"Getting the pretrained weights of {network}")
            state = fetch_weights(network)
            weights[network] = digest = weights_digest(state)
            weight_files[_WEIGHTS_FILE.format(digest)] = safetensors.torch.save(state)
        if scratch and needs_download(data.dataset):
            note = f"{data.dataset} is still to be downloaded, so its classes are only numbered"
            dataset = replace(stand_in(data, scratch), notes=(note,))
        else:
            images = stored.fingerprint.partition(",")[0] if stored else None
            dataset = prepare(data, notify, images, weight_files)
        return cls.of(_as_libraries_take_it(dataset) if data.libraries else dataset, weights)

    @classmethod
    def of(
        cls, dataset: Dataset, weights: Mapping[CodeReference, str | None] | None = None
    ) -> "ImageClassification":
        """The task on decoded images."""
        kept = ("classes", "shape", "mean", "std", "mirror", "pixel_range")
        summary = scoring.summarize(
            Path(dataset.config.dataset).name,
            dataset.fingerprint,
            (dataset.train_size, dataset.validation_size, dataset.test_size),
            np.bincount(np.load(dataset.folder / LABELS_FILE)[-dataset.test_size :]).tolist(),
            {name: getattr(dataset, name) for name in kept},
        )
        if dataset.enlarged_from not in (None, dataset.shape):
            summary = replace(summary, fingerprint=f"{summary.fingerprint}, as {dataset.shape}")
        if digests := {str(network): digest for network, digest in (weights or {}).items()}:
            facts = {
                f"Pretrained weights of {name}": digest or "not fetched, so random ones stand in"
                for name, digest in digests.items()
            }
            summary = replace(
                summary,
                fingerprint=f"{summary.fingerprint}, {sorted(digests.items())}",
                facts={**summary.facts, **facts},
                details={**summary.details, "pretrained": digests},
            )
        return cls(summary, dataset.folder, dataset.notes, dataset, weights or {})

    def batches(self, part: Part, device: str) -> Batches:
        return Batches(replace(self.dataset, folder=self.folder), part, device)

    def blank_inputs(self, count: int) -> Tensor:
        return torch.zeros(count, *self.dataset.shape)

    def build_model(self, model: ModelConfig, activation: ActivationConfig, seed: int) -> nn.Module:
        classes = len(self.dataset.classes)
        with self._own_weights():
            return build_model(model, classes, self.dataset.shape, activation, seed=seed)

    def _own_weights(self) -> AbstractContextManager[None]:
        """The copies in `folder`, which reach a worker as the images do."""
        return weights_from(
            {
                network: self.folder / _WEIGHTS_FILE.format(digest) if digest else None
                for network, digest in self.weights.items()
            }
        )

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
        with self._own_weights():
            return own.describe_own_model(model, activation, classes, images.contiguous())

    @classmethod
    def to_onnx(cls, export: Path) -> bytes:
        return classifier.to_onnx(export)


def _as_libraries_take_it(dataset: Dataset) -> Dataset:
    """In colour, and for pretrained networks in their own size and normalisation."""
    channels, *size = dataset.shape
    mean, std = dataset.mean * (3 // channels), dataset.std * (3 // channels)
    if preprocessing := dataset.config.preprocessing:
        size, mean, std = [preprocessing.side] * 2, preprocessing.mean, preprocessing.std
    shape = 3, size[0], size[1]
    return replace(dataset, shape=shape, mean=mean, std=std, enlarged_from=dataset.shape)
