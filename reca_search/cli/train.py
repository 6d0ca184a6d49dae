"""One training run of a study's, in this process, with no Ray or Optuna."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reca_search import plugins
from reca_search.activations.registry import find_family
from reca_search.cluster.resources import plan, this_machine
from reca_search.config.code import located
from reca_search.config.reading import read_study
from reca_search.config.space import Contender, contenders, default_value, short_name
from reca_search.config.study import Resources
from reca_search.errors import InputError, StudyError
from reca_search.models.registry import model_label
from reca_search.settings import spelling
from reca_search.store.folder import StudyFolder
from reca_search.store.trials import read_trials
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import Dataset
from reca_search.training.records import Diverged, RunConfig


def _contender(path: Path, overrides: dict[str, Any], activation: str) -> Contender:
    """The study's family or baseline of that name, or else that activation with its defaults."""
    listed = contenders(read_study(path, overrides))[::-1]
    for contender in listed:
        if spelling(contender.label) == spelling(activation):
            return contender
    if not plugins.is_reference(activation):
        name = find_family(activation).name
        if same := [each for each in listed if each.entry.name == name]:
            return same[-1]
    alone = {**overrides, "space": {activation: {}}, "baselines": []}
    return contenders(read_study(path, alone))[0]


def train_activation(
    path: Path, overrides: dict[str, Any], activation: str, say: Callable[[str], None]
) -> None:
    """Train the configuration with which the search would start that activation."""
    contender = _contender(path, overrides, activation)
    study = contender.study
    config = located(contender.draw(default_value), study.files.__getitem__)
    _train(study.resources, prepare(study.data, say), config, say)


def train_trial(
    path: Path, overrides: dict[str, Any], number: int, say: Callable[[str], None]
) -> None:
    """Train a stored trial again, from its settings and seed, on as many threads as it had."""
    folder = StudyFolder.open(path)
    trials = read_trials(folder.database)
    if not 0 <= number < len(trials):
        raise InputError(f"{path} has no trial {number}; it has {len(trials)}, counted from 0")
    if fixed := [key for key in overrides if not key.startswith(("resources.", "data.dataset"))]:
        raise InputError(f"--set {fixed[0]}: a stored trial keeps its settings; use --activation")
    study, manifest = read_study(folder.study_file, overrides), folder.read_manifest()
    dataset = prepare(study.data, say)
    if not manifest.data.describes(dataset):
        raise InputError(f"{study.data.dataset} no longer holds the images of this study")
    threads = study.resources.threads or manifest.environments[-1].threads
    config = located(trials[number].config, folder.path.joinpath)
    _train(replace(study.resources, threads=threads), dataset, config, say)


def _train(
    resources: Resources, dataset: Dataset, config: RunConfig, say: Callable[[str], None]
) -> None:
    import torch

    from reca_search.training.footprint import footprint
    from reca_search.training.trainer import Trainer

    alone, needed = replace(resources, parallel=1), footprint(config, dataset).bytes
    planned = plan(alone, [this_machine(resources)], needed, runs=1)
    torch.set_num_threads(planned.threads)
    trainer = Trainer(config, dataset, planned.device)
    settings = " ".join(f"{name}={value}" for name, value in config.activation.settings.items())
    family = short_name(config.activation.family)
    say(f"{family} in {model_label(config.model.name)}: {settings}")
    say(f"{trainer.cost.parameters:,} parameters, {dataset.train_size:,} images, {planned.device}")
    try:
        for _ in range(config.recipe.epochs):
            epoch = trainer.run_epoch()
            assert epoch.score
            say(
                f"epoch {epoch.number}/{config.recipe.epochs}: loss {epoch.train_loss:.4f}, "
                f"validation top-1 {epoch.score.top1:.2%}, top-5 {epoch.score.top5:.2%}, "
                f"{epoch.seconds:.1f} s"
            )
    except Diverged as error:
        raise StudyError(f"training diverged: {error}") from None
