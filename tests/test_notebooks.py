import ast
from pathlib import Path

import nbclient
import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda p: p.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@NOTEBOOKS
def test_a_notebook_is_stored_without_outputs_and_holds_no_logic(path):
    logic = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.For, ast.While, ast.If)
    for cell in code_cells(nbformat.read(path, 4)):
        assert (cell.outputs, cell.execution_count) == ([], None)
        assert not any(isinstance(node, logic) for node in ast.walk(ast.parse(cell.source)))


@NOTEBOOKS
def test_a_notebook_runs_without_warnings_and_shows_each_figure_once(path):
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=FOLDER, timeout=300)
    for cell in code_cells(notebook):
        assert not [output.text for output in cell.outputs if output.get("name") == "stderr"]
        images = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert images == cell.source.startswith(("results.plot.", "activation.")), cell.source
