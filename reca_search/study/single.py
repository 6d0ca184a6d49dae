"""One training run of a study's, in this process, with no Ray or Optuna."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reca_search import plugins
from reca_search.activations.registry import find_family
from reca_search.data.prepare import prepare
from reca_search.errors import InputError, StudyError
from reca_search.settings import spelling
from reca_search.study.code import located
from reca_search.study.config import Study
from reca_search.study.folder import StudyFolder
from reca_search.study.reading import read_study
from reca_search.study.resources import device_of, plan, this_machine
from reca_search.study.space import Contender, contenders, short_name, usual
from reca_search.study.trials import read_trials
from reca_search.training.records import Diverged, TrialConfig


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
    _train(contender.study, contender.draw(usual), None, say)


def train_trial(
    path: Path, overrides: dict[str, Any], number: int, say: Callable[[str], None]
) -> None:
    """Train a stored trial again, from its settings and seed, on as many threads as it had."""
    folder = StudyFolder.open(path)
    trials = read_trials(folder.database)
    if not 0 <= number < len(trials):
        raise InputError(f"{path} has no trial {number}; it has {len(trials)}, counted from 0")
    threads = folder.read_manifest().environments[-1].threads
    _train(read_study(folder.study_file, overrides), trials[number].config, threads, say)


def _train(
    study: Study, config: TrialConfig, threads: int | None, say: Callable[[str], None]
) -> None:
    import torch

    from reca_search.training.footprint import footprint
    from reca_search.training.trainer import Trainer

    machine = this_machine(study.resources)
    alone = replace(study.resources, parallel=1)
    device = device_of(alone, [machine])
    dataset = prepare(study.data, say)
    config = located(config, study.files.__getitem__)
    planned = plan(alone, [machine], footprint(config, dataset).bytes, runs=1)
    torch.set_num_threads(threads or planned.threads)
    trainer = Trainer(config, dataset, device)
    settings = " ".join(f"{name}={value}" for name, value in config.activation.settings.items())
    say(f"{short_name(config.activation.family)} in {short_name(config.model.name)}: {settings}")
    say(f"{trainer.cost.parameters:,} parameters, {dataset.train_size:,} images, on {device}")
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
