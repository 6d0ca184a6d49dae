"""Loads an exported network, which needs nothing but its file."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from reca_search.errors import InputError
from reca_search.models.build import build_model
from reca_search.models.libraries.weights import weights_from
from reca_search.models.outputs import main_output
from reca_search.settings import user_path
from reca_search.tasks.exports import read_export, reading_export
from reca_search.tasks.images.data import pictures
from reca_search.tasks.task import EXPORT_KEY
from reca_search.user_code.reference import CodeReference

_OVERSHOOT = 0.25  # past [0, 1], which resampling or added noise can explain


class Classifier(nn.Module):
    """Takes images (N, C, H, W) in [0, 1], and gives a logit for each of `classes`."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, about: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.about = network, about
        self.classes, self.shape = tuple(about["classes"]), tuple(about["shape"])
        self.register_buffer("mean", torch.tensor(about["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(about["std"]).view(-1, 1, 1))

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
        return main_output(self.network(normalised.to(memory_format=torch.contiguous_format)))

    @torch.no_grad()
    def classify(self, files: Iterable[str | Path] | str | Path) -> list[str]:
        """The class of each image file, which is read and cropped as the training images were."""
        channels, height, width = self.shape
        found = []
        for file in [files] if isinstance(files, str | Path) else files:
            pixels = pictures.read(
                str(user_path(file)), (height, width), self.about.get("pixel_range")
            )
            image = Image.frombytes("RGB", (width, height), pixels)
            values = np.atleast_3d(np.array(image.convert("L") if channels == 1 else image))
            logits = self(torch.from_numpy(values).permute(2, 0, 1)[None].to(self.mean) / 255)
            found.append(self.classes[logits.argmax()])
        return found


def load_model(path: str | Path, trust_code: bool = False) -> Classifier:
    """The exported network, in evaluation mode.

    One with a user's own model or activation runs their Python file, and so needs `trust_code`.
    """
    path = user_path(path)
    export = read_export(path, trust_code)
    with reading_export(path) as about:
        classes, shape, model = len(about["classes"]), about["shape"], export.model
    # The file has all the weights, so a pretrained network needs none of its library's.
    with weights_from({model.name: None} if isinstance(model.name, CodeReference) else {}):
        network = build_model(model, classes, shape, export.activation, seed=export.seed)
    export.load_weights(network)
    return Classifier(network, export.about).eval()


def to_onnx(path: Path) -> bytes:
    """An export as ONNX, which takes what `Classifier` does, at any batch size."""
    model = load_model(path, trust_code=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                model,
                (torch.zeros(2, *model.shape),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )
    except ImportError as error:
        raise InputError(f"ONNX needs `pip install onnx onnxscript`: {error}") from None
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(f"torch cannot export this network to ONNX: {cause}") from error
    program.model.metadata_props[EXPORT_KEY] = json.dumps(model.about)
    content: bytes = program.model_proto.SerializeToString()
    return content
