"""What the selectors and the feature transformers share."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

Selector = Callable[[np.ndarray], np.ndarray]  # images -> bool (N, H, W)


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf, whole: bool = False) -> None:
    """Refuse a setting that is not a number from `low` to `high`."""
    if not (isinstance(value, Integral if whole else Real) and low <= float(value) <= high):
        bounds = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise ValueError(f"Expected {name} to be {'an integer' if whole else 'a number'} {bounds}; received {value!r}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"Expected {name} to be one of {', '.join(map(repr, choices))}; received {value!r}.")


def select(selector: Selector, images: np.ndarray) -> np.ndarray:
    """`selector(images)`, checked: it may be a user's own, and the kernels trust the masks' shape."""
    if not callable(selector) or isinstance(selector, type):
        raise ValueError(f"Expected a selector such as EdgeFuseTrim(); received {selector!r}.")
    masks = np.asarray(selector(images))
    if masks.dtype != bool or masks.shape != images.shape[:3]:
        raise ValueError(f"Expected bool masks of shape {images.shape[:3]}; received {masks.dtype} of {masks.shape}.")
    return masks


class ImageFeatures(TransformerMixin, BaseEstimator):
    """A transformer that learns nothing: each image's features depend on that image and the settings alone."""

    def fit(self, images: np.ndarray, y: Any = None) -> Self:
        """Only check the settings and the images."""
        self.transform(images[:1])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
