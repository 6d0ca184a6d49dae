"""A network of timm's, named as `resnet18` or with its weights' tag as `resnet18.a1_in1k`."""

from typing import Any

import timm
from torch import nn

from reca_search.models.libraries.network import Preprocessing, Weights, match_name


class TimmNetwork:
    def __init__(self, name: str) -> None:
        self.name = match_name(name, {*timm.list_models(), *timm.list_pretrained()}, "timm")
        about: Any = timm.models.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()
        self._fixed_size = about.fixed_input_size
        self.preprocessing = (
            Preprocessing(about.input_size[-1], tuple(about.mean), tuple(about.std))
            if about.has_weights
            else None
        )

    def download(self) -> nn.Module:
        return timm.create_model(self.name, pretrained=True)

    def build(self, classes: int, shape: tuple[int, ...], weights: Weights | None) -> nn.Module:
        # Given a size, timm resamples the position embeddings.
        size: dict[str, Any] = {"img_size": shape[1:]} if self._fixed_size else {}
        network: Any = timm.create_model(
            self.name,
            pretrained=weights is not None,
            # timm would keep the old head for data that happens to have as many classes.
            pretrained_cfg_overlay={"state_dict": weights, "num_classes": 0} if weights else None,
            num_classes=classes,
            in_chans=shape[0],
            **size,
        )
        network.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
        return network
