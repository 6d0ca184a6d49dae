"""The commands. Each imports what it needs when called, so that `--help` answers at once."""

import atexit
import gc
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from reca_search.errors import InputError, StudyError

app = typer.Typer(
    help="Find the best activation function for a network, and test whether it beats ReLU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study folder.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value."),
]


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from reca_search.config.document import parse_assignment

    return dict(map(parse_assignment, assignments or []))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"reca-search {version('reca-search')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    path: Annotated[Path, typer.Argument(help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file to start from, and a schema for editors."""
    from reca_search.config.starter import write_starter

    write_starter(path)
    typer.echo(f"Wrote {path}. Edit it, then: reca-search run {path}")


@app.command("check")
def _check(study: StudyFile, assignments: Assignments = None) -> None:
    """Validate a study, and print its space, its resources and an estimate of its time."""
    from reca_search.config.reading import read_study

    checked = read_study(study, _overrides(assignments))
    from reca_search.cli.check import describe

    describe(checked, typer.echo)


@app.command()
def run(
    study: StudyFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/<name>.")] = None,
    assignments: Assignments = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete the study in DIR and start anew.")
    ] = False,
) -> None:
    """Run a study. Run again, it resumes; with more trials or seeds, it extends."""
    from reca_search import api

    try:
        api.run(study, out, _overrides(assignments), overwrite=overwrite)
    except KeyboardInterrupt:
        typer.echo("Interrupted. `run` resumes whatever study its folder holds.", err=True)
        raise


@app.command("train")
def _train(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="With --trial, a study folder.")],
    activation: Annotated[str | None, typer.Option(metavar="NAME", help="What to train.")] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="A stored trial to redo.")] = None,
    assignments: Assignments = None,
) -> None:
    """Train one network in this process, with no Ray or Optuna."""
    from reca_search.cli.train import train_activation, train_trial

    if activation is not None and trial is None:
        train_activation(study, _overrides(assignments), activation, typer.echo)
    elif trial is not None and activation is None:
        train_trial(study, _overrides(assignments), trial, typer.echo)
    else:
        raise InputError("give either --activation NAME or --trial N")


@app.command()
def report(
    folder: Folder,
    as_json: Annotated[bool, typer.Option("--json", help="Print summary.json.")] = False,
    figures: Annotated[
        Literal["pdf", "svg"] | None, typer.Option(help="Also write each plot as a file.")
    ] = None,
) -> None:
    """Print the summary and write report.html. Works while the study runs."""
    from rich.console import Console

    from reca_search.analysis.report.terminal import print_summary
    from reca_search.analysis.report.writing import write_report
    from reca_search.analysis.results import load

    results = load(folder)
    write_report(results, figures)
    if as_json:
        typer.echo(json.dumps(results.summary(), indent=2))
    else:
        print_summary(results, Console(highlight=False))


@app.command()
def dashboard(
    folder: Folder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
) -> None:
    """Serve Optuna's dashboard on loopback."""
    from reca_search.analysis.report.dashboard import serve
    from reca_search.store.folder import StudyFolder

    caution = "Its importance panel ignores pruned trials; trust the one in report.html."
    serve(StudyFolder.open(folder), port, lambda url: typer.echo(f"Open {url}\n{caution}"))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write it.")] = None,
    name: Annotated[str | None, typer.Option(help="A finalist other than the winner.")] = None,
) -> None:
    """Write the winner's weights and settings as one safetensors file."""
    from reca_search.analysis.export import choose
    from reca_search.analysis.export import export as write
    from reca_search.analysis.results import load

    results = load(folder)
    path, network = write(results, out, name), choose(results, name)
    code, trust = "", ""
    if network.config.has_own_code:
        code, trust = f", which needs {path.with_name('code')}", ", trust_code=True"
    typer.echo(f"Wrote {network.name} to {path}{code}. To use it:")
    typer.echo(f"  reca_search.load_model({str(path)!r}{trust}).classify(['photo.jpg'])")


def _repeat_lost_interrupt(lost: Any) -> None:
    """Python drops an exception that is raised in a finaliser, even a Ctrl-C."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    """Exit with 0 when done, 2 on bad input, 130 when interrupted, and 1 on anything else."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a scheduler's Ctrl-C
    sys.unraisablehook = _repeat_lost_interrupt
    # Searching torch's and Ray's modules for garbage, as they load and at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="reca-search")
    except (InputError, StudyError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
