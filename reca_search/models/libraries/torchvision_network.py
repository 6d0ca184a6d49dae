"""A classifier of torchvision's, named as `resnet50` or as `resnet50.IMAGENET1K_V1`."""

from collections import OrderedDict
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from reca_search.models.libraries.network import Preprocessing, Weights, match_name

# Their weights expect inputs that are transformed, and only the main output is trained.
_INCEPTION = {"transform_input": True, "aux_logits": False, "init_weights": True}


class TorchvisionNetwork:
    def __init__(self, name: str) -> None:
        known = {
            f"{builder}.{tag}".removesuffix(".DEFAULT"): weights
            for builder in models.list_models(models)
            for tag, weights in models.get_model_weights(builder).__members__.items()
        }
        self.name = match_name(name, known, "torchvision")
        self._builder, self._weights = self.name.partition(".")[0], known[self.name]
        preset = self._weights.transforms()
        self.preprocessing: Preprocessing | None = Preprocessing(
            preset.crop_size[0], tuple(preset.mean), tuple(preset.std)
        )

    def download(self) -> nn.Module:
        return models.get_model(self._builder, weights=self._weights)

    def build(self, classes: int, shape: tuple[int, ...], weights: Weights | None) -> nn.Module:
        options: dict[str, Any] = {}
        if self._builder in ("googlenet", "inception_v3"):
            options = _INCEPTION
        elif self._builder.startswith("vit_"):
            options = {"image_size": shape[-1]}
        network = models.get_model(self._builder, num_classes=classes, **options)
        if weights is None:
            return network
        if "image_size" in options:
            weights = interpolate_embeddings(shape[-1], network.patch_size, OrderedDict(weights))
        # The head is the last layer in each of them. That of a ViT starts at zero on every seed.
        *_, head = (m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d))
        if not head.weight.any():
            head.reset_parameters()
        fresh = set(head.parameters())
        own = network.state_dict(keep_vars=True)
        network.load_state_dict({k: v if v in fresh else weights[k] for k, v in own.items()})
        return network
