"""A study as a competent user would build it by hand, on plain PyTorch, Ray Tune and Optuna.

    python -m benchmarks.peer_study JOB.json

The job holds a study's settings, the runs of its three stages and the folder of its images, so
that both sides train on the same pixels. The peer has ReCA's formula as printed, torchvision's
transforms in a `DataLoader`, `OptunaSearch` and `ASHAScheduler`, with actors reused and one trial
on each core.
"""

import json
import math
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks import peer_networks
from reca_search.cluster import startup
from reca_search.cluster.resources import this_machine
from reca_search.config.study import Resources


class Images(Dataset):
    """Held in memory as uint8, like torchvision's CIFAR."""

    def __init__(self, job: dict[str, Any], rows: slice, augment: bool) -> None:
        folder, side = Path(job["folder"]), job["shape"][1]
        self.images = np.fromfile(folder / "images.u8", np.uint8).reshape(-1, side, side, 3)[rows]
        self.labels = np.load(folder / "labels.npy")[rows]
        moves = [transforms.RandomCrop(side, side // 8), transforms.RandomHorizontalFlip()]
        scaling = [transforms.ToTensor(), transforms.Normalize(job["mean"], job["std"])]
        self.transform = transforms.Compose(moves * augment + scaling)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


class LazyPReLU(nn.Module):
    """One slope per neuron, shaped by the first input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.slope = None

    def forward(self, x: Tensor) -> Tensor:
        if self.slope is None:
            self.slope = nn.Parameter(torch.full((x[0].numel(),), 0.25, device=x.device))
        return F.prelu(x.flatten(1), self.slope).view(x.shape)


class LazyReCA(peer_networks.ReCA):
    """The peer's ReCA at any granularity, shaped by the first input.

    A `guarded` one gives the formula no negative input: the same function, without NaN gradients.
    """

    def __init__(self, channels: int, granularity: str, guarded: bool, **initial: float) -> None:
        super().__init__(1 if granularity == "layer" else channels, **initial)
        self.per_neuron, self.guarded = granularity == "neuron", guarded

    def forward(self, x: Tensor) -> Tensor:
        if self.per_neuron:
            self.per_neuron = False
            for name, parameter in list(self.named_parameters()):
                setattr(self, name, nn.Parameter(parameter.detach().expand(x.shape[1:]).clone()))
        return super().forward(F.relu(x) if self.guarded else x)


def network(job: dict[str, Any], config: dict[str, Any]) -> nn.Module:
    family = config["activation"]
    if family == "reca":
        names = ("granularity", "alpha", "beta", "delta")
        settings = {name: config[f"reca.{name}"] for name in names}
        activation: Any = partial(LazyReCA, guarded=job["guarded"], **settings)
    elif family == "rrelu":
        early, matched = config["rrelu.placement"] == "early", config["rrelu.width"] == "matched"
        # The widths at which ours matches ReLU's parameter count, so both train one network.
        widths = ((16, 31, 62) if early else (11, 23, 45)) if matched else (16, 32, 64)
        options = {"late": peer_networks.relu if early else None, "widths": widths}
        return peer_networks.build(
            job["model"], job["classes"], peer_networks.ReflectedReLU, **options
        )
    else:
        plain = {"relu": peer_networks.relu, "swish": lambda _: nn.SiLU(), "prelu": LazyPReLU}
        activation = plain[family]
    return peer_networks.build(job["model"], job["classes"], activation)


def train(config: dict[str, Any], job: dict[str, Any]) -> None:
    from ray import tune

    torch.set_num_threads(1)
    torch.manual_seed(config["seed"])
    device, size, scored = job["device"], job["train_size"], job["validation_size"]
    if config["final"]:
        size, scored = size + scored, job["test_size"]
    # On a GPU the cores are free to load; on a CPU each already has a trial.
    loading = {"num_workers": 3, "persistent_workers": True} if device == "cuda" else {}
    training = DataLoader(Images(job, slice(size), True), job["batch_size"], True, **loading)
    scoring = DataLoader(Images(job, slice(size, size + scored), False), 256)
    model = network(job, config).to(device)
    model(torch.zeros(2, *job["shape"], device=device))
    own = [
        p for m in model.modules() if isinstance(m, LazyReCA | LazyPReLU) for p in m.parameters()
    ]
    others = [p for p in model.parameters() if all(p is not each for each in own)]
    groups = [
        {"params": others, "weight_decay": job["weight_decay"]},
        {"params": own, "weight_decay": 2 * config.get("reca.l2", 0)},
    ]
    own_rate = config.get("reca.learning_rate", "shared")
    optimizers = [] if own_rate == "shared" else [torch.optim.Adam([groups.pop()], own_rate)]
    rate = config["training.learning_rate"]
    optimizers.append(torch.optim.SGD(groups, rate, momentum=0.9, nesterov=True))
    steps = job["epochs"] * len(training)
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, steps) for each in optimizers]
    forward = torch.compile(model) if job["tuned"] else model
    mixed = partial(torch.autocast, device, torch.bfloat16, job["tuned"] and device == "cuda")
    for epoch in range(1, job["epochs"] + 1):
        model.train()
        for images, labels in training:
            with mixed():
                loss = F.cross_entropy(forward(images.to(device)), labels.to(device))
            model.zero_grad()
            loss.backward()
            for each in (*optimizers, *schedules):
                each.step()
            if config["activation"] == "reca":
                with torch.no_grad():
                    for parameter in own:
                        parameter.clamp_(min=0)
        model.eval()
        due = scoring if epoch == job["epochs"] or not config["final"] else []
        with torch.no_grad(), mixed():
            right = sum((model(x.to(device)).argmax(1).cpu() == y).sum().item() for x, y in due)
        tune.report({"top1": right / scored, "nan": math.isnan(loss.item())})
        if math.isnan(loss.item()):
            return


def suggest(trials: list[dict[str, Any]], trial: Any) -> dict[str, Any]:
    """The next of our own search's trials, so that both sides train the same configurations."""
    return trials[trial.suggest_int("index", trial.number, trial.number)]


def main(path: Path) -> None:
    job = json.loads(path.read_text())
    machine = this_machine(Resources(device=job["device"]))
    with startup.local(machine), tempfile.TemporaryDirectory() as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        goal = {"metric": "top1", "mode": "max"}
        share = {"cpu": min(4, machine.cores), "gpu": 0.25} if machine.gpus else {"cpu": 1}

        def last_reports(runs: list[dict[str, Any]], scheduler: Any) -> list[dict[str, Any]]:
            results = tune.Tuner(
                tune.with_resources(tune.with_parameters(train, job=job), share),
                tune_config=tune.TuneConfig(
                    search_alg=OptunaSearch(partial(suggest, runs), **goal),
                    scheduler=scheduler,
                    num_samples=len(runs),
                    reuse_actors=True,
                ),
                run_config=tune.RunConfig(storage_path=scratch, verbose=0),
            ).fit()
            if results.errors:
                raise results.errors[0]
            return [result.metrics for result in results]

        rungs = {"grace_period": job["grace_epochs"], "reduction_factor": job["reduction"]}
        trials = last_reports(job["trials"], ASHAScheduler(max_t=job["epochs"], **rungs, **goal))
        tuning, finals = (
            last_reports(job[k], None) if job[k] else [] for k in ("tuning", "finals")
        )
    found = {
        "best": max(each["top1"] for each in trials),
        "finals": [each["top1"] for each in finals],
        "epochs": sum(each["training_iteration"] for each in trials + tuning + finals),
        "nan": sum(each["nan"] for each in trials + tuning + finals),
    }
    path.with_name("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
