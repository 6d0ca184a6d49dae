"""Times whole studies beside the hand-built peer, and all else that a user waits for.

    python -m benchmarks.studies [whole] [searches] [tuned_searches] [waits] [growth]

`--set KEY=VALUE` changes the studies that are compared with the peer.

CIFAR-10 and CIFAR-100 must be under $RECA_SEARCH_DATA. Times are wall times of fresh processes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from reca_search import load
from reca_search.cli import options
from reca_search.config.reading import read_study
from reca_search.config.space import parameters
from reca_search.config.study import Study
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import connect
from reca_search.store.records import Run, Trial
from reca_search.tasks.images.data.prepare import prepare

STUDIES = Path(__file__).parents[1] / "studies"
FULL = STUDIES / "cifar100_resnet32.yaml"
PROGRAM = [sys.executable, "-m", "reca_search"]
CHANGES: dict[str, Any] = {}  # from the command line


def _sets(overrides: dict[str, Any]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def _timed(*command: Any, **options: Any) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start, done.stdout


def _few_images(per_class: int) -> dict[str, Any]:
    """As many as two cores get through in minutes; on a GPU, all of them."""
    import torch

    return {} if torch.cuda.is_available() else {"data.per_class": per_class}


def _final_runs(out: Path) -> list[Run]:
    return [run for each in load(out).finals.standings for run in each.runs]


def _described(study: Study, runs: list[Trial] | list[Run]) -> list[dict[str, Any]]:
    configs = [run.config for run in runs]
    return [
        {**parameters(study, each, each.activation.family), "seed": each.seed, "final": each.final}
        for each in configs
    ]


def _peer(overrides: dict[str, Any], out: Path, tuned: bool) -> tuple[float, dict[str, Any]]:
    """The peer, on the runs that our study in `out` chose."""
    study, trials = read_study(FULL, overrides), StudyFolder(out).read_trials()
    dataset, recipe = prepare(study.data), trials[0].config.recipe
    job = {
        **{name: getattr(dataset, name) for name in ("shape", "mean", "std", "train_size")},
        **{name: getattr(recipe, name) for name in ("epochs", "batch_size")},
        "weight_decay": recipe.weight_decay,
        "validation_size": dataset.validation_size,
        "test_size": dataset.test_size,
        "folder": str(dataset.folder),
        "classes": len(dataset.classes),
        "model": study.model[0].name,
        "device": StudyFolder(out).read_manifest().environments[0].device,
        "grace_epochs": study.search.grace_epochs,
        "reduction": study.search.reduction,
        "trials": _described(study, trials),
        "tuning": _described(study, StudyFolder(out).read_tuning()),
        "finals": _described(study, _final_runs(out)),
        "tuned": tuned,
        # As printed, ReCA's gradients soon turn NaN, and the peer would end early with no answer.
        "guarded": study.finals.seeds.low > 0,
    }
    (out / "job.json").write_text(json.dumps(job))
    seconds, _ = _timed(sys.executable, "-m", "benchmarks.peer_study", out / "job.json")
    return seconds, json.loads((out / "found.json").read_text())


def _training_share(out: Path) -> float:
    """Of the workers' time between their first trials and their last, the part spent in epochs."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)

    folder = StudyFolder(out)
    stored = optuna.load_study(study_name=None, storage=connect(folder.database)).trials
    parallel = folder.read_manifest().environments[0].parallel
    # A worker gets its next trial as its last one ends, so the trials' spans tile its time.
    warm = stored[parallel:]
    return sum(t.user_attrs["seconds"] for t in warm) / sum(
        t.duration.total_seconds() for t in warm
    )


def _compare(scratch: Path, studies: dict[str, dict[str, Any]], tuned: bool = False) -> None:
    print("| Study | Ours | Peer | Ratio | Epochs, ours and peer | Top-1 | Training | check |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for name, shipped in studies.items():
        overrides = shipped | CHANGES
        out = scratch / f"{name} {tuned}"
        estimate = _timed(*PROGRAM, "check", FULL, *_sets(overrides))[1].split("about ")[-1].strip()
        ours, _ = _timed(*PROGRAM, "run", FULL, "--out", out, *_sets(overrides))
        theirs, found = _peer(overrides, out, tuned)
        trials, finals = StudyFolder(out).read_trials(), _final_runs(out)
        epochs = sum(
            len(run.history) for run in (*trials, *StudyFolder(out).read_tuning(), *finals)
        )
        top1 = f"best {max(t.value or 0 for t in trials):.1%}, {found['best']:.1%}"
        if finals:
            scores = [0 if run.diverged else run.value for run in finals]
            top1 = f"finals {fmean(scores):.1%}, {fmean(found['finals']):.1%}"
        print(
            f"| {name} | {ours:.0f} s | {theirs:.0f} s | {theirs / ours:.2f} "
            f"| {epochs}, {found['epochs']} ({found['nan']} of its runs ended in NaN) | {top1} "
            f"| {_training_share(out):.1%} | {estimate} |",
            flush=True,
        )


def whole(scratch: Path) -> None:
    """The shipped study through all three stages, as short as the peer ends in ten minutes."""
    # With ten classes, even few images train the finalists to above chance.
    short = {"data.dataset": "cifar10", "model": "resnet20", "training.epochs": 2}
    few = {"baselines": ["relu"], "search.trials": 8, "finals.by": None, "finals.seeds": 3}
    _compare(scratch, {"Search, tuning and finals": short | few | _few_images(200)})


def searches(scratch: Path, tuned: bool = False) -> None:
    """Searches so short that starting and reporting count."""
    short = {"training.epochs": 4, "search.trials": 12, "finals.seeds": 0} | _few_images(8)
    alone = {"space.rrelu": None, "baselines": []}
    _compare(scratch, {"ReCA alone": short | alone, "All families": short}, tuned)


def tuned_searches(scratch: Path) -> None:
    """The same, with `torch.compile` in the peer, and on a GPU mixed precision."""
    searches(scratch, tuned=True)


def waits(scratch: Path) -> None:
    print("| Wait | Seconds |\n| --- | --- |")
    print(f"| `--help` | {min(_timed(*PROGRAM, '--help')[0] for _ in range(3)):.2f} |")
    start = time.perf_counter()
    subprocess.run([*PROGRAM, "run", FULL, "--set=search.trails=3"], capture_output=True)
    print(f"| The message for a bad study file | {time.perf_counter() - start:.2f} |")

    cold = os.environ | {"RECA_SEARCH_CACHE": str(scratch / "cache")}
    decode = "import reca_search.tasks.images.data.prepare as p;"
    decode += "p.prepare(p.DataConfig(dataset='cifar100'))"
    for name in ("Decoding CIFAR-100 for the first time", "Finding it in the cache"):
        print(f"| {name} | {_timed(sys.executable, '-c', decode, env=cold)[0]:.1f} |")

    quickstart, out = STUDIES / "quickstart.yaml", scratch / "quickstart"
    estimate = re.findall(r"about (.*)", _timed(*PROGRAM, "check", quickstart)[1])[-1]
    began = time.time()
    seconds, _ = _timed(*PROGRAM, "run", quickstart, "--out", out)
    first = StudyFolder(out).read_trials()[0]
    started = first.ended - first.seconds
    print(f"| From `run` to the first epoch, at most | {started - began:.1f} |")
    print(f"| The quickstart (`check` said {estimate}) | {seconds:.0f} |", flush=True)


def growth(scratch: Path) -> None:
    """One study of 1,000 short trials, measured as it passes each mark."""
    overrides = {"data.per_class": 15, "training.epochs": 2, "finals.seeds": 0}
    overrides |= {
        "search.trials": 1000,
        "search.grace_epochs": 1,
        "resources.checkpoint_seconds": 0,
    }
    out = scratch / "growth"
    command = [*PROGRAM, "run", STUDIES / "quickstart.yaml", "--out", out, *_sets(overrides)]
    print("| Trials | Seconds a trial | Largest worker | Driver | Weights and checkpoints |")
    print("| --- | --- | --- | --- | --- |")
    ended: list[float] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        driver = psutil.Process(run.pid)
        for line in run.stdout:
            if not re.match(r"trial \d+ \(.*\) (finished|pruned|diverged)", line):
                continue
            ended.append(time.perf_counter())
            if len(ended) in (100, 300, 600, 990):
                workers = [p for p in driver.children(recursive=True) if "Worker" in p.name()]
                driver.suspend()  # so that no file goes while it is counted
                disk = sum(file.stat().st_size for file in out.rglob("*.safetensors"))
                driver.resume()
                print(
                    f"| {len(ended)} | {(ended[-1] - ended[-81]) / 80:.3f} "
                    f"| {max(p.memory_info().rss for p in workers) / 2**20:.0f} MiB "
                    f"| {driver.memory_info().rss / 2**20:.0f} MiB | {disk / 2**20:.1f} MiB |",
                    flush=True,
                )


SECTIONS = {each.__name__: each for each in (whole, searches, tuned_searches, waits, growth)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    given = parser.parse_args()
    CHANGES.update(options.overrides(given.set))
    with tempfile.TemporaryDirectory() as folder:
        for section in given.sections or SECTIONS:
            SECTIONS[section](Path(folder))
            print()
