"""`benchmarks.csv`, which several steps write to: a row for each dataset, model and seed, scored on the test split."""

from pathlib import Path

import pandas as pd

from pfs_lib.files import replacing
from pfs_lib.study.profiles import PROFILES

NAME = "benchmarks.csv"
LATEST = "latest_rows.csv"  # in an output folder: what was last merged into its table
SOURCES = ("PFSKANs", "Convolutional KANs", "ours")
COLUMNS = [
    "source", "dataset", "model", "seed", "parameters", "accuracy", "precision", "recall", "f1", "epochs", "extract_s",
    "train_s", "eval_s", "cpu_s", "train_images", "n_features", "device", "threads", "images", "regularization",
]  # fmt: skip
DATASETS = [name for profile in PROFILES.values() for name in profile.datasets]


def merge_rows(new: Path, target: Path) -> None:
    """For each source, dataset and seed in `new`, its rows replace `target`'s. The others stay as they are."""
    tables = [pd.read_csv(path, dtype=str, keep_default_na=False) for path in (target, new) if path.exists()]
    rows = pd.concat(table.assign(age=age) for age, table in enumerate(tables))
    rows = rows[rows.age == rows.groupby(["source", "dataset", "seed"]).age.transform("max")].drop(columns="age")
    places = {name: place for place, name in enumerate([*SOURCES, *DATASETS])}
    with replacing(target) as path:
        rows.sort_values(["source", "dataset"], key=lambda names: names.map(places)).to_csv(path, index=False)
