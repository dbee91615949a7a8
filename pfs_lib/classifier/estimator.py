"""Key pixels and a KAN as one scikit-learn classifier."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted
from torch import Tensor, nn
lazy from matplotlib.figure import Figure

from pfs_lib.classifier.calibration import fit_temperature
from pfs_lib.classifier.defaults import build_convolutions, default_size, default_training, open_pool
from pfs_lib.classifier.explanation import explain_pixels
from pfs_lib.classifier.mirrors import harmless_mirrors
from pfs_lib.classifier.saving import load_classifier, save_classifier
from pfs_lib.classifier.settings import KINDS, spelled_out
from pfs_lib.data.copies import find_copies
from pfs_lib.data.dataset import MAX_BYTES, is_stack
from pfs_lib.data.decode import Sources, decode_each
from pfs_lib.data.own import Images, as_sources, check_groups
from pfs_lib.data.preparation import FRAMINGS, Preparation, Size, prepare
from pfs_lib.kan.layer import Device
from pfs_lib.kan.network import KAN
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.base import check_choice, check_number
from pfs_lib.training.devices import seeded
from pfs_lib.training.evaluation import flat_features, predict_logits
from pfs_lib.training.loop import fit
lazy from pfs_lib.plots.explanations import plot_explanations

CHUNK_PIXELS, CHUNK_IMAGES = 1 << 22, 2048  # the most that a prediction works on at once
MAX_PLOTTED, PLOTTED_SIDE = 64, 400  # images in a figure, and about how many pixels a side each is drawn with


class PFSKANClassifier(ClassifierMixin, BaseEstimator):
    """Classifies images from their key pixels: files, a folder, PIL images or arrays, of any size, mode and depth.

    features: a transformer from images to the KAN's inputs; None is a `SplinePool` to suit their size.
    hidden: the widths of the KAN's hidden layers.
    epochs: None gives small sets more of them, and large sets fewer.
    augment: changes the training images in each epoch. "auto" moves small ones, and mirrors any that keep their class
        when mirrored; None turns it off.
    balanced: weigh each class equally, however many images it has.
    size: the (height, width) to work at; None is that of a uint8 array, and is chosen from any other images.
    framing: "crop", "pad" or "stretch" for images of another shape; None crops, unless that would lose much.
    calibrate: train again without some of the images, and scale the probabilities to the results on those.
    device: where to train; None is CUDA if it works, or else the CPU. The fitted classifier lives on the CPU.
    verbose: show training's progress; None does so once it has taken a while.

    Fitting sets `classes_`, `preparation_`, `image_shape_`, `features_`, `mirrors_`, `convolutions_`, `network_` (a
    `KAN`), `temperature_` and `seed_`.
    """

    network_: KAN

    def __init__(
        self,
        features: BaseEstimator | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        hidden: Sequence[int] = (64,),
        epochs: int | None = None,
        augment: Augment | Literal["auto"] | None = "auto",
        balanced: bool = True,
        size: Size | None = None,
        framing: str | None = None,
        calibrate: bool = True,
        device: Device = None,
        verbose: bool | None = None,
    ) -> None:
        self.features = features
        self.random_state = random_state
        self.hidden = hidden
        self.epochs = epochs
        self.augment = augment
        self.balanced = balanced
        self.size = size
        self.framing = framing
        self.calibrate = calibrate
        self.device = device
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; `features__cells` and the like also reach into the default features."""
        if params.get("features", self.features) is None and any(name.startswith("features__") for name in params):
            params["features"] = open_pool()
        return super().set_params(**params)

    @property
    def image_shape_(self) -> tuple[int, ...]:
        """The shape of a prepared image."""
        return self.preparation_.shape

    def fit(
        self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from images X and their labels y. Calibration keeps copies together, and any `groups` too."""
        self._check_settings()
        sources = as_sources(X, is_batch=True)  # one image could not hold two classes
        if not len(sources):
            raise ValueError("Expected images to learn from; received none.")
        labels = _check_labels(y, len(sources))
        weights = _check_sample_weight(sample_weight, np.empty(len(labels)), ensure_non_negative=True)
        known_groups = check_groups(groups, len(labels))
        classes, targets = np.unique(labels, return_inverse=True)
        if len(present := np.unique(labels[weights > 0])) < 2:
            raise ValueError(f"Expected at least two classes, not one class or none; received {present.tolist()}.")
        own_size = np.shape(sources)[1:3] if is_stack(sources) else partial(default_size, self._features)
        images, preparation = prepare(sources, own_size if self.size is None else self.size, self.framing)
        random = check_random_state(self.random_state)
        seed = int(self.random_state if isinstance(self.random_state, Integral) else random.randint(2**31 - 1))
        features = self._fit_features(images, targets, weights)
        mirrors = harmless_mirrors(features, images, targets, weights, known_groups) if self.augment == "auto" else ()
        model = self._fit_model(features, mirrors, images, targets, weights, seed)

        def logits_without(held: np.ndarray) -> Tensor:
            # The library's features never see the labels, so they need no second fit. A user's own might.
            rest = weights * ~held
            blind = features if type(features) in KINDS.values() else self._fit_features(images, targets, rest)
            twin = self._fit_model(blind, mirrors, images, targets, rest, seed)
            chunks = np.array_split(np.flatnonzero(held), held.sum() // _chunk_size(preparation) + 1)
            return torch.cat([predict_logits(twin, flat_features(blind, images[rows])) for rows in chunks if len(rows)])

        temperature = 1.0
        if self.calibrate:
            together = find_copies(sources, known_groups).groups
            temperature = fit_temperature(logits_without, targets, weights, together, seed)
        self.classes_, self.preparation_, self.seed_ = classes, preparation, seed
        self.features_, self.mirrors_, self.temperature_ = features, mirrors, temperature
        self.convolutions_, self.network_ = model[0], cast(KAN, model[1])
        self.convolution_steps_ = default_training(features, preparation.shape).convolutions
        return self

    def predict(self, X: Images) -> np.ndarray:
        """Each image's class. A folder's images come in the order of `find_images`."""
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def predict_proba(self, X: Images) -> np.ndarray:
        """(N, classes), in the order of `classes_`."""
        rows = [self._probabilities(images) for images, _ in self._batches(self._sources(X))]
        return np.concatenate([np.empty((0, len(self.classes_))), *rows])

    def score(self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy, from 0 to 1."""
        predicted = self.predict(X)
        labels = _check_labels(y, len(predicted))
        given, known = np.unique(labels).tolist(), self.classes_.tolist()
        if unknown := [label for label in given if label not in known]:
            message = f"The labels {unknown} are not among the classes that were learned, {known}."
            if unknown == given:
                raise ValueError(message)
            warnings.warn(f"{message} Their images count as mistakes.", stacklevel=2)
        return float(accuracy_score(labels, predicted, sample_weight=sample_weight))

    def prepare(self, X: Images) -> np.ndarray:
        """The images as the features see them: uint8 (N, *image_shape_)."""
        batches = [images for images, _ in self._batches(self._sources(X))]
        return np.concatenate([np.empty((0, *self.image_shape_), np.uint8), *batches])

    def explain(self, X: Images, target: Any = None) -> np.ndarray | list[np.ndarray]:
        """Each pixel's part in the log-odds of the class `target`, by default the predicted one.

        A map has the height and width of its upright original. They come as (N, H, W), or as a list if they differ.
        """
        small: list[np.ndarray] = []
        shapes, n_bytes = [], 0
        for parts, shape, _ in self._explanations(self._sources(X), target):
            n_bytes += parts.itemsize * shape[0] * shape[1]
            if n_bytes > MAX_BYTES:
                raise ValueError(
                    f"The maps would take over {MAX_BYTES >> 30} GiB. Explain {len(small):,} images at a time."
                )
            small.append(parts)
            shapes.append(shape)
        maps = map(self.preparation_.restore, small, shapes, strict=True)
        if len(set(shapes)) > 1:
            return list(maps)
        return np.fromiter(maps, (np.float32, shapes[0] if shapes else self.preparation_.size), len(shapes))

    def plot(self, X: Images, y: ArrayLike | None = None, target: Any = None) -> Figure:
        """The images with their explanations. Without `y`, a file's true class is the class that its folder names."""
        sources = self._sources(X)
        if not 0 < len(sources) <= MAX_PLOTTED:
            raise ValueError(f"Expected 1 to {MAX_PLOTTED} images to plot; received {len(sources):,}. Pass a slice.")
        labels = [None] * len(sources) if y is None else _check_labels(y, len(sources))
        preview = partial(self.preparation_.preview, side=PLOTTED_SIDE)
        photographs, maps, titles = list(decode_each(preview, sources, PLOTTED_SIDE)), [], []
        for number, (parts, shape, probabilities) in enumerate(self._explanations(sources, target)):
            restore = partial(self.preparation_.restore, shape=shape, resolution=photographs[number].shape[:2])
            maps.append(np.where(restore(np.ones_like(parts)) > 0, restore(parts), np.nan))
            titles.append(self._title(sources[number], number, labels[number], probabilities))
        return plot_explanations(photographs, maps, titles, "the predicted class" if target is None else str(target))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file. A file already there stays as it is unless the new one is complete."""
        check_is_fitted(self)
        save_classifier(self, Path(path).expanduser())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The classifier that `save` wrote, ready to predict."""
        return load_classifier(cls, Path(path).expanduser())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # a row of a table is no image
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    @property
    def _features(self) -> BaseEstimator:
        return open_pool() if self.features is None else self.features

    @property
    def _model(self) -> nn.Module:
        return nn.Sequential(self.convolutions_, self.network_).eval()

    def _check_settings(self) -> None:
        if self.features is not None and not hasattr(self.features, "transform"):
            raise ValueError(f"Expected features such as SplinePool(), or None; received {self.features!r}.")
        if not (self.augment in (None, "auto") or callable(self.augment)):
            raise ValueError(f"Expected augment to be 'auto', an Augment or None; received {self.augment!r}.")
        if np.ndim(self.hidden) != 1:
            raise ValueError(f"Expected hidden to be a tuple of widths, such as (64,); received {self.hidden!r}.")
        for width in self.hidden:
            check_number("each hidden width", width, low=1, whole=True)
        if self.epochs is not None:
            check_number("epochs", self.epochs, low=1, whole=True)
        if self.framing is not None:
            check_choice("framing", self.framing, FRAMINGS)

    def _fit_features(self, images: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> BaseEstimator:
        used = slice(None) if weights.all() else weights > 0
        return spelled_out(self._features, images.shape[1:]).fit(images[used], targets[used])

    def _fit_model(
        self,
        features: BaseEstimator,
        mirrors: tuple[int, ...],
        images: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        seed: int,
    ) -> nn.Sequential:
        """The convolutions, which may be none, and the KAN that reads them."""
        inputs, training = (
            FunctionTransformer(partial(flat_features, features)),
            default_training(features, images.shape[1:]),
        )
        recipe = training.recipe(int(np.count_nonzero(weights)))
        augment = training.augment if isinstance(self.augment, str) else self.augment
        recipe = replace(
            recipe, epochs=self.epochs or recipe.epochs, balanced=self.balanced, augment=augment, mirrors=mirrors
        )
        with seeded(seed):
            convolutions = build_convolutions(features, training.convolutions).eval()
            n_inputs = convolutions(torch.from_numpy(inputs.transform(images[:1]))).shape[1]
            network = KAN([n_inputs, *self.hidden, int(targets.max()) + 1], **training.splines, dtype=torch.float32)
        model = nn.Sequential(convolutions, network)
        trained = nn.Sequential(nn.Dropout(training.dropout), model)
        uneven = None if (weights == 1).all() else weights
        fit(trained, inputs, images, targets, recipe, seed, self.device, progress=self.verbose, weights=uneven)
        return model.cpu()

    def _sources(self, images: Images) -> Sources:
        check_is_fitted(self)
        if isinstance(images, np.ndarray) and images.shape[1:] == (np.prod(self.image_shape_),):
            raise ValueError(f"These look like flattened images. Reshape them to {(len(images), *self.image_shape_)}.")
        shape = tuple(getattr(images, "shape", ()))
        if self.preparation_.colour and len(shape) == 3 and shape[0] == 3 and shape[2] > 4:
            raise ValueError(
                f"An array of shape {shape} may be one colour image or three grey ones. Move its channels last, or "
                "pass list(images)."
            )
        return as_sources(images, is_batch=shape[1:] == self.image_shape_)

    def _batches(self, sources: Sources) -> Iterator[tuple[np.ndarray, list[Size]]]:
        return self.preparation_.batches(sources, _chunk_size(self.preparation_))

    def _probabilities(self, images: np.ndarray) -> np.ndarray:
        logits = predict_logits(self._model, flat_features(self.features_, images)).double()
        return (logits / self.temperature_).softmax(1).numpy()

    def _explanations(self, sources: Sources, target: Any) -> Iterator[tuple[np.ndarray, Size, np.ndarray]]:
        """For each image: its map at the working size, the shape of its original, and its probabilities."""
        classes = self.classes_.tolist()
        if target is not None and (np.ndim(target) or target not in classes):
            raise ValueError(f"Expected target to be one of the classes {classes}; received {target!r}.")
        for images, shapes in self._batches(sources):
            probabilities = self._probabilities(images)
            targets = probabilities.argmax(1) if target is None else np.full(len(images), classes.index(target))
            maps = explain_pixels(self._model, self.features_, images, targets, self.temperature_)
            yield from zip(maps, shapes, probabilities, strict=True)

    def _title(self, source: Any, number: int, label: Any, probabilities: np.ndarray) -> str:
        name = f"image {number}"
        if isinstance(source, Path):
            name, classes = source.name, self.classes_.astype(str)
            if label is None:
                label = next((folder for folder in source.parent.parts[:-3:-1] if folder in classes), None)
        truth = "" if label is None else f"true: {label}\n"
        return f"{name}\n{truth}predicted: {self.classes_[probabilities.argmax()]} ({probabilities.max():.0%})"


def _chunk_size(preparation: Preparation) -> int:
    return int(np.clip(CHUNK_PIXELS // np.prod(preparation.size), 1, CHUNK_IMAGES))


def _check_labels(labels: ArrayLike, n_images: int) -> np.ndarray:
    if labels is None:
        raise ValueError("This requires y to be passed, but the target y is None. Give one label for each image.")
    if np.asarray(labels, object).shape not in ((n_images,), (n_images, 1)):
        received = np.asarray(labels, object).shape
        raise ValueError(f"Expected one label for each of {n_images} images; received shape {received}.")
    if missing := np.count_nonzero(pd.isna(np.asarray(labels, object))):  # in a list of text, NaN would become "nan"
        raise ValueError(f"Expected a label for every image; {missing} are missing (None or NaN).")
    if len({isinstance(label, str) for label in np.asarray(labels, object).flat}) > 1:
        raise ValueError("Expected labels that are all text or all whole numbers; received both.")
    flat = column_or_1d(labels, warn=True)
    check_classification_targets(flat)
    return flat
