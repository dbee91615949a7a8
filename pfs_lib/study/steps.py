"""The steps of a study. A notebook is one, but its `by-dataset` cells are a step for each dataset and seed."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import nbformat

from pfs_lib.study.places import project_folder
from pfs_lib.study.profiles import PROFILES

REPORT = "report"  # the last part of a split notebook: all of it, on the rows that the other parts saved


class Step(NamedTuple):
    source: Path
    part: str = ""  # of a split notebook: a dataset's name, or REPORT
    seed: int | None = None  # with a dataset

    @property
    def dataset(self) -> str:
        return "" if self.part == REPORT else self.part

    @property
    def name(self) -> str:
        return f"{self.source.stem}.{self.dataset}.{self.seed}" if self.dataset else self.source.stem


def find_notebooks() -> list[Path]:
    return sorted(project_folder().glob("notebooks/[0-9][0-9]_*.ipynb"))


def find_steps(profile: str, data: str, choices: Sequence[str]) -> list[Step]:
    """All steps in order, or the chosen ones: a notebook's ("07"), a dataset's ("07:mnist") or one ("07:mnist:0")."""
    steps, parts = [], list(product(PROFILES[profile].datasets, PROFILES[profile].seeds))
    for source in find_notebooks():
        if not data and tagged(nbformat.read(source, 4), "by-dataset"):
            steps += [*(Step(source, dataset, seed) for dataset, seed in parts), Step(source, REPORT)]
        else:
            steps.append(Step(source))
    for choice in choices:
        if not any(_matches(step, choice) for step in steps):
            known = dict.fromkeys(step.source.name[:2] + (step.part and f":{step.part}") for step in steps)
            seeds = " ".join(f":{seed}" for seed in PROFILES[profile].seeds)
            raise FileNotFoundError(
                f"there is no step {choice!r}; the steps are {' '.join(known)}, and a dataset takes a seed: {seeds}"
            )
    return [step for step in steps if not choices or any(_matches(step, choice) for choice in choices)]


def tagged(notebook: nbformat.NotebookNode, tag: str) -> list[nbformat.NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def _matches(step: Step, choice: str) -> bool:
    prefix, _, rest = choice.partition(":")
    part, _, seed = rest.partition(":")
    return step.source.name.startswith(prefix) and part in ("", step.part) and seed in ("", str(step.seed))
