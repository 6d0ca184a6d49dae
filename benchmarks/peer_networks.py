"""Our six architectures as a competent user would write them in plain PyTorch, and torchvision's.

ReCA is Equation 1 as printed, and reflected ReLU is a concatenation. Nothing here imports
reca_search. Each network takes `activation`, a function from a number of channels to a module.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Callable[[int], nn.Module]


class ReCA(nn.Module):
    def __init__(self, channels: int, alpha: float = 0.5, beta: float = 0.05, delta: float = 0.05):
        super().__init__()
        self.alpha = nn.Parameter(torch.full((channels, 1, 1), alpha))
        self.beta = nn.Parameter(torch.full((channels, 1, 1), beta))
        self.delta = nn.Parameter(torch.full((channels, 1, 1), delta))

    def forward(self, x: Tensor) -> Tensor:
        terms = ((1 + torch.tanh(x)) / 2) ** self.beta + torch.sigmoid(x) ** self.delta
        return self.alpha * F.relu(x) * terms


class ReflectedReLU(nn.Module):
    expansion = 4

    def __init__(self, channels: int):
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([F.relu(x), F.relu(-x), x.clamp(max=0), (-x).clamp(max=0)], 1)


def relu(channels: int) -> nn.Module:
    return nn.ReLU(inplace=True)


ACTIVATIONS: dict[str, Activation] = {"relu": relu, "reca": ReCA, "rrelu": ReflectedReLU}


def _k(activation: Activation) -> int:
    return getattr(activation, "expansion", 1)


def _conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=bias)


def _norm_act(channels: int, activation: Activation) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), activation(channels))


def _head(inputs: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]


class _Basic(nn.Module):
    def __init__(self, inputs: int, k: int, outputs: int, stride: int, activation: Activation):
        super().__init__()
        self.body = nn.Sequential(
            _conv(k * inputs, outputs, 3, stride),
            _norm_act(outputs, activation),
            _conv(_k(activation) * outputs, outputs, 3),
            nn.BatchNorm2d(outputs),
        )
        self.activation = activation(outputs)
        self.inputs, self.stride, self.added = inputs, stride, outputs - inputs

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if x.shape[1] == self.inputs else x[:, : self.inputs]
        if self.stride > 1:
            padding = (0, 0, 0, 0, self.added // 2, self.added - self.added // 2)
            shortcut = F.pad(shortcut[:, :, ::2, ::2], padding)
        return self.activation(self.body(x) + shortcut)


def resnet(
    depth: int,
    classes: int,
    activation: Activation,
    late: Activation | None = None,
    widths: tuple[int, ...] = (16, 32, 64),
) -> nn.Module:
    """`late`, if given, is the activation after the first stage."""
    inputs, k = widths[0], _k(activation)
    layers = [_conv(3, inputs, 3), _norm_act(inputs, activation)]
    for stage, outputs in enumerate(widths):
        here = late if stage and late else activation
        for _ in range((depth - 2) // 6):
            layers.append(_Basic(inputs, k, outputs, 1 if outputs == inputs else 2, here))
            inputs, k = outputs, _k(here)
    return nn.Sequential(*layers, *_head(k * inputs, classes))


class _Wide(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: Activation):
        super().__init__()
        k = _k(activation)
        self.first = _norm_act(inputs, activation)
        self.body = nn.Sequential(
            _conv(k * inputs, outputs, 3, stride),
            _norm_act(outputs, activation),
            _conv(k * outputs, outputs, 3),
        )
        self.projection = _conv(k * inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        a = self.first(x)
        return self.body(a) + (x if self.projection is None else self.projection(a))


def wrn16_8(classes: int, activation: Activation) -> nn.Module:
    layers, inputs = [_conv(3, 16, 3)], 16
    for outputs, stride in ((128, 1), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        layers.append(_Wide(inputs, outputs, stride, activation))
        inputs = outputs
    return nn.Sequential(*layers, _norm_act(512, activation), *_head(_k(activation) * 512, classes))


class _Dense(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


def densenet121(classes: int, activation: Activation) -> nn.Module:
    k, channels = _k(activation), 64
    stem = activation if k == 1 else relu  # its output joins the concatenation, so it cannot widen
    layers = [_conv(3, 64, 7, 2, bias=True), _norm_act(64, stem), nn.MaxPool2d(3, 2, 1)]
    for block in (6, 12, 24, 16):
        for _ in range(block):
            conv = _conv(k * channels, 32, 3, bias=True)
            layers.append(_Dense(_norm_act(channels, activation), conv))
            channels += 32
        layers.append(_norm_act(channels, activation))
        if block != 16:
            layers += [_conv(k * channels, channels // 2, 1, bias=True), nn.AvgPool2d(2)]
            channels //= 2
    return nn.Sequential(*layers, *_head(k * channels, classes))


class _Inverted(nn.Module):
    def __init__(self, inputs: int, row: tuple[int, ...], activation: Activation):
        super().__init__()
        size, hidden, squeezed, outputs, stride = row
        self.k = k = _k(activation)
        expand = (
            [_conv(inputs, hidden, 1), _norm_act(hidden, activation)] if hidden != inputs else []
        )
        self.body = nn.Sequential(
            *expand, _conv(k * hidden, hidden, size, stride, hidden), _norm_act(hidden, activation)
        )
        self.gate = squeezed and nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            _conv(k * hidden, squeezed, 1, bias=True),
            nn.ReLU(inplace=True),
            _conv(squeezed, hidden, 1, bias=True),
            nn.Hardsigmoid(),
        )
        self.project = nn.Sequential(_conv(k * hidden, outputs, 1), nn.BatchNorm2d(outputs))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        a = self.body(x)
        if self.gate:
            gate = self.gate(a)
            a = a * (gate if self.k == 1 else gate.repeat(1, self.k, 1, 1))
        return self.project(a) + x if self.residual else self.project(a)


def mobilenet_v3_small(classes: int, activation: Activation) -> nn.Module:
    """For images of 64 pixels, so the stem does not stride."""
    k, inputs = _k(activation), 16
    layers = [_conv(3, 16, 3), _norm_act(16, activation)]
    for row in (
        (3, 16, 8, 16, 2),
        (3, 72, 0, 24, 2),
        (3, 88, 0, 24, 1),
        (5, 96, 24, 40, 2),
        (5, 240, 64, 40, 1),
        (5, 240, 64, 40, 1),
        (5, 120, 32, 48, 1),
        (5, 144, 40, 48, 1),
        (5, 288, 72, 96, 2),
        (5, 576, 144, 96, 1),
        (5, 576, 144, 96, 1),
    ):
        layers.append(_Inverted(inputs, row, activation))
        inputs = row[3]
    layers += [_conv(96, 576, 1), _norm_act(576, activation), *_head(k * 576, 1024)]
    layers += [nn.Unflatten(1, (1024, 1, 1)), activation(1024), nn.Flatten(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Linear(k * 1024, classes))


def torchvision_model(name: str, classes: int, activation: Activation) -> nn.Module:
    """For `relu`, the model as it is. Otherwise `activation` replaces ReLU, hard-swish and GELU."""
    from torchvision import models  # here, so that it adds nothing to the others' memory

    network = models.get_model(name, num_classes=classes)
    if activation is relu:
        return network
    shape: tuple[int, ...] = ()  # broadcasts along the last layer's channels
    for path, layer in [*network.named_modules()]:
        if isinstance(layer, nn.Conv2d):
            shape = (layer.out_channels, 1, 1)
        elif isinstance(layer, nn.Linear):
            shape = (layer.out_features,)
        elif isinstance(layer, nn.ReLU | nn.Hardswish | nn.GELU):
            if path.endswith("activation"):
                continue  # squeeze-and-excite keeps its own
            network.set_submodule(path, new := activation(shape[0]))
            for parameter in new.parameters():
                parameter.data = parameter.data.view(shape)
    return network


def as_published(name: str, classes: int) -> nn.Module:
    """The network with its usual activation: a model as a user gives it to a study."""
    return build(name, classes, relu)


def build(name: str, classes: int, activation: Activation, **options: Any) -> nn.Module:
    """The network of this name, initialised as He et al. (2015) advise."""
    if name.startswith("torchvision_"):
        return torchvision_model(name.removeprefix("torchvision_"), classes, activation)
    if name.startswith("resnet"):
        network = resnet(int(name.removeprefix("resnet")), classes, activation, **options)
    else:
        network = {f.__name__: f for f in (wrn16_8, densenet121, mobilenet_v3_small)}[name](
            classes, activation
        )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return network
