"""`reca-search dashboard`."""

from typing import Annotated

import typer

from reca_search.cli.options import Folder


def dashboard(
    folder: Folder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8080,
) -> None:
    """Serve Optuna's dashboard on loopback."""
    from reca_search.analysis.report.dashboard import serve
    from reca_search.store.opening import open_folder

    caution = "Its importance panel ignores pruned trials; trust the one in report.html."
    serve(open_folder(folder).path, port, lambda url: typer.echo(f"Open {url}\n{caution}"))
