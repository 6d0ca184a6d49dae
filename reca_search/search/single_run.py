"""One training run of a study's, in this process, with no Ray or Optuna."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from reca_search.activations.registry import find_family
from reca_search.cluster.resources import plan, this_machine
from reca_search.config.reading import read_study
from reca_search.config.space import Contender, contenders
from reca_search.config.study import FORMAT, Resources
from reca_search.errors import InputError, StudyError
from reca_search.models.swap.options import SwapOptions
from reca_search.settings import spelling
from reca_search.store.opening import open_folder
from reca_search.tasks.registry import TASKS
from reca_search.tasks.task import BaseTask, Task
from reca_search.training.records import Diverged, RunConfig


def _contender(path: Path, overrides: dict[str, Any], activation: str) -> Contender:
    """The study's family or baseline of that name, or else that activation with its defaults."""
    listed = contenders(read_study(path, overrides))[::-1]
    for contender in listed:
        if spelling(contender.label) == spelling(activation):
            return contender
    key = find_family(activation).key
    if same := [each for each in listed if each.entry.key == key]:
        return same[-1]
    alone = {**overrides, "space": {activation: {}}, "baselines": []}
    return contenders(read_study(path, alone))[0]


def train_activation(
    path: Path, overrides: dict[str, Any], activation: str, say: Callable[[str], None]
) -> None:
    """Train the configuration with which the search would start that activation."""
    contender = _contender(path, overrides, activation)
    study = contender.study
    _train(
        study.resources, TASKS[study.task].load().prepare(study.data, say), contender.draw(), say
    )


def train_trial(
    path: Path, overrides: dict[str, Any], number: int, say: Callable[[str], None]
) -> None:
    """Train a stored trial again, from its settings and seed, on as many threads as it had."""
    folder = open_folder(path)
    trials = folder.read_trials()
    if not 0 <= number < len(trials):
        raise InputError(f"{path} has no trial {number}; it has {len(trials)}, counted from 0")
    if fixed := [key for key in overrides if not key.startswith(("resources.", "data.dataset"))]:
        raise InputError(f"--set {fixed[0]}: a stored trial keeps its settings; use --activation")
    study, manifest = read_study(folder.study_file, overrides), folder.read_manifest()
    task = TASKS[study.task].load().prepare(study.data, say, stored=manifest.data)
    if task.summary.fingerprint != manifest.data.fingerprint:
        raise InputError(f"{task.summary.name} no longer holds the data of this study")
    config = trials[number].config
    for code in config.code:
        folder.read_code(code)
    if manifest.format < FORMAT:
        config = replace(config, model=replace(config.model, swap=SwapOptions(format_1_rules=True)))
    threads = study.resources.threads or manifest.environments[-1].threads
    _train(study.resources.model_copy(update={"threads": threads}), task, config, say)


def _train(
    resources: Resources, task: BaseTask, config: RunConfig, say: Callable[[str], None]
) -> None:
    import torch

    from reca_search.training.footprint import footprint
    from reca_search.training.start import start_run

    alone = resources.model_copy(update={"parallel": 1})
    needed = footprint(config, task).bytes if isinstance(task, Task) else 0
    planned = plan(alone, [this_machine(resources)], needed, runs=1)
    torch.set_num_threads(planned.threads)
    trainer = start_run(config, task, planned.device)
    settings = " ".join(f"{name}={value}" for name, value in config.activation.settings.items())
    say(f"{config.activation.family} in {config.model.name}, on {planned.device}: {settings}")
    data = task.summary
    if config.recipe.steps:
        say(config.recipe.length)
    if trainer.cost:
        say(f"{trainer.cost.parameters:,} parameters, {data.train_size:,} {data.examples}")
    try:
        for _ in range(config.recipe.epochs):
            epoch = trainer.run_epoch()
            assert epoch.score
            scores = [f"{each.label} {each.text(epoch.score[each.name])}" for each in data.metrics]
            loss = "" if epoch.train_loss is None else f"loss {epoch.train_loss:.4f}, "
            say(
                f"epoch {epoch.number}/{config.recipe.epochs}: {loss}"
                f"validation {', '.join(scores)}, {epoch.seconds:.1f} s"
            )
    except Diverged as error:
        raise StudyError(f"training diverged: {error}") from None
    finally:
        trainer.close()
