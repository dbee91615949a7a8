"""Copies finished notebooks, with their figures, tables and records, into the tracked tree."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import nbformat

from pfs_lib.files import replacing
from study.benchmark_table import gather_benchmarks
from study.evidence import measured_evidence
from study.ledger import read_ledger
from study.notebooks import choose_notebooks, finished_folder, run_notebook
from study.places import build_folder, output_folder, project_folder
from study.report import README_BLOCKS

FINDINGS = "11_findings.ipynb"
WIDGET = "application/vnd.jupyter.widget-view+json"


def publish(profile: str, only: Sequence[str] = ()) -> list[Path]:
    """Publishes executed notebooks and, from the paper profile only, their results, the timings and what follows."""
    folder, figures = output_folder(profile), project_folder() / "figures"
    chosen = list(choose_notebooks(profile, only))
    finished = [source for source in chosen if finished_folder(folder, source).exists()]
    timings = sorted(build_folder().glob("benchmarks/*.*")) if profile == "paper" and not only else []
    if not finished and not timings:
        raise FileNotFoundError(f"nothing is finished in {folder}: run `make reproduce PROFILE={profile}` first")
    if profile != "paper":
        return _publish_notebooks(finished, folder)

    # The findings are computed again below, so an earlier run of them may be out of date.
    published = _publish_with_results([source for source in finished if source.name != FINDINGS], folder)
    if not only and finished == chosen:
        used = {name for source in finished for name in read_ledger(finished_folder(folder, source)).used}
        for path in figures.glob("runs/*.json"):
            if path.stem not in used:
                path.unlink()
    for path in timings:
        if path.suffix == ".md":
            _fill(project_folder() / "docs" / "performance.md", path.stem, path.read_text())
        else:
            target = figures if path.suffix == ".png" else figures / "tables"
            target.mkdir(parents=True, exist_ok=True)
            published.append(shutil.copyfile(path, target / path.name))
    if (findings := project_folder() / "notebooks" / FINDINGS).exists():
        published += _restate_results(findings, folder)
    return published


def _restate_results(findings: Path, folder: Path) -> list[Path]:
    """The findings and the README, from the tables as they now stand."""
    run_notebook(findings, "paper")
    readme, measured = project_folder() / "README.md", measured_evidence()
    for name, block in README_BLOCKS.items():
        _fill(readme, name, block(measured))
    return [*_publish_with_results([findings], folder), readme]


def _publish_notebooks(sources: list[Path], folder: Path) -> list[Path]:
    executed = {source: _cleaned(finished_folder(folder, source) / "notebooks" / source.name) for source in sources}
    for source, notebook in executed.items():
        if [cell.source for cell in notebook.cells] != [cell.source for cell in nbformat.read(source, 4).cells]:
            raise ValueError(f"{source.name} was edited after this run, and publishing would undo that: run it again")
    for source, notebook in executed.items():
        with replacing(source) as path:
            nbformat.write(notebook, path)
    return sources


def _publish_with_results(sources: list[Path], folder: Path) -> list[Path]:
    _publish_notebooks(sources, folder)
    figures = project_folder() / "figures"
    for source in sources:
        finished = finished_folder(folder, source)
        for part, target in (("figures", figures), ("tables", figures / "tables"), ("runs", figures / "runs")):
            if (finished / part).exists():
                shutil.copytree(finished / part, target, dirs_exist_ok=True)
    gather_benchmarks(figures / "tables")
    return sources


def _fill(page: Path, name: str, block: str) -> Path:
    """Puts Markdown between its two markers on a page; a new block goes at the end."""
    marker = f"<!-- {name} -->\n"
    before, _, rest = page.read_text().partition(marker)
    with replacing(page) as path:
        path.write_text(marker.join([before, block, rest.partition(marker)[2]]))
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
