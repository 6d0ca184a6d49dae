"""`reca-search check`."""

import typer

from reca_search.cli.options import Assignments, StudyFile, overrides


def check(study: StudyFile, assignments: Assignments = None) -> None:
    """Validate a study, and print its data, its space, its resources and its likely time."""
    from reca_search.store.opening import read_for_folder

    checked, _ = read_for_folder(study, overrides(assignments))
    from reca_search.search.check import describe

    describe(checked, typer.echo)
