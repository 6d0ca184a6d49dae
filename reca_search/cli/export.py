"""`reca-search export`."""

from typing import Annotated

import typer

from reca_search.cli.options import Folder


def export(
    folder: Folder,
    out: Annotated[
        str | None, typer.Option(metavar="PATH", help="A .safetensors or .onnx file, or a folder.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A finalist other than the winner.")] = None,
) -> None:
    """Write the winner's weights and settings as one file."""
    from reca_search.analysis.export import choose
    from reca_search.analysis.export import export as write
    from reca_search.analysis.results import load

    results = load(folder)
    path, run = write(results, out, name), choose(results, name)
    typer.echo(f"Wrote {run.name} ({run.source}) to {path}")
    if path.suffix.lower() == ".safetensors":
        own_code = any(not code.in_library for code in run.record.config.code)
        trust = ", trust_code=True" if own_code else ""
        typer.echo(f"To use it: reca_search.load_model({str(path)!r}{trust})")
