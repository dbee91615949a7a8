"""One run: a pure function from a frozen spec to a record and the trained weights."""

import copy
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from sklearn.base import BaseEstimator, clone
from torch import Tensor, nn

from pfs_lib.data.dataset import Dataset
from pfs_lib.models.blocks import count_parameters
from pfs_lib.models.catalogue import build_model
from pfs_lib.study.fingerprint import fingerprint
from pfs_lib.training.devices import clock, seeded
from pfs_lib.training.evaluation import metrics, predict_logits
from pfs_lib.training.loop import fit
from pfs_lib.training.recipe import Recipe

Record = dict[str, Any]

_one_at_a_time = threading.Lock()  # torch's seed and thread count are global, and a Dask worker may have threads


@dataclass(frozen=True, eq=False)
class Run:
    """Trains on `data`'s training split and scores its test split. Pass `data.validation()` to choose a setting."""

    data: Dataset
    model: str
    features: BaseEstimator
    recipe: Recipe
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # for `build_model`
    tags: dict[str, Any] = field(default_factory=dict)  # extra columns of the record, which change no result
    monitor: bool = False  # also score the test split after each epoch, for the record's curve only

    def __post_init__(self) -> None:
        if self.monitor and self.recipe.patience:
            raise ValueError("a recipe with patience monitors a validation split of its own: leave `monitor` off")

    def build(self, n_features: int) -> nn.Module:
        with seeded(self.seed):
            return build_model(self.model, self.data.image_shape, self.data.n_classes, n_features, **self.options)


def execute(run: Run, device: str, threads: int, installation: str, progress: bool) -> tuple[Record, dict[str, Tensor]]:
    if installation != fingerprint():
        raise RuntimeError(
            "this worker differs from the caller in pfs_lib, torch, numpy, numba, scikit-learn or OpenCV"
        )
    with _one_at_a_time:
        previous = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            return _train_and_score(run, torch.device(device), progress)
        finally:
            torch.set_num_threads(previous)


def _train_and_score(run: Run, device: torch.device, progress: bool) -> tuple[Record, dict[str, Tensor]]:
    train = run.data.validation() if run.recipe.patience else run.data  # stopping early is a choice: not on test data
    images, labels = train.train_images, train.train_labels
    monitor = (train.test_images, train.test_labels) if run.monitor or run.recipe.patience else None

    # A few untimed steps on a copy, so that loading libraries and kernels is not charged to a process's first run.
    warm = clone(run.features).fit(images[:8], labels[:8])
    n_features = warm.transform(images[:1])[0].size
    model = run.build(n_features)
    brief = replace(run.recipe, epochs=1, batch_size=4, patience=None, balanced=False)
    fit(copy.deepcopy(model), warm, images[:8], labels[:8], brief, device=device, progress=False)

    start, cpu_start = clock(device), time.process_time()
    features = clone(run.features).fit(images, labels)
    fit_s = clock(device) - start
    history = fit(model, features, images, labels, run.recipe, run.seed, device, monitor, progress)
    start, cpu_s = clock(device), time.process_time() - cpu_start
    predicted = predict_logits(model, features.transform(run.data.test_images)).argmax(1).numpy()
    eval_s = clock(device) - start
    times = {
        "extract_s": fit_s + history.extract_s,
        "train_s": fit_s + history.train_s,
        "eval_s": eval_s,
        "cpu_s": cpu_s,
    }
    record = {
        "parameters": count_parameters(model),
        **metrics(run.data.test_labels, predicted),
        "epochs": len(history.curve),
        **{name: round(seconds, 4) for name, seconds in times.items()},
        "train_images": len(images),
        "n_features": n_features,
        "device": device.type,
        "threads": torch.get_num_threads(),
        "curve": history.curve,
    }
    return record, {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
