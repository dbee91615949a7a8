"""A notebook's link to its profile, its data, the run cache and the output folder."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from pfs_lib.data.dataset import Dataset
from pfs_lib.data.load import load_dataset
from pfs_lib.models.catalogue import channel_count
from pfs_lib.study import benchmark_table
from pfs_lib.study.places import build_folder, output_folder
from pfs_lib.study.profiles import PROFILES
from pfs_lib.study.runner import Runner
from pfs_lib.study.style import use_style

PAPER_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar100_10": "CIFAR-100_10",
    "mnist_sample": "MNIST",
    "colour_sample": "CIFAR-10",
}
SIDES = range(10, 65)  # the papers' models cannot pool smaller images, and the selector grows too large beyond


class Study:
    """`data` is the path of a folder or an .npz to study in place of the profile's datasets.

    PFS_DEVICE, PFS_JOBS, PFS_SCHEDULER and PFS_THREADS say where runs execute; see `Runner`.
    """

    def __init__(self, profile: str = "sample", data: str = "") -> None:
        if profile not in PROFILES:
            raise ValueError(f"expected one of the profiles {list(PROFILES)}; got {profile!r}")
        self.name, self.own_data, self.folder = profile, bool(data), output_folder(profile, data)
        self.profile = (
            replace(PROFILES[profile], datasets=(data,), sweep_datasets=(data,)) if data else PROFILES[profile]
        )
        self.benchmark_seeds = self.profile.seeds  # apart, since λ is chosen on all of the profile's in every step
        self.tables = self.folder / "tables"
        device, jobs, scheduler, threads = (
            os.getenv(f"PFS_{n}", "") for n in ("DEVICE", "JOBS", "SCHEDULER", "THREADS")
        )
        runner = Runner(build_folder() / "runs", device, int(jobs or 1), scheduler, int(threads or 0))
        self.run, self.model = runner.run, runner.model
        self._loaded: dict[str, Dataset] = {}
        self._shown: set[str] = set()  # the datasets in the tables that were read
        use_style()

    def narrow(self, dataset: str, seed: int) -> None:
        """Leaves only these in `datasets` and `benchmark_seeds`. Call it before they are used."""
        self.profile, self.benchmark_seeds = replace(self.profile, datasets=(dataset,)), (seed,)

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
        self._write(table.drop(columns="curve", errors="ignore"), self.tables / f"{name}.csv")

    def save_benchmarks(self, results: pd.DataFrame, source: str) -> None:
        """Puts test results into the table `benchmarks`, beside those of other sources and datasets."""
        kinds = {data.name: "grey" if channel_count(data.image_shape) == 1 else "colour" for data in self.datasets}
        rows = results.assign(
            source=source, images=results.dataset.map(kinds), regularization=results.get("regularization", 0.0)
        )
        self._write(rows[benchmark_table.COLUMNS], self.folder / benchmark_table.LATEST)
        benchmark_table.merge_rows(self.folder / benchmark_table.LATEST, self.tables / benchmark_table.NAME)

    def _write(self, table: pd.DataFrame, path: Path) -> None:
        self.tables.mkdir(parents=True, exist_ok=True)
        table.assign(profile=self.name).map(_as_text).to_csv(path, index=False, float_format="%.6g")

    def table(self, name: str) -> pd.DataFrame:
        """A saved table. Charts drawn from these alone can be redrawn without running anything."""
        text = dict.fromkeys(("dataset", "label"), str)  # a class may well be called 007 or NA
        table = pd.read_csv(self.tables / f"{name}.csv", dtype=text, keep_default_na=False, na_values=[""])
        self._shown.update(table.get("dataset", ()))
        return table.map(lambda cell: cell[1:] if isinstance(cell, str) and cell.startswith("'") else cell)

    def save_figure(self, figure: Figure, name: str) -> None:
        """Stamps the profile on the figure, and writes it as a PNG."""
        stand_in = " (the colour images are a stand-in)" if "colour_sample" in {*self._loaded, *self._shown} else ""
        figure.text(1, 0, f"{self.name} profile{stand_in}", ha="right", va="top", size=7, color="0.4")
        (self.folder / "figures").mkdir(parents=True, exist_ok=True)
        figure.savefig(self.folder / "figures" / f"{name}.png", dpi=130, bbox_inches="tight")


def curves(results: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """One row for each run and epoch, with the named columns of `results` beside it."""
    return pd.DataFrame(run[list(columns)].to_dict() | epoch for _, run in results.iterrows() for epoch in run.curve)


def _as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a class name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else cell
