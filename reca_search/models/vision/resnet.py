"""The CIFAR ResNets of He et al. (2016), with zero-padded shortcuts as in the ReCA paper."""

from torch import Tensor, nn

from reca_search.models.layers import Conv, halved, pooled, scaled
from reca_search.models.sites import Site, Sites


class Block(nn.Module):
    """Two convolutions beside a shortcut that has no weights."""

    def __init__(
        self, before: Site, shape: tuple[int, ...], stride: int, sites: Sites, early: bool
    ) -> None:
        super().__init__()
        self.conv1 = before.conv(shape[0], 3, stride=stride)
        self.site1 = sites(shape, early)
        self.conv2 = self.site1.conv(shape[0], 3)
        self.site2 = sites(shape, early)
        self.stride, self.emitted, self.added = stride, before.emitted, shape[0] - before.channels

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.stride > 1 or self.emitted > 1:
            # With the channels as the last axis, the slice's gradient is channels-last too.
            kept = x.movedim(1, -1)[:, :: self.stride, :: self.stride, :: self.emitted]
            padding = (self.added // 2, self.added - self.added // 2)
            shortcut = nn.functional.pad(kept, padding).movedim(-1, 1)
        return self.site2(self.conv2(self.site1(self.conv1(x))), shortcut)


class ResNet(nn.Module):
    """Three stages of (depth − 2) / 6 blocks, with 16, 32 and 64 channels times `width`."""

    def __init__(
        self, classes: int, input_shape: tuple[int, ...], sites: Sites, depth: int, width: float
    ) -> None:
        super().__init__()
        size = input_shape[1:]
        self.stem = Conv(input_shape[0], scaled(16, width), 3)
        self.site = site = sites((scaled(16, width), *size), early=True)
        self.blocks = nn.Sequential()
        for stage, channels in enumerate((16, 32, 64)):
            for index in range((depth - 2) // 6):
                stride = 2 if stage > 0 and index == 0 else 1
                size = halved(size, stride)
                block = Block(site, (scaled(channels, width), *size), stride, sites, stage == 0)
                self.blocks.append(block)
                site = block.site2
        self.classifier = site.linear(classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(pooled(self.blocks(self.site(self.stem(x)))).flatten(1))
