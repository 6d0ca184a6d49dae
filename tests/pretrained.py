"""Stand-ins for published weights, in the caches where each library's own client looks first."""

from pathlib import Path

import safetensors.torch
import timm
import torch
import torchvision
from huggingface_hub import constants


class Caches:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        monkeypatch.setenv("TORCH_HOME", str(folder))
        monkeypatch.setenv("HF_HUB_CACHE", str(folder))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(torch.hub, "download_url_to_file", self._no_network)

    @staticmethod
    def _no_network(*_, **__):
        raise OSError("there is no network")

    def publish(self, model, seed=0, **options):
        """Put random weights under this model's name, and return the network that has them."""
        library, name = model.split(":")
        torch.manual_seed(seed)
        if library == "timm":
            network, repository = timm.create_model(name), self.folder / f"models--timm--{name}"
            commit = f"{seed:040}"
            _with_parent(repository / "refs/main").write_text(commit)
            file = _with_parent(repository / "snapshots" / commit / "model.safetensors")
            safetensors.torch.save_file(network.state_dict(), file)
        else:
            network = torchvision.models.get_model(name, **options)
            file = Path(torchvision.models.get_model_weights(name).DEFAULT.url).name
            torch.save(network.state_dict(), _with_parent(self.folder / "hub/checkpoints" / file))
        return network


def _with_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
