"""`reca-search train`."""

from pathlib import Path
from typing import Annotated

import typer

from reca_search.cli.options import Assignments, overrides
from reca_search.errors import InputError


def train(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="With --trial, a study folder.")],
    activation: Annotated[str | None, typer.Option(metavar="NAME", help="What to train.")] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="A stored trial to redo.")] = None,
    assignments: Assignments = None,
) -> None:
    """Train one network in this process, with no Ray or Optuna."""
    from reca_search.search.single_run import train_activation, train_trial

    if activation is not None and trial is None:
        train_activation(study, overrides(assignments), activation, typer.echo)
    elif trial is not None and activation is None:
        train_trial(study, overrides(assignments), trial, typer.echo)
    else:
        raise InputError("give either --activation NAME or --trial N")
