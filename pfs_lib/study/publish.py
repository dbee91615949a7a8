"""Copies finished steps of a run into the tracked tree."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import nbformat

from pfs_lib.files import replacing
from pfs_lib.study import benchmark_table
from pfs_lib.study.evidence import measured_evidence
from pfs_lib.study.notebooks import run_step
from pfs_lib.study.places import build_folder, output_folder, project_folder
from pfs_lib.study.report import README_BLOCKS
from pfs_lib.study.steps import Step, find_steps

FINDINGS = "11_findings.ipynb"
WIDGET = "application/vnd.jupyter.widget-view+json"


def publish(profile: str, choices: Sequence[str]) -> list[Path]:
    """Publishes executed notebooks and, from the paper profile only, their results, the timings and what follows."""
    folder = output_folder(profile)
    steps = [step for step in find_steps(profile, "", choices) if (folder / f"notebooks/{step.name}.ipynb").exists()]
    timings = sorted(build_folder().glob("benchmarks/*.*")) if profile == "paper" and not choices else []
    if not steps and not timings:
        raise FileNotFoundError(f"nothing is finished in {folder}: run `make reproduce PROFILE={profile}` first")
    # The paper profile's findings are computed again below, so an earlier run of them may be out of date.
    published = _publish_steps([step for step in steps if (profile, step.source.name) != ("paper", FINDINGS)], profile)
    for path in timings:
        if path.suffix == ".md":
            _fill(project_folder() / "docs" / "performance.md", path.stem, path.read_text(encoding="utf-8"))
        else:
            published.append(_copy_result(path))
    if profile == "paper" and (findings := project_folder() / "notebooks" / FINDINGS).exists():
        published += _restate_results(Step(findings))
    return list(dict.fromkeys(published))


def _restate_results(findings: Step) -> list[Path]:
    """The findings and the README, from the tables as they now stand."""
    run_step(findings, "paper")
    readme, measured = project_folder() / "README.md", measured_evidence()
    for name, block in README_BLOCKS.items():
        _fill(readme, name, block(measured))
    return [*_publish_steps([findings], "paper"), readme]


def _publish_steps(steps: list[Step], profile: str) -> list[Path]:
    folder = output_folder(profile)
    whole = {step.source: _cleaned(folder / "notebooks" / step.source.name) for step in steps if not step.dataset}
    for target, notebook in whole.items():
        if [cell.source for cell in notebook.cells] != [cell.source for cell in nbformat.read(target, 4).cells]:
            raise ValueError(f"{target.name} was edited after this run, and publishing would undo that: run it again")
    for target, notebook in whole.items():
        with replacing(target) as path:
            nbformat.write(notebook, path)
    if profile != "paper":
        return list(whole)
    for step in steps:
        for output in (folder / "notebooks" / f"{step.name}.outputs").read_text().splitlines():
            if Path(output).name != benchmark_table.NAME:  # which also holds the rows of other steps
                _copy_result(folder / output)
        if (rows := folder / "notebooks" / f"{step.name}.csv").exists():
            benchmark_table.merge_rows(rows, project_folder() / "figures" / "tables" / benchmark_table.NAME)
    return [step.source.with_stem(step.name) for step in steps]


def _copy_result(source: Path) -> Path:
    target = project_folder() / ("figures" if source.suffix == ".png" else "figures/tables") / source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


def _fill(page: Path, name: str, block: str) -> Path:
    """Puts Markdown between its two markers on a page; a new block goes at the end."""
    marker = f"<!-- {name} -->\n"
    before, _, rest = page.read_text(encoding="utf-8").partition(marker)
    with replacing(page) as path:
        path.write_text(marker.join([before, block, rest.partition(marker)[2]]), encoding="utf-8")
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
