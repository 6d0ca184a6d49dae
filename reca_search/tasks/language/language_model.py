"""An exported language model, which needs nothing but its file."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.errors import InputError
from reca_search.models.transformer import GPT, build_gpt
from reca_search.tasks.exports import read_export


class LanguageModel(nn.Module):
    """Takes bytes (N, T) with T up to `context`, and gives logits (N, T, 256) for each next one."""

    def __init__(self, network: GPT, about: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.about, self.context = network, about, network.context

    def forward(self, tokens: Tensor) -> Tensor:
        if not (
            isinstance(tokens, Tensor)
            and not tokens.is_floating_point()
            and tokens.dim() == 2
            and 0 < tokens.shape[1] <= self.context
        ):
            raise InputError(
                f"expected a tensor (N, T) of bytes as integers, with T from 1 to {self.context}, "
                "such as torch.tensor([[*text.encode()]]). For text, use `generate`"
            )
        return self.network(tokens.long())

    @torch.no_grad()
    def generate(self, prompt: str = "\n", length: int = 200, seed: int = 0) -> str:
        """`prompt`, and after it `length` bytes that are drawn from the model."""
        if not prompt:
            raise InputError("the prompt is empty; give at least one character, such as a newline")
        text, random = bytearray(prompt.encode()), torch.Generator().manual_seed(seed)
        for _ in range(length):
            tokens = torch.tensor([[*text[-self.context :]]], device=next(self.parameters()).device)
            shares = self(tokens)[0, -1].softmax(0).cpu()
            text.append(int(shares.multinomial(1, generator=random)))
        return text.decode(errors="replace")


def load_model(path: Path, trust_code: bool) -> LanguageModel:
    export = read_export(path, trust_code)
    network = build_gpt(export.model, export.activation, export.seed)
    export.load_weights(network)
    return LanguageModel(network, export.about).eval()
