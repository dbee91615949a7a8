"""The settings that a model file can hold. Every one is written out: defaults may change."""

from typing import Any

from sklearn.base import BaseEstimator, clone

from pfs_lib.classifier.defaults import default_pool
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.blocks import Lattice, StrongestEdges
from pfs_lib.pixels.controls import AllPixels, FixedPixels, OrAllPixels, RandomPixels
from pfs_lib.pixels.edges import CannyEdges, EdgeFuseTrim, LogEdges, SobelEdges
from pfs_lib.pixels.encoding import Downsample, EncodedPixels, RawPixels
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.pixels.spline_pool import DEFAULT_DIRECTIONS, DEFAULT_SELECTOR, SplinePool

_FEATURES = SplinePool, PixelList, EncodedPixels, RawPixels, Downsample
_SELECTORS = EdgeFuseTrim, SobelEdges, CannyEdges, LogEdges, StrongestEdges
_CONTROLS = AllPixels, RandomPixels, FixedPixels, OrAllPixels, Lattice
# All that a file can name. These names, and those of their settings, are part of the file format.
KINDS: dict[str, Any] = {kind.__name__: kind for kind in (*_FEATURES, *_SELECTORS, *_CONTROLS, Augment)}
_MEANING_OF_NONE: dict[type, dict[str, Any]] = {
    SplinePool: {"selector": DEFAULT_SELECTOR, "directions": DEFAULT_DIRECTIONS},
    PixelList: {"selector": EdgeFuseTrim()},
    EncodedPixels: {"selector": AllPixels()},
}


def spelled_out(features: BaseEstimator, image_shape: tuple[int, ...]) -> BaseEstimator:
    """An unfitted copy in which no setting is left to a default."""
    meanings = _MEANING_OF_NONE.get(type(features), {})
    if isinstance(features, SplinePool) and None in (features.cells, features.levels, features.filters):
        meanings = spelled_out(default_pool(image_shape), image_shape).get_params(deep=False)
    unset = {name: value for name, value in meanings.items() if getattr(features, name) is None}
    return clone(clone(features).set_params(**unset))
