"""Copies finished steps of a run into the tracked tree."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import nbformat

from pfs_lib.files import replacing
from pfs_lib.study.notebooks import find_notebooks
from pfs_lib.study.places import build_folder, output_folder, project_folder

WIDGET = "application/vnd.jupyter.widget-view+json"


def publish(profile: str, prefixes: Sequence[str]) -> list[Path]:
    """Publishes executed notebooks and, from the paper profile only, their figures and tables, and the timings."""
    project, folder = project_folder(), output_folder(profile)
    finished = {
        project / "notebooks" / path.name: _cleaned(path) for path in find_notebooks(folder / "notebooks", prefixes)
    }
    for target, notebook in finished.items():
        if [cell.source for cell in notebook.cells] != [cell.source for cell in nbformat.read(target, 4).cells]:
            raise ValueError(f"{target.name} was edited after this run, and publishing would undo that: run it again")
    for target, notebook in finished.items():
        with replacing(target) as path:
            nbformat.write(notebook, path)
        outputs = (
            (folder / "notebooks" / f"{target.stem}.outputs").read_text().splitlines() if profile == "paper" else []
        )
        for output in outputs:
            _copy_result(folder / output)
    timings = sorted(build_folder().glob("benchmarks/*.*")) if profile == "paper" and not prefixes else []
    if not finished and not timings:
        raise FileNotFoundError(f"nothing is finished in {folder}: run `make reproduce PROFILE={profile}` first")
    return [*finished, *(_fill_docs(path) if path.suffix == ".md" else _copy_result(path) for path in timings)]


def _copy_result(source: Path) -> Path:
    target = project_folder() / ("figures" if source.suffix == ".png" else "figures/tables") / source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


def _fill_docs(table: Path) -> Path:
    """Puts a Markdown table between its two markers on the performance page; a new one goes at the end."""
    page, marker = project_folder() / "docs" / "performance.md", f"<!-- {table.stem} -->\n"
    before, _, rest = page.read_text(encoding="utf-8").partition(marker)
    with replacing(page) as path:
        path.write_text(
            marker.join([before, table.read_text(encoding="utf-8"), rest.partition(marker)[2]]), encoding="utf-8"
        )
    return page


def _cleaned(path: Path) -> nbformat.NotebookNode:
    """Without papermill's injected cell, which would override PFS_PROFILE, its timings, or widgets with no kernel."""
    notebook = nbformat.read(path, 4)
    notebook.metadata = {name: notebook.metadata[name] for name in ("kernelspec", "language_info")}
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.execution_count = count
        cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", ())]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    return notebook
