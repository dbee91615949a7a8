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
from pfs_lib.study.places import build_folder, output_folder, project_folder
from pfs_lib.study.provenance import write_provenance


def find_notebooks(folder: Path, prefixes: Sequence[str]) -> list[Path]:
    """The numbered notebooks whose names begin with one of `prefixes`, or all of them."""
    paths = sorted(folder.glob("[0-9][0-9]_*.ipynb"))
    if unknown := [prefix for prefix in prefixes if not any(path.name.startswith(prefix) for path in paths)]:
        raise FileNotFoundError(f"{folder} has no numbered notebook whose name begins with {unknown[0]!r}")
    return [path for path in paths if path.name.startswith(tuple(prefixes) or "")]


def reproduce(profile: str, data: str, prefixes: Sequence[str]) -> Path:
    """Returns the output folder. Its `notebooks` holds only those that ran to the end, each with its outputs' names."""
    data = data and str(Path(data).expanduser().resolve(strict=True))
    folder = output_folder(profile, data)
    (folder / "notebooks").mkdir(parents=True, exist_ok=True)
    for source in find_notebooks(project_folder() / "notebooks", prefixes):
        with FileLock(folder / ".lock"):  # two commands at once would mix up their outputs
            start = time.perf_counter()
            _run_step(source, folder, profile, data)
        print(f"{source.stem}: {time.perf_counter() - start:.0f} s", flush=True)
    return folder


def _run_step(source: Path, folder: Path, profile: str, data: str) -> None:
    target, before = folder / "notebooks" / source.name, _outputs(folder)
    target.unlink(missing_ok=True)
    # papermill writes its output even on failure: there it stays, to be read, under a name that says so.
    executed = _execute(source, folder / "unfinished.ipynb", PROFILE=profile, DATA=data)
    write_provenance(folder / "tables" / f"{source.stem}.json")
    written = sorted(name for name, _ in _outputs(folder) - before)
    target.with_suffix(".outputs").write_text("".join(f"{name}\n" for name in written))
    executed.replace(target)


def redraw() -> Path:
    """Runs only the `chart` cells whose tables are committed, in one kernel. Returns the figures' folder."""
    tables = project_folder() / "figures" / "tables"
    cells: list[nbformat.NotebookNode] = []
    for source in find_notebooks(project_folder() / "notebooks", ()):
        notebook = nbformat.read(source, 4)
        charts = [
            cell
            for cell in _tagged(notebook, "chart")
            if all((tables / f"{name}.csv").exists() for name in re.findall(r'study\.table\("(\w+)"\)', cell.source))
        ]
        if charts:
            redirect = f"study.tables, study.folder = map(type(study.folder), {(str(tables), str(build_folder()))!a})"
            sources = ["PROFILE, DATA = 'paper', ''", *(cell.source for cell in _tagged(notebook, "setup")), redirect]
            cells += map(nbformat.v4.new_code_cell, [*sources, *(cell.source for cell in charts)])
    build_folder().mkdir(parents=True, exist_ok=True)
    with replacing(build_folder() / "charts.ipynb") as path:
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata), path)
        _execute(path, path)
    return build_folder() / "figures"


def _outputs(folder: Path) -> set[tuple[str, int]]:
    paths = [*folder.glob("figures/*"), *folder.glob("tables/*")]
    return {(path.relative_to(folder).as_posix(), path.stat().st_mtime_ns) for path in paths}


def _tagged(notebook: nbformat.NotebookNode, tag: str) -> list[nbformat.NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def _execute(source: Path, target: Path, **parameters: str) -> Path:
    os.environ["PFS_BUILD"] = str(build_folder())  # the kernel runs in another folder
    if data_folder := os.getenv("PFS_DATA_DIR"):
        os.environ["PFS_DATA_DIR"] = str(Path(data_folder).expanduser().resolve())
    papermill.execute_notebook(
        source,
        target,
        parameters,
        kernel_name="python3",
        cwd=project_folder() / "notebooks",
        progress_bar={"desc": source.stem, "leave": False, "disable": None},
        request_save_on_cell_execute=False,
        shutdown_kernel="immediate",  # a graceful end first interrupts the kernel, which then logs an error
        config=Config({"KernelManager": {"transport_encryption": "auto"}}),
    )
    return target
