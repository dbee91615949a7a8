"""`make reproduce`, `make figures` and `make publish`, in a checkout of two small notebooks."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from papermill import PapermillExecutionError

from study.notebooks import choose_notebooks, reproduce
from study.publish import publish
from study.workers import Workers

ROOT = Path(__file__).parents[1]
GOOD = "notebooks/00_good.ipynb"
EXPERIMENT = """
import numpy as np
from pfs_lib.data.dataset import Dataset
from pfs_lib.pixels.encoding import RawPixels
from pfs_lib.training.recipe import Recipe
from study.runs import Run
from study.study import Study

study = Study(PROFILE, DATA)
images, labels = np.random.default_rng(0).integers(256, size=(40, 10, 10), dtype=np.uint8), np.arange(40) % 2
data = Dataset("mnist", images, labels, images, labels, ("a", "b"))
study.save_table(study.run(Run(data, "1-Layer MLP", RawPixels(), Recipe(1), seed) for seed in (0, 1)), "scores")
study.save_figure(study.table("scores").plot("seed", "accuracy").figure, "line")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A checkout with one notebook that works and one that fails."""
    for folder in ("notebooks", "pfs_lib"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    for name, value in {"BUILD": "", "AFRESH": "", "JOBS": "1"}.items():
        monkeypatch.setenv(f"PFS_{name}", value)
    parameters = new_code_cell('PROFILE, DATA = "sample", ""', metadata={"tags": ["parameters"]})
    metadata = nbformat.read(ROOT / "notebooks" / "00_overview.ipynb", 4).metadata
    for path, source in ((GOOD, EXPERIMENT), ("notebooks/01_bad.ipynb", "1 / 0")):
        nbformat.write(new_notebook(cells=[parameters, new_code_cell(source)], metadata=metadata), path)
    return tmp_path


def edit(old, new):
    notebook = nbformat.read(GOOD, 4)
    notebook.cells[1].source = notebook.cells[1].source.replace(old, new)
    nbformat.write(notebook, GOOD)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*.*")}


def test_published_records_give_a_fresh_clone_the_same_table_and_only_new_runs_are_trained(project, capsys):
    with pytest.raises(Exception, match="ZeroDivisionError"):
        reproduce("paper")
    assert "2 runs: 0 read, 2 trained." in capsys.readouterr().out and not Path("figures").exists()
    assert publish("paper") == [project / GOOD]
    assert [cell.execution_count for cell in nbformat.read(GOOD, 4).cells] == [1, 2]
    assert {"line.png", "scores.csv", "00_good.json"} < contents("figures").keys()

    shutil.rmtree("build")
    Path("notebooks/01_bad.ipynb").unlink()
    records = contents("figures/runs")
    reproduce("paper")
    assert "2 runs: 2 read from committed records, 0 trained." in capsys.readouterr().out
    assert contents("build/paper/tables")["scores.csv"] == contents("figures/tables")["scores.csv"]

    edit("(0, 1)", "(1, 2)")
    with pytest.raises(ValueError, match="edited after this run"):
        publish("paper")
    reproduce("paper", only=["00:mnist:1"])  # seed 2 is new, and seed 1 is chosen
    output = capsys.readouterr().out
    assert (
        "2 runs: 0 read, 2 trained." in output and "committed accuracy" in output and "mnist_1-layer-mlp_1_" in output
    )
    assert contents("figures/runs") == records
    publish("paper")
    assert sorted(json.loads(text)["spec"]["seed"] for text in contents("figures/runs").values()) == [1, 2]


def test_the_sample_trains_every_time_and_a_failure_leaves_its_last_good_output(project, capsys):
    reproduce("sample", only=["00"])
    reproduce("sample", only=["00"])
    assert capsys.readouterr().out.count("2 runs: 0 read, 2 trained.") == 2

    good = [contents(f"build/sample/{part}") for part in ("notebooks", "tables", "figures")]
    edit('"line")', '"line")\n1 / 0')
    with pytest.raises(Exception, match="ZeroDivisionError"):
        reproduce("sample", only=["00"])
    assert [contents(f"build/sample/{part}") for part in ("notebooks", "tables", "figures")] == good
    assert "ZeroDivisionError" in Path("build/sample/unfinished.ipynb").read_text()

    edit("\n1 / 0", "")
    reproduce("sample", only=["00"])
    assert "2 runs: 2 read from earlier training here, 0 trained." in capsys.readouterr().out


def test_the_whole_sample_runs_two_notebooks_at_once_and_a_failure_stops_neither(project, monkeypatch, two_threads):
    monkeypatch.setenv("PFS_JOBS", "")
    with pytest.raises(PapermillExecutionError, match="ZeroDivisionError"):
        reproduce("sample")
    assert "scores.csv" in contents("build/sample/tables")
    (draft,) = Path("build/sample").glob("unfinished*.ipynb")
    assert draft.name == "unfinished-2.ipynb" and "ZeroDivisionError" in draft.read_text()


def test_only_chooses_notebooks_and_runs():
    chosen = choose_notebooks("paper", ["07:cifar10:2", "03", "07:pfskan-m", "08:report"])
    assert {path.name[:2]: choices for path, choices in chosen.items()} == {
        "03": [],
        "07": ["cifar10:2", "pfskan-m"],
        "08": [],
    }
    for only, message in (
        ("07:cifar", "Give a dataset \\(mnist "),
        ("07:mnist:3", "a seed \\(0 1 2"),
        ("77", "no notebook"),
    ):
        with pytest.raises(ValueError, match=message):
            choose_notebooks("paper", [only])


def test_every_chart_is_redrawn_from_the_committed_tables_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PFS_BUILD", str(tmp_path))
    monkeypatch.setenv("PFS_DATA_DIR", str(tmp_path / "no datasets"))
    output = subprocess.check_output([sys.executable, "-m", "study", "figures"], cwd=ROOT, text=True)
    drawn = {path.name for path in tmp_path.rglob("*.*")}
    assert output.endswith(f"{tmp_path / 'figures'}\n")
    assert "pfskans_fig04_05_threshold_sweep.png" in drawn and drawn <= {
        path.name for path in ROOT.glob("figures/*.png")
    }


def test_timings_are_published_into_the_docs(project):
    with pytest.raises(FileNotFoundError, match="nothing is finished"):
        publish("paper")
    files = {
        "build/benchmarks/speed_cpu.md": "| new |\n",
        "build/benchmarks/speed_cpu.csv": "a\n",
        "docs/performance.md": "before\n<!-- speed_cpu -->\n| old |\n<!-- speed_cpu -->\nafter\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    publish("paper")
    assert Path("docs/performance.md").read_text() == files["docs/performance.md"].replace("old", "new")
    assert Path("figures/tables/speed_cpu.csv").read_text() == "a\n"


@pytest.mark.parametrize("scheduler", ["", "tcp://127.0.0.1:1"])
@pytest.mark.parametrize("device", ["", "cuda"])
def test_with_a_cluster_the_device_is_the_workers_alone(device, scheduler, monkeypatch):
    command = ["make", "-s", "figures", f"DEVICE={device}", f"SCHEDULER={scheduler}", "PYTHON=env #", "SETUP="]
    for name, value in re.findall(r"^(PFS_\w+)=(.*)$", subprocess.check_output(command, cwd=ROOT, text=True), re.M):
        monkeypatch.setenv(name, value)
    assert os.environ["PFS_DEVICE"] == ("" if scheduler else device)
    assert Workers.from_environment(one_thread_each=False).device == device


def test_the_gpu_command_needs_only_the_packages_that_it_names():
    others = "cv2 kan yaml mlxtend pooch safetensors loky papermill hypothesis nbformat distributed"
    code = f"import sys; sys.modules.update(dict.fromkeys({others.split()})); import benchmarks.speed, tests.test_cuda"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": "notebooks"}, cwd=ROOT, check=True)


def test_make_hands_a_path_over_as_typed(tmp_path):
    (tmp_path / "show").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "show").chmod(0o755)
    path = """my "cats" & dog's $HOME $(shell exit 1) `pwd`"""
    command = ["make", "-s", "reproduce", f"DATA={path}", f"PYTHON={tmp_path / 'show'}", "SETUP="]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1] == f"--data={path}"
