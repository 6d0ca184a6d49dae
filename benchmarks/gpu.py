"""Runs all that needs a GPU, unattended and most important first: `python -m benchmarks.gpu`.

Each step has a time limit, and a failing one does not stop the rest. Its output goes to a file in
--out as it comes, and its outcome to summary.md there. CIFAR-100 must be under
$RECA_SEARCH_DATA. `--device cpu` rehearses every step at a tiny size, which measures nothing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "studies" / "cifar100_resnet32.yaml"
TINY = ["data.dataset=digits", "data.per_class=20", "model=small_cnn"]
_TINY_PEER = ["model=resnet20", "data.image_size=8", "finals.tune=false", "resources.parallel=1"]


class Skipped(Exception):
    """This machine lacks what the step needs."""


@dataclass(frozen=True)
class Runner:
    """Runs one step's commands, until its deadline."""

    device: str
    log: IO[str]
    deadline: float
    scratch: Path

    def sized(self, on_a_gpu: list[str], in_rehearsal: list[str]) -> list[str]:
        return on_a_gpu if self.device == "cuda" else in_rehearsal

    def say(self, line: str) -> None:
        print(line, file=self.log, flush=True)

    @contextmanager
    def started(self, *arguments: object, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
        """`python -m` with these arguments, which is killed at the block's end."""
        words = [str(each) for each in arguments]
        self.say(f"\n$ python -m {' '.join(words)}")
        environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
        if self.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        with subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=subprocess.STDOUT,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    top = psutil.Process(process.pid)
                    for each in [top, *top.children(recursive=True)]:
                        with suppress(psutil.NoSuchProcess):
                            each.kill()

    def run(self, *arguments: object, **variables: str) -> None:
        with self.started(*arguments, **variables) as process:
            if status := process.wait(self.deadline - time.monotonic()):
                raise subprocess.CalledProcessError(status, str(arguments[0]))


def _sets(assignments: list[str]) -> list[str]:
    return [f"--set={each}" for each in assignments]


def tests(runner: Runner) -> None:
    """The tests that need a card."""
    files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()]
    slow = runner.sized(["-n", "4"], [])  # most of their time is compiling, on the host
    runner.run("pytest", "-m", "gpu", "-v", "--tb=short", *slow, *sorted(files))


def study(runner: Runner) -> None:
    """A few epochs of the flagship study through Ray, killed at a checkpoint and resumed."""
    out = runner.scratch / "study"
    short = ["training.epochs=4", "search.trials=4", "baselines=[relu]", "finals.seeds=0"]
    short += ["resources.checkpoint_seconds=0", f"resources.device={runner.device}"]
    command = ["reca_search", "run", STUDY, "--out", out, *_sets(short + runner.sized([], TINY))]
    with runner.started(*command) as first:
        while not any(out.glob("trials/*/checkpoint*")):
            if first.poll() is not None:
                raise RuntimeError("the study ended before its first checkpoint")
            if time.monotonic() > runner.deadline:
                raise subprocess.TimeoutExpired("run", 0)
            time.sleep(0.02)
        first.kill()  # the driver alone, so that its watchdog has to end Ray
        first.wait()
    runner.run(*command)
    for path in sorted(out.glob("trials/*/run.json")):
        run = json.loads(path.read_text())
        facts = [run["state"], run["reason"], run["worker"], run.get("step")]
        runner.say(f"trial {path.parent.name}: {facts}, seconds {run['history']['seconds']}")
        if run["state"] not in ("COMPLETE", "PRUNED"):
            raise RuntimeError(f"trial {path.parent.name} is {run['state']}")


def _share(runner: Runner, counts: list[str], **variables: str) -> None:
    size = runner.sized(counts, ["2", "--epochs=1", *_sets(TINY)])
    runner.run("benchmarks.sharing", "--device", runner.device, "--processes", *size, **variables)


def sharing(runner: Runner) -> None:
    """Epochs per card-hour with one process, two and four."""
    _share(runner, ["1", "2", "4"])


def sharing_under_mps(runner: Runner) -> None:
    """The same under NVIDIA's Multi-Process Service, with a daemon that serves only this step."""
    if not (control := shutil.which("nvidia-cuda-mps-control")):
        raise Skipped("there is no nvidia-cuda-mps-control")
    own = dict.fromkeys(["CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"], str(runner.scratch))
    subprocess.run([control, "-d"], env=os.environ | own, check=True, timeout=30)
    try:
        _share(runner, ["1", "4"], **own)
    finally:
        subprocess.run([control], input=b"quit\n", env=os.environ | own, timeout=30, check=False)


def _steps(runner: Runner, rows: list[str]) -> None:
    size = runner.sized(["resnet32"], ["resnet20", "--batch=2", "--seconds=0", "--threads=1"])
    runner.run("benchmarks.steps", "--device", runner.device, "--models", *size, "--rows", *rows)


def steps(runner: Runner) -> None:
    """ReCA's time and memory over ReLU's, and over the peer's."""
    _steps(runner, runner.sized(["relu", "reca", "peer_reca", "tuned_peer_reca"], ["relu", "reca"]))


def whole_study(runner: Runner) -> None:
    """A whole study beside the peer's, small enough for the peer to end in time."""
    small = ["data.dataset=cifar100", "space.rrelu=null", "baselines=[relu]"]
    small += runner.sized(
        ["data.per_class=50", "search.trials=8", "finals.seeds=2"],
        ["data.per_class=3", "search.trials=2", "finals.seeds=1", "training.epochs=1", *_TINY_PEER],
    )
    runner.run("benchmarks.studies", "whole", *_sets(small))


STEPS: dict[str, Callable[[Runner], None]] = {
    each.__name__: each for each in (tests, study, sharing, sharing_under_mps, steps, whole_study)
}


def _outcome(step: Callable[[Runner], None], runner: Runner) -> str:
    try:
        step(runner)
    except Skipped as reason:
        return f"skipped: {reason}"
    except subprocess.TimeoutExpired:
        return "failed: out of time"
    except Exception as error:
        return f"failed: {error}"
    return "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"by default all: {', '.join(STEPS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "runs/gpu")))
    parser.add_argument("--seconds", type=float, default=540, help="that a step may take")
    options = parser.parse_args()
    if unknown := set(options.steps) - STEPS.keys():
        parser.error(f"there is no step {min(unknown)}; choose from {', '.join(STEPS)}")
    if options.device == "cuda":
        from reca_search.cluster.cards import find_cards

        if not find_cards():
            sys.exit("There is no GPU here. `--device cpu` rehearses the steps.")
    options.out.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in options.steps or STEPS:
        path, start = options.out / f"{name}.txt", time.monotonic()
        with path.open("w") as log, tempfile.TemporaryDirectory() as scratch:
            runner = Runner(options.device, log, start + options.seconds, Path(scratch))
            outcome = _outcome(STEPS[name], runner)
        line = f"- {name} on {options.device}, {time.monotonic() - start:.0f} s: {outcome}"
        with (options.out / "summary.md").open("a") as summary:
            print(line, file=summary)
        print(path.read_text(errors="replace")[-1500:], line, sep="\n", flush=True)
        failed |= outcome.startswith("failed")
    sys.exit(failed)


if __name__ == "__main__":
    main()
