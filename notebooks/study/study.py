"""A notebook's link to its profile, its data, its runs and the output folder."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from torch import nn

from pfs_lib.data.dataset import Dataset
from pfs_lib.data.load import load_dataset
from pfs_lib.models.blocks import channel_count
from study.ledger import Ledger, write_ledger
from study.places import attempt_file, build_folder, output_folder, project_folder
from study.presets import GENERAL, Tuning
from study.profiles import PROFILES
from study.runner import ALL, COMMITTED, Runner
from study.runs import Run
from study.style import use_style
from study.workers import Workers

PAPER_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar100_10": "CIFAR-100_10",
    "mnist_sample": "MNIST",
    "colour_sample": "CIFAR-10",
}
SIDES = range(10, 65)  # the papers' models cannot pool smaller images, and the selector KAN grows too large


class Study:
    """`data` is the path of a folder or an .npz to study in place of the profile's datasets.

    Only the paper profile, on its own datasets, reads the committed records; PFS_AFRESH trains those runs too.
    `Workers` has the settings that say where runs are trained.
    """

    def __init__(self, profile: str = "sample", data: str = "") -> None:
        if profile not in PROFILES:
            raise ValueError(f"expected one of the profiles {list(PROFILES)}; got {profile!r}")
        self.name, self.own_data, self.folder = profile, bool(data), output_folder(profile, data)
        self.profile = PROFILES[profile]
        if data:
            self.profile = replace(
                self.profile, datasets=(data,), sweep_datasets=(data,), photographs=(data,), tunings={}
            )
        # `make reproduce` keeps a notebook's outputs apart until it has ended well.
        self._stage = Path(stage) if (stage := os.getenv("PFS_STAGE")) else None
        self.tables, self.figures = (self._stage or self.folder) / "tables", (self._stage or self.folder) / "figures"

        recorded = profile == "paper" and not data
        everything = os.getenv("PFS_AFRESH", "").lower() not in ("", "0", "no", "false")
        self._runner = Runner(
            cache=build_folder() / "runs",
            attempt=attempt_file(self.folder),
            workers=Workers.from_environment(one_thread_each=recorded),  # as the records were, for the same bits
            committed=project_folder() / "figures" / "runs" if recorded else None,
            afresh=os.getenv("PFS_CHOICES", "").split() or ([ALL] if everything else []),
        )
        self.trained, self.resolve = self._runner.trained, self._runner.resolve
        self._loaded: dict[str, Dataset] = {}
        self._shown: set[str] = set()  # the datasets in the tables that were read
        use_style()
        logging.getLogger("pfs_lib").setLevel(logging.ERROR)  # its note on compiling would end up in stored outputs

    def run(self, runs: Iterable[Run]) -> pd.DataFrame:
        """One row for each run: see `Runner.run`."""
        rows = self._runner.run(runs)
        self._keep_ledger()
        return rows

    def models(self, runs: Iterable[Run]) -> list[nn.Module]:
        """The runs' trained models. Asked for together, those that are missing are trained side by side."""
        models = self._runner.models(runs)
        self._keep_ledger()
        return models

    def model(self, run: Run) -> nn.Module:
        return self.models([run])[0]

    def tuning(self, data: Dataset) -> Tuning:
        """The settings that the profile holds for one of its own datasets. A user's data gets the general ones."""
        return self.profile.tunings.get(data.name, GENERAL)

    @cached_property
    def datasets(self) -> list[Dataset]:
        """For benchmarks: train on the training split, score the test split."""
        return [
            self.load(name).subset(self.profile.train_images, self.profile.test_images)
            for name in self.profile.datasets
        ]

    @cached_property
    def sweep_datasets(self) -> list[Dataset]:
        """For choosing settings: a training subset, with validation images in the place of the test split."""
        sizes = self.profile.sweep_images, self.profile.test_images
        return [self.load(name).validation().subset(*sizes) for name in self.profile.sweep_datasets]

    def load(self, name: str) -> Dataset:
        """A whole dataset, by one of the profile's names."""
        if name not in self._loaded:
            data = load_dataset(name)
            if not all(side in SIDES for side in data.image_shape[:2]):
                print(f"The study resizes these images from {data.image_shape[0]}×{data.image_shape[1]} to 32×32.")
                data = load_dataset(name, size=(32, 32))
            self._loaded[name] = data
        return self._loaded[name]

    def published(self, *tables: str) -> pd.DataFrame:
        """The papers' rows for this study's datasets, under our names for those. No rows for the user's own data."""
        rows = pd.concat(pd.read_csv(Path(__file__).with_name("published") / f"{table}.csv") for table in tables)
        ours = {} if self.own_data else {"all": "all"} | {PAPER_NAMES[name]: name for name in self.profile.datasets}
        rows = rows[rows.dataset.isin(ours)].replace({"dataset": ours}).reset_index(drop=True)
        return rows.rename(columns=lambda column: column.removesuffix("_pct"))

    def save_table(self, table: pd.DataFrame, name: str) -> None:
        """Writes the columns, not the index, and leaves out per-epoch curves."""
        self.tables.mkdir(parents=True, exist_ok=True)
        table = table.drop(columns="curve", errors="ignore").assign(profile=self.name)
        table.map(_as_text).to_csv(self.tables / f"{name}.csv", index=False, float_format="%.6g")

    def save_benchmarks(self, results: pd.DataFrame, name: str, benchmark: pd.Series | bool = True) -> None:
        """`save_table`, with the columns that `benchmarks.csv` takes. `benchmark` marks the rows that belong there."""
        kinds = {data.name: "grey" if channel_count(data.image_shape) == 1 else "colour" for data in self.datasets}
        columns = {"images": results.dataset.map(kinds), "regularization": results.get("regularization", 0.0)}
        self.save_table(results.assign(**columns, benchmark=benchmark), name)

    def table(self, name: str) -> pd.DataFrame:
        """A saved table. Charts drawn from these alone can be redrawn without running anything."""
        text = dict.fromkeys(("dataset", "label", "run"), str)  # a class may well be called 007 or NA
        table = pd.read_csv(self.tables / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""])
        self._shown.update(table.get("dataset", ()))
        return table.map(lambda cell: cell[1:] if isinstance(cell, str) and cell.startswith("'") else cell)

    def save_figure(self, figure: Figure, name: str) -> None:
        """Stamps the profile on the figure, and writes it as a PNG."""
        stand_in = " (the colour images are a stand-in)" if "colour_sample" in {*self._loaded, *self._shown} else ""
        figure.text(1, 0, f"{self.name} profile{stand_in}", ha="right", va="top", size=7, color="0.4")
        self.figures.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.figures / f"{name}.png", dpi=130, bbox_inches="tight")

    def _keep_ledger(self) -> None:
        if self._stage:
            runner = self._runner
            write_ledger(self._stage, Ledger(runner.report(), list(runner.used), sorted(runner.matched)))
            for name, record in runner.used.items():
                if runner.committed and runner.origins[name] != COMMITTED:
                    record.write(self._stage / "runs" / f"{name}.json")


def curves(results: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """One row for each run and epoch, with the named columns of `results` beside it."""
    return pd.DataFrame(run[list(columns)].to_dict() | epoch for _, run in results.iterrows() for epoch in run.curve)


def _as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a class name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else cell
