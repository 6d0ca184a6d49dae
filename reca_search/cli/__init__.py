"""The commands. Each imports what it needs when called, so that `--help` answers at once."""

import atexit
import gc
import os
import signal
import sys
import threading
from typing import Annotated, Any

import typer

from reca_search.cli import check, dashboard, export, init, report, run, train
from reca_search.encoding import any_text_printable
from reca_search.errors import InputError, StudyError

app = typer.Typer(
    help="Find the best activation function for a network, and test whether it beats ReLU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    init.init,
    check.check,
    run.run,
    train.train,
    report.report,
    dashboard.dashboard,
    export.export,
):
    app.command()(command)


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
        with any_text_printable():
            app(prog_name="reca-search")
    except (InputError, StudyError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
