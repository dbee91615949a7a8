"""`benchmarks.csv`: the test scores of notebooks 07, 08 and 09 in one table."""

from pathlib import Path

import pandas as pd

from pfs_lib.files import replacing

SOURCES = {"PFSKANs": "pfskan_benchmarks", "Convolutional KANs": "convkan_benchmarks", "ours": "pool_targets"}
SCORES = "parameters", "accuracy", "precision", "recall", "f1", "train_accuracy"
COSTS = "epochs", "extract_s", "train_s", "eval_s", "cpu_s", "train_images", "n_features", "device", "threads"
COLUMNS = ["source", "dataset", "model", "seed", *SCORES, *COSTS, "images", "regularization", "run", "profile"]


def gather_benchmarks(tables: Path) -> None:
    """From those of the notebooks' tables that are in the folder. A row belongs if its `benchmark` says so."""
    parts = [
        pd.read_csv(path, dtype=str, keep_default_na=False).query("benchmark == 'True'").assign(source=source)
        for source, name in SOURCES.items()
        if (path := tables / f"{name}.csv").exists()
    ]
    if parts:
        with replacing(tables / "benchmarks.csv") as path:
            pd.concat(parts).reindex(columns=COLUMNS).to_csv(path, index=False)
