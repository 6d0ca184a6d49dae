"""DenseNet-121 (Huang et al., 2017), as the ReCA paper's parameter count implies, and as usual."""

import torch
from torch import Tensor, nn

from reca_search.models.layers import Conv, halved, pooled, scaled
from reca_search.models.sites import Sites

_BLOCKS = (6, 12, 24, 16)


class Layer(nn.Sequential):
    """Adds the channels that it computes to those that it was given."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


class DenseNet(nn.Module):
    """Growth 32 times `width`, and compression 0.5.

    The paper's network has convolution biases and no `bottleneck`; the usual one is the reverse.
    """

    def __init__(
        self,
        classes: int,
        input_shape: tuple[int, ...],
        sites: Sites,
        bottleneck: bool,
        width: float,
    ) -> None:
        super().__init__()
        bias = not bottleneck
        channels, growth, size = scaled(64, width), scaled(32, width), halved(input_shape[1:])
        self.stem = Conv(input_shape[0], channels, 7, stride=2, bias=bias)
        self.stem_site = sites((channels, *size), early=True)
        size = halved(size)
        self.features = nn.Sequential(nn.MaxPool2d(3, stride=2, padding=1))
        for stage, layers in enumerate(_BLOCKS):
            early = stage < len(_BLOCKS) // 2
            for _ in range(layers):
                layer = Layer(site := sites((channels, *size), early))
                if bottleneck:
                    layer.append(site.conv(scaled(128, width), 1))
                    layer.append(site := sites((scaled(128, width), *size), early))
                self.features.append(layer.append(site.conv(growth, 3, bias=bias)))
                channels += growth
            self.features.append(site := sites((channels, *size), early))
            if stage < len(_BLOCKS) - 1:
                channels, size = channels // 2, halved(size)
                self.features.append(site.conv(channels, 1, bias=bias))
                self.features.append(nn.AvgPool2d(2, ceil_mode=True))
        self.classifier = site.linear(classes)

    def forward(self, x: Tensor) -> Tensor:
        stem = self.stem_site.narrow(self.stem_site(self.stem(x)))
        return self.classifier(pooled(self.features(stem)).flatten(1))
