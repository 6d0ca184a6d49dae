"""A GPT: pre-norm blocks of causal attention and an MLP, with tied embeddings and no biases."""

import math
from typing import NoReturn

import torch
from torch import Tensor, nn

from reca_search.activations.registry import ActivationConfig, configure
from reca_search.errors import InputError
from reca_search.kernels.attention import causal_attention
from reca_search.kernels.linear import linear
from reca_search.models.layers import Linear
from reca_search.models.registry import ModelConfig
from reca_search.models.seeding import derived_seed
from reca_search.models.sites import Sites
from reca_search.user_code.loading import load
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference

TOKENS = 256  # bytes
# GPT-2 starts its weights at 0.02, at a width of 768. A narrow network stalls at first from that.
_INITIAL_GAIN = 0.02 * math.sqrt(768)


def _projection(inputs: int, outputs: int, folded: bool = False) -> Linear:
    layer = Linear(inputs, outputs, folded)
    layer.register_parameter("bias", None)
    return layer


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = _projection(width, 3 * width), _projection(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(causal_attention(self.qkv(x), self.heads))


class MLP(nn.Module):
    """out(f(up(x))), or with a gate out(f(up(x)) · value(x)). Each hidden unit is a channel.

    Either has the weights of an ungated ReLU MLP that is four times as wide as `x`.
    """

    def __init__(self, width: int, activation: ActivationConfig, early: bool) -> None:
        super().__init__()
        gated = activation.gated and activation.is_placed(early)
        sites = Sites(activation.without_gate())
        outputs = sites((1,), early, norm=False).emitted if activation.matches_width else 1
        exact = 8 * width / (1 + gated + outputs)
        # Matrix products are faster on multiples of 8.
        hidden = 8 * round(exact / 8) if exact > 300 else max(1, round(exact))
        self.up = _projection(width, hidden)
        self.value = _projection(width, hidden) if gated else None
        self.site = sites((hidden,), early, norm=False, usual=nn.GELU)
        self.out = _projection(self.site.expansion * hidden, width, self.site.folded)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        hidden = self.site(self.up(rows))
        if self.value is not None:
            hidden = hidden * self.site.share(self.value(rows))
        return self.out(hidden).view(x.shape)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, activation: ActivationConfig, early: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.attention = Attention(width, heads)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp = MLP(width, activation, early)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class GPT(nn.Module):
    """Takes bytes (N, T) with T up to `context`, and gives logits (N, T, 256) for each next one."""

    def __init__(
        self, activation: ActivationConfig, layers: int, heads: int, width: int, context: int
    ) -> None:
        super().__init__()
        self.context = context
        self.tokens, self.positions = nn.Embedding(TOKENS, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(
            *(Block(width, heads, activation, early=2 * i < layers) for i in range(layers))
        )
        self.norm = nn.LayerNorm(width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return linear(self.norm(self.blocks(x)), self.tokens.weight)


def build_gpt(model: ModelConfig, activation: ActivationConfig, seed: int) -> GPT:
    """With one `seed`, layers of one name and shape start alike whatever the activation."""
    activation = configure(activation.family, **activation.settings)
    settings = {name: int(value) for name, value in model.settings.items()}
    with seeded_process_state(seed):
        if isinstance(activation.family, CodeReference):
            load(activation.family, afresh=True)
        network = GPT(activation, **settings)
        for name, layer in network.named_modules():
            if isinstance(layer, Linear | nn.Embedding) and ".site." not in name:
                torch.default_generator.manual_seed(derived_seed(seed, name))
                # The layers that add to the residual stream start smaller, as in GPT-2.
                adding = 2 * len(network.blocks) if name.endswith(".out") else 1
                nn.init.normal_(
                    layer.weight, std=_INITIAL_GAIN / math.sqrt(adding * settings["width"])
                )
    return network


def refuse_images(*_: object, **settings: object) -> NoReturn:
    """What `build_model` calls for `gpt`."""
    raise InputError("gpt is a language model, and takes a text file as data.dataset, not images")
