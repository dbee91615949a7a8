"""Features and their settings as plain data, and back. Every setting is written out: defaults may change."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from pfs_lib.classifier.defaults import OrAllPixels
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.controls import AllPixels, FixedPixels, RandomPixels
from pfs_lib.pixels.edges import CannyEdges, EdgeFuseTrim, LogEdges, SobelEdges
from pfs_lib.pixels.encoding import Downsample, EncodedPixels, RawPixels
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.pixels.spline_pool import DEFAULT_DIRECTIONS, DEFAULT_SELECTOR, SplinePool

_FEATURES = SplinePool, PixelList, EncodedPixels, RawPixels, Downsample
_SELECTORS = EdgeFuseTrim, SobelEdges, CannyEdges, LogEdges, AllPixels, RandomPixels, FixedPixels, OrAllPixels
# All that a file can name. These names, and those of their settings, are part of the file format.
KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*_FEATURES, *_SELECTORS, Augment)}
_MEANING_OF_NONE: dict[type, dict[str, Any]] = {
    SplinePool: {"selector": DEFAULT_SELECTOR, "directions": DEFAULT_DIRECTIONS},
    PixelList: {"selector": EdgeFuseTrim()},
    EncodedPixels: {"selector": AllPixels()},
}


def spelled_out(features: BaseEstimator) -> BaseEstimator:
    """An unfitted copy in which no setting is left to a default."""
    meanings = _MEANING_OF_NONE.get(type(features), {})
    unset = {name: value for name, value in meanings.items() if getattr(features, name) is None}
    return clone(clone(features).set_params(**unset))


def describe(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {"kind": "dict", "settings": {name: describe(item) for name, item in value.items()}}
    if type(value) not in KINDS.values():
        raise ValueError(
            f"Cannot save a {type(value).__name__}: a model file holds only plain values and {', '.join(KINDS)}. "
            "Use pickle for this classifier."
        )
    names = [field.name for field in fields(value)] if is_dataclass(value) else value.get_params(deep=False)
    return {"kind": type(value).__name__, "settings": {name: describe(getattr(value, name)) for name in names}}


def rebuild(description: Any) -> Any:
    if isinstance(description, list):
        return tuple(map(rebuild, description))
    if not isinstance(description, dict):
        return description
    settings = {name: rebuild(item) for name, item in description["settings"].items()}
    return settings if description["kind"] == "dict" else KINDS[description["kind"]](**settings)
