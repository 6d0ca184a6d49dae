"""Measures the analysis on simulated studies.

python -m benchmarks.analysis [speed | importance]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import optuna
from rich.console import Console
from rich.table import Table

from reca_search.analysis.results import load
from reca_search.store.optuna_view import OptunaView
from tests.analysis import simulated


def _seconds(*arguments: str) -> str:
    """The median of three fresh processes, imports included."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times):.1f}"


def speed() -> Table:
    table = Table("Pruning", "Stored epochs", "load (s)", "report (s)")
    table.title = "2,000 trials of 200 epochs, 31 activation sites"
    for label, rungs in (("at 20 and 60", (20, 60)), ("none", ())):
        trials = simulated.planted_study(0, 2000, 200, rungs)

        def sites() -> list:
            return simulated.sites(200, 31, (32, 16, 16))

        with tempfile.TemporaryDirectory() as path:
            folder = simulated.write_study(Path(path), trials, "large", 200, rungs, sites)
            scores = simulated.simulated_finals(1, (1, 1, 1), gain=3)[0].tolist()
            names = ("relu", "reca", "sigmoid")
            simulated.write_finals(folder, dict(zip(names, scores, strict=True)), sites)
            table.add_row(
                label,
                f"{sum(len(trial.curve) for trial in trials):,}",
                _seconds("-c", f"import reca_search; reca_search.load({path!r}).trials"),
                _seconds("-m", "reca_search", "report", path),
            )
    return table


def importance() -> Table:
    found: dict[str, list[dict[str, float]]] = {"reca-search": [], "Optuna's default": []}
    for seed in range(20):
        with tempfile.TemporaryDirectory() as path:
            folder = simulated.write_study(Path(path), simulated.planted_study(seed))
            found["reca-search"].append(load(path).summary()["importance"])
            storage = optuna.storages.InMemoryStorage()
            OptunaView(storage, folder.read_manifest(), folder.read_trials())
            study = optuna.load_study(study_name=None, storage=storage)
            with warnings.catch_warnings(action="ignore"):
                found["Optuna's default"].append(optuna.importance.get_param_importances(study))
    table = Table("", *found, title="20 pruned studies of 64 trials with planted effects")
    planted = simulated.PLANTED
    table.add_row(
        "Ranked correctly",
        *(f"{sum(list(each) == planted for each in shares)} of 20" for shares in found.values()),
    )
    table.add_row(
        "Lost a parameter",
        *(f"{sum(len(each) < len(planted) for each in shares)} of 20" for shares in found.values()),
    )
    for name in planted:
        means = (statistics.fmean(s.get(name, 0) for s in shares) for shares in found.values())
        table.add_row(f"Mean share of {name}", *(f"{mean:.2f}" for mean in means))
    return table


def main() -> None:
    parts = {part.__name__: part for part in (speed, importance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: both")
    chosen = parser.parse_args().part
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for name in [chosen] if chosen else parts:
        Console().print(parts[name]())


if __name__ == "__main__":
    main()
