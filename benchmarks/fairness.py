"""How often the verdict errs: `python -m benchmarks.fairness [verdict | tuning | finalists]`.

`verdict` simulates scores. The others deal out the real ones of `benchmarks.record_scores`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table

from reca_search.search.finalists import steadied
from reca_search.search.tuning import choose_rate
from tests.analysis.simulated import dealt_study, false_claims, last_tests, share, simulated_finals

SCORES = Path(__file__).with_name("scores")
EXTENDED = ((5, 10), (15, 15), (20, 20))  # the default, and then two extensions


def _recorded(name: str) -> list[np.ndarray]:
    """Validation loss, validation top-1 and test top-1, each with a row for each seed."""
    runs = pd.read_csv(SCORES / f"{name}.csv").pivot(index="seed", columns="setting")
    return [runs[name].to_numpy() for name in ("validation_loss", "validation_top1", "test_top1")]


def verdict(studies: int) -> Table:
    table = Table("SDs, reference first", "Scores", "False claims", "Finds 2 SD", "In seeds")
    table.add_column("With up to 15")
    table.add_column("Equivalent within 2 SD")
    for spreads, shared, skewed in (
        ((1, 1, 1, 1), 0, ()),
        ((1, 1, 1, 1), 1, ()),
        ((1, 1), 0, ()),
        ((1, 3, 1, 1), 0, ()),
        ((1, 0.5, 2, 4), 0, ()),
        ((2, 1, 1, 1), 0, ()),
        ((3, 1, 1, 1), 0, ()),
        ((3, 1, 1, 1, 1, 1), 0, ()),
        ((1, 1, 1, 1), 0, (0, 1, 2, 3)),
        ((1, 1, 1, 1), 0, (1, 2, 3)),
        ((1, 3, 3, 3), 0, (1, 2, 3)),
    ):
        gain = 2 * ((spreads[0] ** 2 + spreads[1] ** 2) / 2 + shared**2) ** 0.5
        null = simulated_finals(studies, spreads, 0, shared, 20, skewed=skewed)
        some = simulated_finals(studies // 5, spreads, gain, shared, 15, skewed=skewed)
        found = last_tests(some)
        kind = "normal" if not skewed else "all skewed" if 0 in skewed else "candidates skewed"
        table.add_row(
            ", ".join(map(str, spreads)),
            f"{kind}, sharing an SD of {shared}" if shared else kind,
            f"{false_claims(null, EXTENDED):.1%}",
            f"{share(found, 'better'):.0%}",
            f"{np.mean([test.seeds for test in found]):.1f}",
            f"{share(last_tests(some, ((5, 15),)), 'better'):.0%}",
            f"{share(last_tests(null[: len(some)], margin=0.004 * gain), 'equivalent'):.0%}",
        )
    return table


def tuning(studies: int) -> Table:
    def best_of_one_run(losses, measure, reference):
        return min(losses, key=losses.get)

    random = np.random.default_rng(0)
    loss, top1, test = _recorded("rates")
    # One step from the best rate costs about half an SD here, and two steps cost two.
    cost = 0.5 * (np.arange(5) - 2.3) ** 2
    noise = random.standard_normal((3, 2000, 5))
    steep = cost + noise[0], 2.2 * noise[1] - cost, 0.01 * (noise[2] - cost)
    table = Table("Scores", "Starts at", "Second needs", "Called different", "Runs each")
    table.add_column("By one run's top-1")
    for name, (losses, accuracies, scores), start, shift in (
        *(("real", (loss, top1, test), start, 0) for start in (1, 2, 3)),
        *(("real", (loss, top1, test), 2, shift) for shift in (1, -1)),
        *(("simulated", steep, 2, shift) for shift in (0, 1)),
    ):
        ours, naive = (
            np.mean(
                [dealt_study(by, scores, start, random, shift, rule) for _ in range(studies // 5)],
                0,
            )
            for by, rule in ((losses, choose_rate), (-accuracies, best_of_one_run))
        )
        table.add_row(
            name,
            f"rate {start + 1} of 5",
            {0: "the same", 1: "half the rate", -1: "twice the rate"}[shift],
            f"{ours[0]:.1%}",
            f"{ours[1]:.1f}",
            f"{naive[0]:.1%}",
        )
    return table


def finalists(studies: int) -> Table:
    """Ten configurations are ranked on one seed, and the first is scored on the other seeds."""
    random = np.random.default_rng(0)
    loss, top1, test = _recorded("configs")
    rules = {
        "At random": lambda top1, loss: np.zeros_like(loss),
        "Validation top-1": lambda top1, loss: top1,
        "Validation loss": lambda top1, loss: -loss,
        "Both, as the finals do": steadied,
    }
    found = {name: [] for name in rules}
    for _ in range(studies // 5):
        seed, ten = random.integers(len(test)), random.permutation(test.shape[1])[:10]
        fresh = np.delete(test, seed, 0).mean(0)[ten]
        for name, rule in rules.items():
            found[name].append(fresh[np.argmax(rule(top1[seed, ten], loss[seed, ten]))])
    table = Table("Chosen by", "Test top-1 on fresh seeds")
    for name, scores in found.items():
        table.add_row(name, f"{np.mean(scores):.2%}")
    return table


def main() -> None:
    parts = {part.__name__: part for part in (verdict, tuning, finalists)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: all three")
    parser.add_argument("--studies", type=int, default=20_000)
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        Console(width=140).print(parts[name](options.studies))


if __name__ == "__main__":
    main()
