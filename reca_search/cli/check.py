"""What `check` prints: the space, the resources and how long the study should take."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean

from reca_search.cluster import resources
from reca_search.config.code import located
from reca_search.config.space import Contender, allot, contenders, default_value
from reca_search.config.study import Domain, Range, Study, is_fixed
from reca_search.search import forecast, preflight
from reca_search.settings import counted
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import Dataset
from reca_search.tasks.images.data.sources import needs_download
from reca_search.tasks.images.data.stand_in import stand_in

# Starting Ray and a worker, and writing the report, on the machine in docs/performance.md.
OVERHEAD_SECONDS = 20


def _written(domain: Domain) -> str:
    if isinstance(domain, Range):
        return f"{domain.low:g} to {domain.high:g}" + " (log)" * domain.log
    return " | ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in domain)


def _describe_space(study: Study, say: Callable[[str], None]) -> None:
    shares = allot(study)
    for model in study.models:
        settings = [f"{name} {_written(domain)}" for name, domain in model.domains.items()]
        say(f"Model: {', '.join([model.label, *settings])}")
    shared = [f"{name} {_written(domain)}" for name, domain in study.training.domains.items()]
    training = [f"{study.training.recipe} recipe", study.training.optimizer]
    training += [f"{study.training.epochs} epochs", *shared]
    say(f"Training: {', '.join(filter(None, training))}")
    rungs = ", ".join(map(str, study.rungs))
    pruning = f"weak ones stopped at epoch {rungs}" if rungs else "no pruning"
    say(f"Search: {sum(shares.values())} trials, {pruning}")
    for contender in contenders(study):
        entry = contender.entry
        kind = "baseline" if contender.role == "baseline" else "family"
        say(f"  {entry.label}: {kind}, {counted(shares[entry.label], 'trial')}")
        for name, domain in entry.domains.items():
            if not is_fixed(domain) or entry.defaults[name] not in domain:
                say(f"    {name}: {_written(domain)}")
    runs = sum(forecast.final_runs(study).values())
    say(f"Finals: {runs} runs, on {study.finals.seeds} seeds" if runs else "Finals: none")


def _epoch_seconds(contender: Contender, dataset: Dataset, device: str) -> float:
    """The mean over the contender's first configuration and its largest, on each model."""
    from reca_search.training.timing import seconds_per_epoch

    study = contender.study
    configs = [located(contender.draw(default_value), study.files.__getitem__)]
    configs += [each for each in preflight.largest_configs(contender) if each not in configs]
    return mean(seconds_per_epoch(config, dataset, device) for config in configs)


def _seconds(study: Study, dataset: Dataset, plan: resources.ResourcePlan) -> float:
    import torch

    torch.set_num_threads(plan.threads)
    pace = {each.label: _epoch_seconds(each, dataset, plan.device) for each in contenders(study)}
    # Trials that share a card are taken to share its speed too.
    at_once = plan.parallel / (plan.per_card or 1)
    searching = sum(pace[label] * n for label, n in forecast.search_epochs(study).items()) / at_once
    # The finals train on the validation images too.
    final_epochs = study.training.epochs * (1 + dataset.validation_size / dataset.train_size)
    finals = sum(pace[label] * n * final_epochs for label, n in forecast.final_runs(study).items())
    whole_run = max(pace.values()) * study.training.epochs
    searching = min(searching, (study.search.time_budget or searching) + whole_run)
    # The last runs leave the other workers idle for about half a run.
    idle = whole_run / 2 * (1 - 1 / plan.parallel)
    return OVERHEAD_SECONDS + max(whole_run, searching + finals / at_once + idle)


def describe(study: Study, say: Callable[[str], None]) -> None:
    """Say what `run` would do, and raise what it would raise before its first trial."""
    preflight.require_a_trial_each(study)
    here = resources.this_machine(study.resources)
    with preflight.nodes_for(study) as nodes:
        pass
    with tempfile.TemporaryDirectory() as scratch:
        absent = needs_download(study.data.dataset)
        dataset = stand_in(study.data, Path(scratch)) if absent else prepare(study.data, say)
        trial_bytes = preflight.most_bytes(study, dataset)
        plan = resources.plan(study.resources, nodes, trial_bytes, forecast.most_at_once(study))

        say(f"{study.name} is valid.")
        say(
            f"Data: {study.data.dataset}{' (to be downloaded)' * absent}, "
            f"{len(dataset.classes)} classes of {'x'.join(map(str, dataset.shape))}; "
            f"{dataset.train_size:,} training, {dataset.validation_size:,} validation and "
            f"{dataset.test_size:,} test images"
        )
        for note in dataset.notes:
            say(f"  {note}")
        _describe_space(study, say)
        say(f"Resources: {plan}; up to {trial_bytes / resources.GIB:.2g} GiB a trial")
        if plan.device == "cuda" and not here.gpus:
            say("Time: unknown, as this machine has none of the cluster's GPUs to measure")
        else:
            timed = replace(plan, threads=min(plan.threads, here.cores))
            say(f"Time: about {forecast.duration(_seconds(study, dataset, timed))}")
