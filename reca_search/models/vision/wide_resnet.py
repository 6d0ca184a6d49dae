"""Wide residual networks (Zagoruyko and Komodakis, 2016), in the pre-activation form."""

from torch import Tensor, nn

from reca_search.models.layers import Conv, halved, pooled, scaled
from reca_search.models.sites import Sites


class Block(nn.Module):
    """Two convolutions, each after its activation. A stage's first block projects its shortcut."""

    def __init__(
        self, shape: tuple[int, ...], outputs: int, stride: int, sites: Sites, early: bool
    ) -> None:
        super().__init__()
        self.site1 = sites(shape, early)
        self.conv1 = self.site1.conv(outputs, 3, stride=stride)
        self.site2 = sites((outputs, *halved(shape[1:], stride)), early)
        self.conv2 = self.site2.conv(outputs, 3)
        changes = stride > 1 or outputs != shape[0]
        self.projection = self.site1.conv(outputs, 1, stride=stride) if changes else None

    def forward(self, x: Tensor) -> Tensor:
        a = self.site1(x)
        shortcut = x if self.projection is None else self.projection(a)
        return self.conv2(self.site2(self.conv1(a))) + shortcut


class WideResNet(nn.Module):
    """Three stages of (depth − 4) / 6 blocks, with 16, 32 and 64 channels times `width`."""

    def __init__(
        self, classes: int, input_shape: tuple[int, ...], sites: Sites, depth: int, width: float
    ) -> None:
        super().__init__()
        shape = (16, *input_shape[1:])
        self.stem = Conv(input_shape[0], shape[0], 3)
        self.blocks = nn.Sequential()
        for stage, channels in enumerate((16, 32, 64)):
            for index in range((depth - 4) // 6):
                stride = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(Block(shape, scaled(channels, width), stride, sites, stage == 0))
                shape = (scaled(channels, width), *halved(shape[1:], stride))
        self.site = sites(shape, early=False)
        self.classifier = self.site.linear(classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(pooled(self.site(self.blocks(self.stem(x)))).flatten(1))
