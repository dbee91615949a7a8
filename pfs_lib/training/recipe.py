"""The settings of the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """The defaults are the papers': AdamW at 1e-3, decaying by 0.8 an epoch, on batches of 64."""

    epochs: int
    batch_size: int = 64
    learning_rate: float = 1e-3  # the peak, under "one_cycle"
    weight_decay: float = 1e-4
    schedule: Literal["exponential", "one_cycle"] = "exponential"
    gamma: float = 0.8
    decay_every: int = 1  # epochs
    label_smoothing: float = 0.0
    balanced: bool = False  # weigh each class equally, however many images it has
    regularization: float = 0.0  # λ of PFSKANs Eq. 5, with μ₁ = μ₂ = 1
    regularization_rows: int = 16  # the term is estimated on this much of each batch
    grid_updates: tuple[str, ...] = ()  # submodules whose KAN layers widen their grids to follow their inputs
    grid_update_every: int = 50  # steps
    patience: int | None = None  # stop when the monitored accuracy has set no record for this many epochs
    augment: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
    views: int | None = None  # cycle through this many stored augmented copies; None draws afresh each epoch
    mirrors: tuple[int, ...] = ()  # image axes: the epochs take turns through every way of mirroring along them

    def __post_init__(self) -> None:
        for name in (
            "epochs",
            "batch_size",
            "decay_every",
            "regularization_rows",
            "grid_update_every",
            "patience",
            "views",
        ):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"expected {name} ≥ 1; got {value}")
        if self.schedule not in ("exponential", "one_cycle"):
            raise ValueError(f"expected the schedule 'exponential' or 'one_cycle'; got {self.schedule!r}")
