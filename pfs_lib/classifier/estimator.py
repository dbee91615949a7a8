"""Key pixels and a KAN as one scikit-learn classifier."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import nn

from pfs_lib.classifier.defaults import AUGMENT, DROPOUT, default_recipe
from pfs_lib.classifier.explanation import explain_pixels
from pfs_lib.classifier.settings import KINDS, spelled_out
from pfs_lib.classifier.storage import read_model, write_model
from pfs_lib.data.dataset import check_images
from pfs_lib.kan.layer import Device
from pfs_lib.kan.network import KAN
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.base import check_number
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.serialise import UnknownKindError, describe, rebuild
from pfs_lib.training.devices import seeded
from pfs_lib.training.evaluation import predict_logits
from pfs_lib.training.loop import fit

CHUNK_PIXELS, CHUNK_IMAGES = 1 << 22, 2048  # the most that a prediction works on at once


class PFSKANClassifier(ClassifierMixin, BaseEstimator):
    """Classifies uint8 images, (N, H, W) or (N, H, W, 3), from their key pixels.

    features: a transformer from images to the KAN's inputs; None is `SplinePool()`, which suits most images.
    hidden: the widths of the KAN's hidden layers.
    epochs: None gives small sets more of them, and large sets fewer.
    augment: moves the training images afresh in each epoch; None turns it off.
    balanced: weigh each class equally, however many images it has.
    device: where to train; None is whichever torch offers. The fitted classifier lives on the CPU.

    Fitting sets `classes_`, `image_shape_`, `features_`, `network_` (a `KAN`) and `seed_`.
    """

    def __init__(
        self, features: BaseEstimator | None = None, random_state: int | np.random.RandomState | None = 0, *,
        hidden: Sequence[int] = (64,), epochs: int | None = None, augment: Augment | None = AUGMENT,
        balanced: bool = True, device: Device = None, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.features = features
        self.random_state = random_state
        self.hidden = hidden
        self.epochs = epochs
        self.augment = augment
        self.balanced = balanced
        self.device = device
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `features__cells` and the like also reach into the default features."""
        if params.get("features", self.features) is None and any(name.startswith("features__") for name in params):
            params["features"] = SplinePool()
        return super().set_params(**params)

    def fit(self, images: ArrayLike, labels: ArrayLike) -> Self:
        self._check_settings()
        images = _check_images(images)
        classes, targets = _encode_labels(labels, len(images))
        random = check_random_state(self.random_state)
        seed = int(self.random_state if isinstance(self.random_state, Integral) else random.randint(2**31 - 1))
        features = spelled_out(SplinePool() if self.features is None else self.features).fit(images, targets)
        inputs = FunctionTransformer(partial(_inputs, features))
        recipe = default_recipe(len(images), self.epochs, self.augment, self.balanced)
        with seeded(seed):
            network = KAN([inputs.transform(images[:1]).shape[1], *self.hidden, len(classes)], dtype=torch.float32)
        trained = nn.Sequential(nn.Dropout(DROPOUT), network)
        fit(trained, inputs, images, targets, recipe, seed, self.device, progress=self.verbose)
        self.classes_, self.image_shape_, self.seed_ = classes, images.shape[1:], seed
        self.features_, self.network_ = features, network.cpu()
        return self

    def predict(self, images: ArrayLike) -> np.ndarray:
        chosen = self._in_chunks(lambda chunk: self._probabilities(chunk).argmax(1), images)
        return self.classes_[chosen]

    def predict_proba(self, images: ArrayLike) -> np.ndarray:
        """(N, classes), in the order of `classes_`."""
        return self._in_chunks(self._probabilities, images)

    def explain(self, images: ArrayLike) -> np.ndarray:
        """(N, H, W): each key pixel's part in the log-odds of the predicted class, and zero off the key pixels."""
        return self._in_chunks(lambda chunk: explain_pixels(self.network_, self.features_, chunk), images)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. A file already there stays as it is unless the new one is complete."""
        check_is_fitted(self)
        settings = {name: getattr(self, name) for name in ("hidden", "epochs", "augment", "balanced")}
        settings |= {"features": self.features_, "random_state": self.seed_}
        first = self.network_.layers[0]
        try:
            described = {name: describe(value, KINDS) for name, value in settings.items()}
        except UnknownKindError as error:
            raise ValueError(
                f"Cannot save a {error}: a model file holds only plain values and {', '.join(KINDS)}. "
                "Use pickle for this classifier."
            ) from None
        header = {
            "settings": described,
            "network": {"widths": describe(self.network_.widths, KINDS), "spline_order": first.spline_order},
            "classes": describe(self.classes_, KINDS),
            "label_type": self.classes_.dtype.str,
            "image_shape": self.image_shape_,
        }
        arrays = {f"network.{name}": value.cpu().numpy() for name, value in self.network_.state_dict().items()}
        arrays |= {f"features.{name}": value for name, value in vars(self.features_).items() if name.endswith("_")}
        write_model(Path(path).expanduser(), header, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The classifier that `save` wrote, ready to predict."""
        header, arrays = read_model(Path(path).expanduser())
        parts: dict[str, dict[str, np.ndarray]] = {"features": {}, "network": {}}
        try:
            for key, array in arrays.items():
                part, name = key.split(".", 1)
                parts[part][name] = array
            self = cls(**{name: rebuild(value, KINDS) for name, value in header["settings"].items()})
            self.classes_ = np.array(header["classes"], header["label_type"])
            self.image_shape_, self.seed_ = tuple(header["image_shape"]), header["settings"]["random_state"]
            self.features_ = clone(self.features)
            vars(self.features_).update(parts["features"])
            with seeded(0):  # building draws random weights, which must not cost the caller's generator anything
                self.network_ = KAN(**header["network"], dtype=torch.float32).eval()
            # The saved state carries each layer's grid and its size.
            self.network_.load_state_dict({name: torch.tensor(array) for name, array in parts["network"].items()})
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{path} holds a model that this pfs_lib cannot build: {error!r}.") from error
        return self

    def _check_settings(self) -> None:
        if self.features is not None and not hasattr(self.features, "transform"):
            raise ValueError(f"Expected features such as SplinePool(), or None; received {self.features!r}.")
        if not (self.augment is None or callable(self.augment)):
            raise ValueError(f"Expected augment to be an Augment or None; received {self.augment!r}.")
        if np.ndim(self.hidden) != 1:
            raise ValueError(f"Expected hidden to be a tuple of widths, such as (64,); received {self.hidden!r}.")
        for width in self.hidden:
            check_number("each hidden width", width, low=1, whole=True)
        if self.epochs is not None:
            check_number("epochs", self.epochs, low=1, whole=True)

    def _probabilities(self, images: np.ndarray) -> np.ndarray:
        return predict_logits(self.network_, _inputs(self.features_, images)).double().softmax(1).numpy()

    def _in_chunks(self, function: Callable[[np.ndarray], np.ndarray], images: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        images = _check_images(images)
        if images.shape[1:] != self.image_shape_:
            single = " Pass a single image as image[None]." if images.shape == self.image_shape_ else ""
            raise ValueError(
                f"Expected {_in_words(self.image_shape_)}, as in fit; received {_in_words(images.shape[1:])}.{single}"
            )
        step = np.clip(CHUNK_PIXELS // (images.shape[1] * images.shape[2]), 1, CHUNK_IMAGES)
        first = function(images[:step])
        out = np.empty((len(images), *first.shape[1:]), first.dtype)
        out[:step] = first
        for start in range(step, len(images), step):
            out[start : start + step] = function(images[start : start + step])
        return out


def _check_images(images: ArrayLike) -> np.ndarray:
    images = check_images(images)
    return images[..., 0] if images.shape[3:] == (1,) else images


def _in_words(shape: tuple[int, ...]) -> str:
    return f"{'grey' if len(shape) == 2 else 'colour'} images of {shape[0]}×{shape[1]} (height × width)"


def _encode_labels(labels: ArrayLike, n_images: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's index among them."""
    if np.shape(labels) not in ((n_images,), (n_images, 1)):
        raise ValueError(f"Expected one label for each of {n_images} images; received shape {np.shape(labels)}.")
    if missing := np.count_nonzero(pd.isna(np.array(labels, object))):  # in a list of text, NaN would become "nan"
        raise ValueError(f"Expected a label for every image; {missing} are missing (None or NaN).")
    flat = column_or_1d(labels)
    check_classification_targets(flat)
    classes, targets = np.unique(flat, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"Expected at least two classes; received {classes.tolist()}.")
    return classes, targets


def _inputs(features: BaseEstimator, images: np.ndarray) -> np.ndarray:
    """Flat float32, whatever the transformer gives."""
    return torch.as_tensor(features.transform(images), dtype=torch.float32).flatten(1).numpy()
