"""Loads an exported network, which needs nothing but its file and the code that it names."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig
from reca_search.errors import InputError
from reca_search.models.build import build_model
from reca_search.models.registry import ModelConfig
from reca_search.settings import user_path

METADATA_KEY = "reca_search"
_OVERSHOOT = 0.25  # past [0, 1], which resampling or added noise can explain


class Classifier(nn.Module):
    """Takes images (N, C, H, W) in [0, 1], and gives a logit for each of `classes`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        shape: Sequence[int],
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self.network = network
        self.classes, self.shape = tuple(classes), tuple(shape)
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if not isinstance(images, Tensor) or not images.is_floating_point():
            given = getattr(images, "dtype", type(images).__name__)
            raise InputError(
                f"the images are {given}; expected a tensor of floats in [0, 1]. "
                "For image files, use `classify`"
            )
        tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if not tracing and ((images - 0.5).abs() > 0.5 + _OVERSHOOT).any():
            raise InputError(
                "the images have values far outside [0, 1]. This model normalises them itself; "
                "its `network` takes normalised ones"
            )
        # A user's model may `view` its tensors, which fails if they are channels-last.
        normalised = (images - self.mean) / self.std
        return self.network(normalised.to(memory_format=torch.contiguous_format))

    @torch.no_grad()
    def classify(self, files: Iterable[str | Path] | str | Path) -> list[str]:
        """The class of each image file, which is read and cropped as the training images were."""
        from PIL import Image  # here, because a host that only trains need not have it

        from reca_search.tasks.images.data import pictures

        channels, height, width = self.shape
        found = []
        for file in [files] if isinstance(files, str | Path) else files:
            pixels = pictures.read(str(user_path(file)), (height, width))
            image = Image.frombytes("RGB", (width, height), pixels)
            values = np.atleast_3d(np.array(image.convert("L") if channels == 1 else image))
            logits = self(torch.from_numpy(values).permute(2, 0, 1)[None].to(self.mean) / 255)
            found.append(self.classes[logits.argmax()])
        return found


def load_model(path: str | Path, trust_code: bool = False) -> Classifier:
    """The exported network, in evaluation mode.

    One with a user's own model or activation runs their Python file, and so needs `trust_code`.
    """
    import safetensors  # here, because a host that only trains need not have it

    path = user_path(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})[METADATA_KEY])
            weights = file.get_tensors()
        model = ModelConfig(**about["config"]["model"])
        activation = ActivationConfig(**about["config"]["activation"])
        classes, shape, mean, std = (about[key] for key in ("classes", "shape", "mean", "std"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that `export` wrote ({error!r})") from error

    def located(name: str) -> str:
        if not plugins.is_reference(name):
            return name
        if not trust_code:
            raise InputError(
                f"{path} needs the Python code in {name}; if you trust it, pass trust_code=True"
            )
        return str(path.parent / name)

    network = build_model(
        ModelConfig(located(model.name), model.settings),
        len(classes),
        shape,
        ActivationConfig(located(activation.family), activation.settings),
        seed=0,
    )
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights in {path} do not fit its network: {error}") from error
    return Classifier(network, classes, shape, mean, std).eval()
