"""Runs the notebooks headless."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat
import papermill
from filelock import FileLock
from traitlets.config import Config

from pfs_lib.files import replacing
from pfs_lib.study import benchmark_table
from pfs_lib.study.places import build_folder, output_folder, project_folder
from pfs_lib.study.provenance import write_provenance
from pfs_lib.study.steps import REPORT, Step, find_notebooks, find_steps, tagged


def reproduce(profile: str, data: str, choices: Sequence[str]) -> Path:
    """Returns the output folder. Its `notebooks` holds only steps that ran to the end, each with its outputs' names."""
    data = data and str(Path(data).expanduser().resolve(strict=True))
    for step in find_steps(profile, data, choices):
        start = time.perf_counter()
        run_step(step, profile, data)
        print(f"{step.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return output_folder(profile, data)


def run_step(step: Step, profile: str, data: str = "") -> None:
    folder = output_folder(profile, data)
    target = folder / "notebooks" / f"{step.name}.ipynb"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # two commands at once would mix up their outputs
        latest_rows, own_rows = folder / benchmark_table.LATEST, target.with_suffix(".csv")
        # A dataset's step also outdates its notebook's report.
        for outdated in (target, target.with_name(step.source.name), latest_rows, own_rows):
            outdated.unlink(missing_ok=True)
        # papermill writes its output even on failure: there it stays, to be read, under a name that says so.
        unfinished, before = folder / "unfinished.ipynb", _outputs(folder)
        nbformat.write(_cells_of(step), unfinished)
        _execute(unfinished, step.name, PROFILE=profile, DATA=data, **({"TRAIN": False} if step.part == REPORT else {}))
        write_provenance(folder / "tables" / f"{step.name}.json")
        written = sorted(name for name, _ in _outputs(folder) - before)
        target.with_suffix(".outputs").write_text("".join(f"{name}\n" for name in written))
        if latest_rows.exists():
            latest_rows.replace(own_rows)
        unfinished.replace(target)


def _cells_of(step: Step) -> nbformat.NotebookNode:
    notebook = nbformat.read(step.source, 4)
    if step.dataset:
        narrow = nbformat.v4.new_code_cell(f"study.narrow({step.dataset!a}, {step.seed})")
        opening = [*tagged(notebook, "parameters"), *tagged(notebook, "setup")]
        notebook.cells = [*opening, narrow, *tagged(notebook, "by-dataset")]
    return notebook


def redraw() -> Path:
    """Runs only the `chart` cells whose tables are committed, in one kernel. Returns the figures' folder."""
    tables = project_folder() / "figures" / "tables"
    cells: list[nbformat.NotebookNode] = []
    for source in find_notebooks():
        notebook = nbformat.read(source, 4)
        charts = [
            cell
            for cell in tagged(notebook, "chart")
            if all((tables / f"{name}.csv").exists() for name in re.findall(r'study\.table\("(\w+)"\)', cell.source))
        ]
        if charts:
            redirect = f"study.tables, study.folder = map(type(study.folder), {(str(tables), str(build_folder()))!a})"
            sources = ["PROFILE, DATA = 'paper', ''", *(cell.source for cell in tagged(notebook, "setup")), redirect]
            cells += map(nbformat.v4.new_code_cell, [*sources, *(cell.source for cell in charts)])
    build_folder().mkdir(parents=True, exist_ok=True)
    with replacing(build_folder() / "charts.ipynb") as path:
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata), path)
        _execute(path, "charts")
    return build_folder() / "figures"


def _outputs(folder: Path) -> set[tuple[str, int]]:
    paths = [*folder.glob("figures/*"), *folder.glob("tables/*")]
    return {(path.relative_to(folder).as_posix(), path.stat().st_mtime_ns) for path in paths}


def _execute(path: Path, title: str, **parameters: object) -> None:
    """In place."""
    os.environ["PFS_BUILD"] = str(build_folder())  # the kernel runs in another folder
    if data_folder := os.getenv("PFS_DATA_DIR"):
        os.environ["PFS_DATA_DIR"] = str(Path(data_folder).expanduser().resolve())
    papermill.execute_notebook(
        path,
        path,
        parameters,
        kernel_name="python3",
        cwd=project_folder() / "notebooks",
        progress_bar={"desc": title, "leave": False, "disable": None},
        request_save_on_cell_execute=False,
        shutdown_kernel="immediate",  # a graceful end first interrupts the kernel, which then logs an error
        config=Config({"KernelManager": {"transport_encryption": "auto"}}),
    )
