import os
import random
import signal
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from tests.end_to_end.commands import (
    PROGRAM,
    TINY,
    Background,
    command,
    outcome,
    trials_in,
    wait_until,
)

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("interrupted") / "tiny.yaml"
    path.write_text(TINY)
    return path


@pytest.fixture(scope="module")
def undisturbed(study):
    command("run", study, "--out", study.parent / "undisturbed")
    return outcome(study.parent / "undisturbed")


def interrupt(arguments, moment, which):
    """Send a signal once `moment` returns. Say whether it came before the end."""
    with Background([*PROGRAM, "run", *arguments]) as run:
        moment(run)
        if run.process.poll() is not None:
            assert run.process.returncode == 0, run.process.stdout.read()
            return False
        reported = (arguments[-1] / "report.html").exists()
        # A terminal sends Ctrl-C to the whole group; a scheduler or the kernel picks the driver.
        (os.killpg if which == signal.SIGINT else os.kill)(run.process.pid, which)
        status = run.process.wait(120)
        with suppress(AssertionError):
            wait_until(lambda: not run.family(), 60)
        assert [each.cmdline() for each in run.family()] == []
        printed = run.process.stdout.read()
        # Python has no handler in its first instants, nor in its last.
        assert status in (130, -which) or (status == 0 and reported), printed
        assert status == -which or "Traceback" not in printed, printed
        return status != 0


def test_a_study_stopped_in_each_way_ends_like_an_undisturbed_one(study, undisturbed, tmp_path):
    out = tmp_path / "out"
    signs = {
        signal.SIGKILL: "trials/0001/checkpoint.safetensors",
        signal.SIGTERM: "trials/0003/run.json",
        signal.SIGINT: "finals/*/seed-1/run.json",
    }
    for which, sign in signs.items():

        def seen(run, sign=sign):
            wait_until(lambda: any(out.glob(sign)) or run.process.poll() is not None)

        assert interrupt([study, "--out", out], seen, which)
    command("run", study, "--out", out)
    assert outcome(out) == undisturbed
    assert not list(out.rglob("checkpoint*"))


def test_a_second_driver_is_refused_and_a_report_can_be_made_meanwhile(
    study, undisturbed, tmp_path
):
    with Background([*PROGRAM, "run", study, "--out", tmp_path]) as first:
        wait_until((tmp_path / "trials/0001/run.json").exists)
        first.process.send_signal(signal.SIGSTOP)
        assert "another process" in command("run", study, "--out", tmp_path, status=2).stderr
        assert "relu" in command("report", tmp_path).stdout
        first.process.send_signal(signal.SIGCONT)
        assert first.process.wait(300) == 0
    assert outcome(tmp_path) == undisturbed


def test_an_interrupted_cell_runs_again_and_so_does_another_study(study, undisturbed, tmp_path):
    program = f"""
import _thread, os, pathlib, threading, time, psutil, reca_search
def interrupt():
    while not pathlib.Path("a/trials/0001/run.json").exists():
        time.sleep(0.01)
    _thread.interrupt_main()
threading.Thread(target=interrupt, daemon=True).start()
try:
    reca_search.run({str(study)!r}, "a", quiet=True)
except KeyboardInterrupt:
    print("interrupted")
print(len(reca_search.run({str(study)!r}, "a", quiet=True).trials))
print(len(reca_search.run({str(study)!r}, "b", {{"search.trials": 2}}, quiet=True).trials))
print([key for key in os.environ if key.startswith(("RAY_AUTH", "TUNE_"))], flush=True)
time.sleep(600)
"""
    with Background([sys.executable, "-c", program], cwd=tmp_path) as kernel:
        lines = [kernel.process.stdout.readline().strip() for _ in range(4)]
        assert lines == ["interrupted", "6", "2", "[]"]
        wait_until(lambda: [each.pid for each in kernel.family()] == [kernel.process.pid], 60)
    assert outcome(tmp_path / "a") == undisturbed


@pytest.mark.soak
@pytest.mark.parametrize("half", [0, 1])
def test_fifty_kills_at_random_moments_lose_nothing(tmp_path, monkeypatch, half):
    """Each study starts from an empty cache, and is killed until a run gets to the end."""
    pixels = np.random.default_rng(0)
    for index in range(600):
        folder = tmp_path / "images" / str(index % 3)
        folder.mkdir(parents=True, exist_ok=True)
        image = pixels.integers(0, 200, (12, 12, 3), "uint8") + np.uint8(9 * (index % 3))
        Image.fromarray(image).save(folder / f"{index}.png")
    study = tmp_path / "soak.yaml"
    study.write_text(TINY.replace("digits, per_class: 30", "images").replace("false", "true"))
    began = time.monotonic()
    command("run", study, "--out", tmp_path / "undisturbed")
    span, expected = time.monotonic() - began, outcome(tmp_path / "undisturbed")

    generator, phases, studies = random.Random(half), [], 0
    while len(phases) < 25:
        studies += 1
        out = tmp_path / f"study-{studies}"
        monkeypatch.setenv("RECA_SEARCH_CACHE", str(tmp_path / f"cache-{studies}"))

        def written(out=out):
            return len([*out.glob("**/run.json"), *out.glob("summary.json")])

        def at_random(run, written=written):
            """Starting up takes most of the time, so most moments are counted from a file."""
            delay = generator.uniform(0, 0.6 * span)
            if generator.random() < 0.6:
                goal, delay = written() + generator.randint(1, 4), generator.uniform(0, 0.1)
                wait_until(lambda: written() >= goal or run.process.poll() is not None)
            until = time.monotonic() + delay
            wait_until(lambda: time.monotonic() > until or run.process.poll() is not None)

        while interrupt([study, "--out", out], at_random, generator.choice(SIGNALS)):
            reached = ("summary.json", "finals/*/*/run.json", "tuning", "trials", "optuna.db", "")
            phases.append(next(sign for sign in reached if not sign or any(out.glob(sign))))
        assert (len(trials_in(out)), outcome(out)) == (6, expected)
        assert (out / "report.html").exists()
    print(f"\n{len(phases)} kills of {studies} studies, by the last file there:")
    print({phase or "none": phases.count(phase) for phase in set(phases)})
