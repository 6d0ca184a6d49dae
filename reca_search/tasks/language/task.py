"""Language modelling: cross-entropy on each next byte of a text."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from reca_search.activations.registry import ActivationConfig
from reca_search.cache import cache_root, data_root, writing_to
from reca_search.errors import InputError
from reca_search.models.registry import GPT, ModelConfig
from reca_search.models.transformer import TOKENS, build_gpt
from reca_search.tasks.images.data.published.download import download
from reca_search.tasks.images.data.registry import Source
from reca_search.tasks.language.batches import SCORED_BYTES, Sequences, spans
from reca_search.tasks.language.config import SHAKESPEARE, TextConfig
from reca_search.tasks.language.text import TEXT_FILE, cache_text
from reca_search.tasks.metric import Metric, Scores
from reca_search.tasks.task import Batch, Part, Task, TaskSummary

LOSS = Metric("loss", "loss", "minimize", "nats")
PERPLEXITY = Metric("perplexity", "perplexity", "minimize")

_SHAKESPEARE_BYTES = 1_115_394
_SHAKESPEARE_DOWNLOAD = {
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt": (
        "6fb458f1232090904fb40fe944165e91"
    )
}


@dataclass(frozen=True)
class LanguageModelling(Task):
    context: int

    # Guessing blindly has a loss of 5.5, and beyond 700 the perplexity is not finite.
    hopeless_loss = 700.0

    @classmethod
    def prepare(
        cls,
        data: TextConfig,
        notify: Callable[[str], None],
        scratch: Path | None = None,
        stored: TaskSummary | None = None,
    ) -> "LanguageModelling":
        path, context = (
            Path(data.dataset),
            data.context or int(GPT.settings["context"].default or 0),
        )
        if data.dataset == SHAKESPEARE:
            path = data_root() / SHAKESPEARE / "input.txt"
            if scratch and not path.exists():
                (scratch / TEXT_FILE).write_bytes(b" " * _SHAKESPEARE_BYTES)
                note = f"{SHAKESPEARE} is still to be downloaded"
                return cls(_summarize(SHAKESPEARE, scratch, context), scratch, (note,), context)
            with writing_to(cache_root() / "texts" / SHAKESPEARE, notify):
                source = Source(
                    SHAKESPEARE, "folders", 0, (0, 0, 0), downloads=_SHAKESPEARE_DOWNLOAD
                )
                download(source, path.parent, notify)
        folder, notes = cache_text(path, notify)
        return cls(_summarize(Path(data.dataset).name, folder, context), folder, notes, context)

    def batches(self, part: Part, device: str) -> Sequences:
        return Sequences(self.folder / TEXT_FILE, part, self.context, device)

    def blank_inputs(self, count: int) -> Tensor:
        return torch.zeros(count, self.context, dtype=torch.long)

    def build_model(self, model: ModelConfig, activation: ActivationConfig, seed: int) -> nn.Module:
        return build_gpt(model, activation, seed)

    def check_outputs(self, outputs: Tensor, count: int) -> None:
        if outputs.shape != (expected := (count, self.context, TOKENS)):
            raise InputError(f"it gives {tuple(outputs.shape)}; expected {expected}")

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs.flatten(0, 1), targets.flatten())

    def evaluate(self, predict: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> Scores:
        sums, count = [], 0
        for inputs, targets in batches:
            sums.append(self.loss(predict(inputs), targets) * len(targets))
            count += len(targets)
        return _scores(torch.stack(sums).double().sum() / count)

    @classmethod
    def to_onnx(cls, export: Path) -> bytes:
        raise InputError("a language model cannot be exported to ONNX; give a .safetensors file")


def _scores(loss: Tensor) -> Scores:
    return {LOSS.name: float(loss), PERPLEXITY.name: float(loss.exp())}


def _summarize(name: str, folder: Path, context: int) -> TaskSummary:
    file = folder / TEXT_FILE
    size, least = file.stat().st_size, 20 * (context + 2)
    if size < least:
        raise InputError(
            f"{name} is too short: it has {size:,} bytes, and with a context of {context} it needs "
            f"{least:,}, so that its test part holds one sequence"
        )
    parts: tuple[Part, ...] = ("train", "validation", "test")
    train, validation, test = (Sequences(file, part, context, "cpu") for part in parts)
    # The best answer that ignores the input gives each byte its share of the test part.
    _, targets = next(test.evaluation(len(test)))
    surprise = -(targets.flatten().bincount().double() / targets.numel()).log()[targets]
    lengths = {part: len(spans(size)[part][0]) for part in parts}
    facts = {
        "Bytes": ", ".join(f"{length:,} {part}" for part, length in lengths.items()),
        "Sequence": f"{context} bytes, each a token; the loss is in nats per token",
    }
    if lengths["validation"] > SCORED_BYTES:
        facts["Scored"] = f"up to {SCORED_BYTES:,} bytes of a part, in evenly spaced sequences"
    return TaskSummary(
        name,
        f"{folder.name}, context {context}",
        "sequences",
        len(train),
        len(validation),
        len(test),
        metrics=(LOSS, PERPLEXITY),
        guessing=_scores(surprise.mean()),
        luck=2 * float(surprise.std(correction=0)) / math.sqrt(targets.numel()),
        resolution=1e-6,  # about float32's rounding
        facts=facts,
    )
