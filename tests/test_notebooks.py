"""The committed notebooks. `make test` also runs each under nbval."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_committed_notebook_is_executed_clean_and_checked(path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert path.stat().st_size <= 1_000_000
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[0].metadata.tags == ["parameters"] and '"PFS_PROFILE", "sample"' in cells[0].source
    assert not any("injected-parameters" in cell.metadata.get("tags", ()) for cell in cells)
    assert any("# NBVAL_CHECK_OUTPUT" in cell.source and cell.outputs for cell in cells)
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    texts = [
        text
        for o in outputs
        for kind, text in o.get("data", {"text/": o.get("text")}).items()
        if kind.startswith("text/")
    ]
    assert not re.findall(r"(?<![\w<.)\]/])/(?:[\w.-]+/){2,}|[A-Z]:\\", " ".join(texts)), "an absolute path"


def test_nbval_fails_on_a_changed_number(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    checked = next(cell for cell in notebook.cells if "# NBVAL_CHECK_OUTPUT" in cell.source)
    notebook.cells = notebook.cells[: notebook.cells.index(checked) + 1]
    output = next(output for output in checked.outputs if output.output_type == "stream")
    output.text = re.sub(r"\d+", lambda number: str(int(number[0]) + 1), output.text, count=1)
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    command = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env", "changed.ipynb"]
    environment = os.environ | {"PFS_BUILD": str(tmp_path), "PFS_PROFILE": "sample", "PFS_DATA": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "Cell outputs differ" in done.stdout and "1 failed" in done.stdout
