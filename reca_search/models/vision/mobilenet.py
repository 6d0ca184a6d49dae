"""MobileNetV3-Small (Howard et al., 2019), with fewer strides for small images.

The searched activation replaces ReLU and hard-swish. Squeeze-and-excite keeps both of its own.
"""

import torch
from torch import Tensor, nn

from reca_search.models.layers import Conv, halved, pooled, scaled
from reca_search.models.sites import Site, Sites

# Kernel size, hidden channels, squeezed channels (0: no gate), output channels, stride.
_BLOCKS = (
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
)
_EARLY_BLOCKS = 3
_DROPOUT = 0.2


class Block(nn.Module):
    """Expand, filter each channel, gate, and project. The first block reads the stem's `site`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        row: tuple[int, ...],
        sites: Sites,
        early: bool,
        site: Site | None,
    ) -> None:
        super().__init__()
        size, hidden, squeezed, outputs, stride = row
        usual = nn.ReLU if early else nn.Hardswish
        self.expand = nn.Sequential()
        self.residual = stride == 1 and outputs == shape[0]
        self.emitted = 1 if site is None else site.emitted
        if site is None:
            site = sites((hidden, *shape[1:]), early, usual=usual)
            self.expand.extend([Conv(shape[0], hidden, 1), site])
        self.depthwise = site.conv(hidden, size, stride=stride, groups=hidden)
        self.site = sites((hidden, *halved(shape[1:], stride)), early, usual=usual)
        self.gate = None
        if squeezed:
            self.gate = nn.Sequential(
                self.site.conv(squeezed, 1, bias=True),
                nn.ReLU(),
                Conv(squeezed, hidden, 1, bias=True),
                nn.Hardsigmoid(),
            )
        self.project = nn.Sequential(self.site.conv(outputs, 1), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        a = self.site(self.depthwise(self.expand(x)))
        if self.gate is not None:
            a = a * self.site.share(self.gate(pooled(a)))
        y = self.project(a)
        if not self.residual:
            return y
        return y + (x if self.emitted == 1 else x[:, :: self.emitted])


class MobileNetV3Small(nn.Module):
    """The stem does not stride on images under 128 pixels, nor the first block under 64."""

    def __init__(
        self, classes: int, input_shape: tuple[int, ...], sites: Sites, width: float
    ) -> None:
        super().__init__()
        side = min(input_shape[1:])
        stride = 2 if side >= 128 else 1
        shape = (scaled(16, width), *halved(input_shape[1:], stride))
        stem = sites(shape, early=True, usual=nn.Hardswish)
        self.features = nn.Sequential(Conv(input_shape[0], shape[0], 3, stride=stride), stem)
        for index, (size, *channels, stride) in enumerate(_BLOCKS):
            hidden, squeezed, outputs = (count and scaled(count, width) for count in channels)
            stride = 1 if index == 0 and side < 64 else stride
            row = (size, hidden, squeezed, outputs, stride)
            early = index < _EARLY_BLOCKS
            self.features.append(Block(shape, row, sites, early, stem if index == 0 else None))
            shape = (outputs, *halved(shape[1:], stride))
        site = sites((scaled(576, width), *shape[1:]), early=False, usual=nn.Hardswish)
        self.features.extend([Conv(shape[0], site.channels, 1), site])
        self.hidden = site.linear(scaled(1024, width))
        self.site = sites((scaled(1024, width),), early=False, norm=False, usual=nn.Hardswish)
        self.classifier = self.site.linear(classes)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.hidden(pooled(self.features(x)).flatten(1))
        a = self.site(hidden)
        if self.training:
            a = a * self.site.share(nn.functional.dropout(torch.ones_like(hidden), _DROPOUT))
        return self.classifier(a)
