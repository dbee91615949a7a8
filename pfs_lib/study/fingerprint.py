"""Cache keys that change whenever a result could."""

import dataclasses
import hashlib
import sys
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
from sklearn.base import BaseEstimator
from torch import nn

from pfs_lib.data.dataset import Dataset

PACKAGE = Path(__file__).parents[1]
COMPUTING = (
    "threads.py",
    "data/dataset.py",
    "kan/*.py",
    "pixels/*.py",
    "models/*.py",
    "training/*.py",
    "study/runs.py",
)


def _source_digest() -> str:
    paths = sorted(path for pattern in COMPUTING for path in PACKAGE.glob(pattern))
    return hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in paths).encode()).hexdigest()


SOURCE_DIGEST = _source_digest()  # at import: it must describe the code that is loaded, not a later edit


@cache
def versions() -> dict[str, str]:
    import cv2

    return {name: version(name).partition("+")[0] for name in ("torch", "numpy", "numba", "scikit-learn")} | {
        "opencv": cv2.__version__
    }


def fingerprint(*parts: Any) -> str:
    return joblib.hash([SOURCE_DIGEST, versions(), _describe(parts)], "sha1")


def _describe(value: Any) -> Any:
    """Plain data that stands for `value`: equal settings give equal descriptions in every process."""
    if isinstance(value, Dataset):
        return value.digest
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, dict):
        return [(name, _describe(item)) for name, item in sorted(value.items())]
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, partial):
        return _describe([value.func, value.args, value.keywords])
    kind = type(value)
    if kind.__module__.partition(".")[0] in ("pfs_lib", "sklearn", "torch"):
        if isinstance(value, nn.Module):
            return [repr(value), [tensor.cpu().numpy().tobytes() for tensor in value.state_dict().values()]]
        if isinstance(value, BaseEstimator):
            return [kind.__name__, _describe(value.get_params(deep=False))]
        if dataclasses.is_dataclass(value):
            return [kind.__name__, _describe({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})]
    # A pickle includes code that was written in a notebook, but only the name of code that was imported.
    home = getattr(sys.modules.get(getattr(value, "__module__", "")), "__file__", None)
    return [cloudpickle.dumps(value), home and Path(home).read_bytes()]
