"""The committed notebooks, and the commands that run and publish them. `make test` also runs each under nbval."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from study.steps import find_steps

from study.notebooks import redraw, reproduce
from study.publish import publish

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


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A checkout with one notebook that works and one that fails."""
    for folder in ("notebooks", "pfs_lib"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PFS_BUILD", "")
    sources = {
        "parameters": 'PROFILE, DATA = "sample", ""',
        "setup": "import pandas as pd\nfrom study.study import Study\nstudy = Study(PROFILE, DATA)",
        "slow": 'study.save_table(pd.DataFrame({"y": [1, 2]}), "numbers")\nprint(PROFILE)',
        "chart": 'study.save_figure(study.table("numbers").plot().figure, "line")',
    }
    cells = [new_code_cell(source, metadata={"tags": [tag]}) for tag, source in sources.items()]
    metadata = nbformat.read(NOTEBOOKS[0], 4).metadata
    nbformat.write(new_notebook(cells=cells, metadata=metadata), "notebooks/00_good.ipynb")
    nbformat.write(new_notebook(cells=[cells[0], new_code_cell("1 / 0")], metadata=metadata), "notebooks/01_bad.ipynb")
    return tmp_path


def test_finished_steps_are_published_and_their_charts_redrawn(project):
    with pytest.raises(Exception, match="ZeroDivisionError"):
        reproduce("paper", "", [])
    assert not (project / "figures").exists()
    assert publish("paper", []) == [project / "notebooks" / "00_good.ipynb"]
    published = nbformat.read("notebooks/00_good.ipynb", 4)
    assert [cell.metadata.tags for cell in published.cells] == [["parameters"], ["setup"], ["slow"], ["chart"]]
    assert published.cells[2].outputs[0].text == "paper\n"
    assert {path.name for path in project.glob("figures/**/*.*")} == {"line.png", "numbers.csv", "00_good.json"}

    published.cells[2].source += "  # edited"
    nbformat.write(published, "notebooks/00_good.ipynb")
    with pytest.raises(ValueError, match="edited after this run"):
        publish("paper", [])

    shutil.rmtree(project / "build")
    assert (redraw() / "line.png").read_bytes() == (project / "figures" / "line.png").read_bytes()
    assert not list(project.glob("build/**/*.csv"))


@pytest.mark.parametrize("profile", ["sample", "paper"])
def test_the_command_redraws_the_charts_and_ends_by_saying_where(project, profile):
    Path("notebooks/01_bad.ipynb").unlink()
    Path("figures/tables").mkdir(parents=True)
    Path("figures/tables/numbers.csv").write_text("y\n2\n1\n")
    command = [sys.executable, "-m", "pfs_lib.study", "reproduce", "--profile", profile]
    assert subprocess.check_output(command, text=True).endswith(f"{project / 'build' / profile}\n")
    assert Path("build/figures/line.png").read_bytes() != Path(f"build/{profile}/figures/line.png").read_bytes()


def test_one_dataset_and_seed_is_published_beside_the_other_rows(project):
    notebook = nbformat.read("notebooks/00_good.ipynb", 4)
    training = """
from types import SimpleNamespace
from study.benchmark_table import COLUMNS
study.datasets = [SimpleNamespace(name=name, image_shape=(9, 9)) for name in study.profile.datasets]
rows = pd.DataFrame({"dataset": study.profile.datasets} | dict.fromkeys(COLUMNS[2:], 1))
assert study.profile.seeds == (0, 1, 2)  # which choose λ
study.save_benchmarks(rows.assign(accuracy=99.5, seed=study.benchmark_seeds), "PFSKANs")"""
    notebook.cells[2:] = [new_code_cell(training, metadata={"tags": ["by-dataset"]}), new_code_cell("1 / 0")]
    nbformat.write(notebook, "notebooks/00_good.ipynb")
    Path("figures/tables").mkdir(parents=True)
    before = pd.read_csv(shutil.copy(ROOT / "figures" / "tables" / "benchmarks.csv", "figures/tables"))

    with pytest.raises(
        FileNotFoundError, match="the steps are 00:mnist 00:fashion_mnist 00:cifar10 00:cifar100_10 00:report"
    ):
        reproduce("paper", "", ["00:cifar"])
    assert [step.seed for step in find_steps("paper", "", ["00:cifar10"])] == [0, 1, 2]
    Path("build/paper/tables").mkdir(parents=True)
    before.assign(accuracy=1).to_csv("build/paper/tables/benchmarks.csv", index=False)  # rows of no finished step
    Path("build/paper/notebooks").mkdir()
    shutil.copy("notebooks/00_good.ipynb", "build/paper/notebooks")  # an earlier report
    reproduce("paper", "", ["00:cifar10:1"])
    assert not Path("build/paper/notebooks/00_good.ipynb").exists()
    publish("paper", [])
    tables = before, pd.read_csv("figures/tables/benchmarks.csv")
    replaced = "source == 'PFSKANs' and dataset == 'cifar10' and seed == 1"
    assert tables[1].query(replaced).accuracy.tolist() == [99.5]
    pd.testing.assert_frame_equal(*(rows.query(f"not ({replaced})").reset_index(drop=True) for rows in tables))
    assert Path("figures/tables/00_good.cifar10.1.json").exists()
    assert nbformat.read("notebooks/00_good.ipynb", 4) == notebook


def test_timings_are_published_into_the_docs(project):
    with pytest.raises(FileNotFoundError, match="nothing is finished"):
        publish("paper", [])
    files = {
        "build/benchmarks/speed_cpu.md": "| new |\n",
        "build/benchmarks/speed_cpu.csv": "a\n",
        "docs/performance.md": "before\n<!-- speed_cpu -->\n| old |\n<!-- speed_cpu -->\nafter\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    publish("paper", [])
    assert Path("docs/performance.md").read_text() == files["docs/performance.md"].replace("old", "new")
    assert Path("figures/tables/speed_cpu.csv").read_text() == "a\n"


def test_make_hands_a_path_over_as_typed(tmp_path):
    (tmp_path / "show").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "show").chmod(0o755)
    path = """my "cats" & dog's $HOME $(shell exit 1) `pwd`"""
    command = ["make", "-s", "reproduce", f"DATA={path}", f"PYTHON={tmp_path / 'show'}", "SETUP="]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1] == f"--data={path}"
