"""One run: what it is, and the key that names it."""

import hashlib
import json
import re
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from sklearn.base import BaseEstimator
from torch import nn

from pfs_lib.classifier import settings
from pfs_lib.classifier.estimator import PFSKANClassifier
from pfs_lib.data.dataset import Dataset
from pfs_lib.models.catalogue import MODELS, build_model, model_layout
from pfs_lib.models.papers import Architecture
from pfs_lib.models.pooled import PooledHead, SmallCNN
from pfs_lib.pixels.scores import ScoreThreshold, TopScores
from pfs_lib.serialise import UnknownKindError, describe
from pfs_lib.training.devices import seeded
from pfs_lib.training.recipe import Recipe
from study.readings import EdgeMapList, KeyPixelsInPlace
from study.rivals import PoolMLP, PoolSVM, ResNetProbe, Rival, ScratchCNN
from study.solving import Solver

# Raise a family's version when an edit changes its results by more than rounding. tests/test_golden.py says when.
RESULTS_VERSIONS = {
    "KAN": 1,
    "MLP": 1,
    "PFSKAN": 1,
    "PFSMLP": 1,
    "ConvKAN": 1,
    "ConvMLP": 1,
    "KKAN": 1,
    "KAN Conv": 1,
    "PFSKAN-Pool": 1,
    "Pool + ordinary layers": 1,
    "pykan": 1,
    "Solved": 1,
    "PFSKANClassifier": 1,
    "Rival": 1,
}


@dataclass(frozen=True)
class TrainedBy:
    """In a selector, stands for the network that the run with this key trains. `Runner.trained` makes one."""

    key: str


# All that a spec can name.
_PARTS = Recipe, Architecture, PooledHead, SmallCNN, ScoreThreshold, TopScores, TrainedBy, Solver
_READINGS = EdgeMapList, KeyPixelsInPlace
_CLASSIFIERS = PFSKANClassifier, PoolMLP, PoolSVM, ScratchCNN, ResNetProbe
KINDS = settings.KINDS | {kind.__name__: kind for kind in (*_PARTS, *_READINGS, *_CLASSIFIERS)}


@dataclass(frozen=True, eq=False)
class Run:
    """Trains on `data`'s training split and scores its test split. Pass `data.validation()` to choose a setting."""

    data: Dataset
    model: str
    features: BaseEstimator
    recipe: Recipe
    seed: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # for `build_model`
    tags: dict[str, Any] = field(default_factory=dict)  # extra columns of the run's row, and no part of its spec
    monitor: bool = False  # also score the test split after each epoch, for the record's curve only
    library: Literal["ours", "pykan"] = "ours"  # whose layers and loop train it
    _serial_number: uuid.UUID = field(default_factory=uuid.uuid4, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.monitor and self.recipe.patience:
            raise ValueError("a recipe with patience monitors a validation split of its own: leave `monitor` off")

    @property
    def family(self) -> str:
        return "pykan" if self.library == "pykan" else MODELS[self.model].family

    @property
    def parts(self) -> dict[str, Any]:
        layout = model_layout(self.model, self.data.image_shape, **self.options)
        return {"layout": layout, "features": self.features, "recipe": self.recipe}

    @property
    def spec(self) -> dict[str, Any]:
        """All that decides the result, as plain data. Defaults are left out, so a new setting changes no old spec."""
        spec: dict[str, Any] = {
            "data": {"name": self.data.name, "held_out": self.data.held_out, "digest": self.data.digest[:16]},
            "model": self.model,
            "family": self.family,
            "results_version": RESULTS_VERSIONS.get(self.family, 1),
            "seed": int(self.seed),
        }
        for name, part in self.parts.items():
            try:
                spec[name] = describe(part, KINDS, omit_defaults=True)
            except UnknownKindError as error:
                # Such as a notebook's own function: no other run can be known to equal this one.
                spec[name] = f"holds a {error}, {self._serial_number}"
        return _whole_numbers_as_integers(spec | ({"monitor": True} if self.monitor else {}))

    @property
    def key(self) -> str:
        return spec_key(self.spec)

    @property
    def name(self) -> str:
        """Of its files."""
        return f"{slug(self.data.name)[:40]}_{slug(self.model)}_{self.seed}_{self.key}"

    def matches(self, choice: str) -> bool:
        """Whether each part of a choice such as "cifar10:2:pfskan-m" is this run's dataset, seed, model or key."""
        return set(choice.split(":")) <= {self.data.name, str(self.seed), slug(self.model), self.key}

    def build(self, n_features: int) -> nn.Module:
        with seeded(self.seed):
            return build_model(self.model, self.data.image_shape, self.data.n_classes, n_features, **self.options)


@dataclass(frozen=True, eq=False)
class SolvedRun(Run):
    """Of a one-layer KAN, with a `Solver` for its recipe."""

    recipe: Any

    @property
    def family(self) -> str:
        return "Solved"


@dataclass(frozen=True, eq=False)
class ClassifierRun(Run):
    """On `Photographs`. `features` is a whole classifier, which prepares the files and trains itself."""

    data: Any
    recipe: Any = None

    @property
    def family(self) -> str:
        return "Rival" if isinstance(self.features, Rival) else "PFSKANClassifier"

    @property
    def parts(self) -> dict[str, Any]:
        return {"layout": None, "features": self.features, "recipe": None}


def spec_key(spec: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:12]


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9_]+", text.lower()))


def _whole_numbers_as_integers(value: Any) -> Any:
    """So that 1 and 1.0 give one key."""
    if isinstance(value, dict):
        return {name: _whole_numbers_as_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
