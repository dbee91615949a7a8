"""The steps of a study. A notebook is one step, unless it has `by-dataset` cells: those are a step for each dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import nbformat

from pfs_lib.study.places import project_folder
from pfs_lib.study.profiles import PROFILES

REPORT = "report"  # the last part of a split notebook: all of it, on the rows that the other parts saved


class Step(NamedTuple):
    source: Path
    part: str = ""  # of a split notebook: a dataset's name, or REPORT

    @property
    def dataset(self) -> str:
        return "" if self.part == REPORT else self.part

    @property
    def name(self) -> str:
        return f"{self.source.stem}.{self.dataset}" if self.dataset else self.source.stem


def find_notebooks() -> list[Path]:
    return sorted(project_folder().glob("notebooks/[0-9][0-9]_*.ipynb"))


def find_steps(profile: str, data: str, choices: Sequence[str]) -> list[Step]:
    """All steps in order, or the chosen ones: "07" is all of that notebook's, and "07:mnist" is one."""
    steps = []
    for source in find_notebooks():
        split = not data and tagged(nbformat.read(source, 4), "by-dataset")
        steps += [Step(source, part) for part in ((*PROFILES[profile].datasets, REPORT) if split else ("",))]
    for choice in choices:
        if not any(_matches(step, choice) for step in steps):
            known = " ".join(step.source.name[:2] + (step.part and f":{step.part}") for step in steps)
            raise FileNotFoundError(f"there is no step {choice!r}; the steps are {known}")
    return [step for step in steps if not choices or any(_matches(step, choice) for choice in choices)]


def tagged(notebook: nbformat.NotebookNode, tag: str) -> list[nbformat.NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def _matches(step: Step, choice: str) -> bool:
    prefix, _, part = choice.partition(":")
    return step.source.name.startswith(prefix) and part in ("", step.part)
