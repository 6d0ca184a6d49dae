"""A four-layer network for quick studies."""

from torch import Tensor, nn

from reca_search.models.layers import Conv, halved, pooled, scaled
from reca_search.models.sites import Site, Sites

# The channels and the stride of each 3×3 convolution.
_LAYERS = ((16, 1), (32, 2), (32, 1), (64, 2))


class SmallCNN(nn.Module):
    """Convolutions with batch norm, then a linear layer on each channel's mean."""

    def __init__(
        self, classes: int, input_shape: tuple[int, ...], sites: Sites, width: float
    ) -> None:
        super().__init__()
        self.features = nn.Sequential()
        size = input_shape[1:]
        site: Site | None = None
        for index, (base, stride) in enumerate(_LAYERS):
            channels, size = scaled(base, width), halved(size, stride)
            if site is None:
                self.features.append(Conv(input_shape[0], channels, 3, stride=stride))
            else:
                self.features.append(site.conv(channels, 3, stride=stride))
            site = last = sites((channels, *size), early=index < len(_LAYERS) // 2)
            self.features.append(site)
        self.classifier = last.linear(classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(pooled(self.features(x)).flatten(1))
