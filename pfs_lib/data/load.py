"""One entry point for every dataset."""

import os
from pathlib import Path

import numpy as np

from .dataset import Dataset
from .samples import colour_sample, mnist_sample

SAMPLES = {"mnist_sample": mnist_sample, "colour_sample": colour_sample}


def load_dataset(name_or_path: str) -> Dataset:
    """Load an embedded sample or a cached dataset."""
    if name_or_path in SAMPLES:
        return SAMPLES[name_or_path]()
    with np.load(Path(os.environ["PFS_DATA_DIR"]) / f"{name_or_path}.npz") as arrays:
        return Dataset(name_or_path, **arrays)
