"""The image convention, and the dataset that every experiment takes."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

lazy from pfs_lib.data.copies import find_copies  # which itself needs this module

MAX_BYTES = 8 * 2**30  # of images held in memory at once


def check_bytes(n_bytes: int, what: str) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Use a smaller size, or fewer images."
        )


def is_stack(images: object) -> bool:
    """Whether this is one uint8 array of grey or RGB images, which needs no decoding."""
    if not isinstance(images, np.ndarray) or images.dtype != np.uint8:
        return False
    return (images.ndim == 3 or images.shape[3:] == (3,)) and 0 not in images.shape[1:]


def check_images(images: ArrayLike) -> np.ndarray:
    """Return `images` as an array, uncopied where possible, if they are uint8 and (N, H, W) or (N, H, W, 1 or 3)."""
    expected = "Expected uint8 images of shape (N, H, W), or (N, H, W, 3) in RGB"
    try:
        array = np.asarray(images)
    except ValueError as error:
        raise ValueError(f"{expected}; received images of different sizes. Resize them to one size.") from error
    shape = array.shape
    if array.ndim > 4 or (array.ndim == 4 and min(shape[1], shape[3]) > 4):
        advice = "These are volumes, or have more channels than a picture. Pass one slice or projection of each."
    elif array.ndim not in (3, 4):
        advice = "Pass a single image as image[None], and reshape flattened images."
    elif array.dtype != np.uint8:
        advice = "Scale the values to 0–255, then call .astype('uint8')."
    elif array.ndim == 4 and shape[3] not in (1, 3):
        advice = "Move the channels last with .transpose(0, 2, 3, 1)." if shape[1] in (1, 3) else "Convert them to RGB."
    elif 0 in shape[1:3]:
        advice = "The images have no pixels."
    else:
        return array
    raise ValueError(f"{expected}; received {array.dtype} of shape {shape}. {advice}")


def check_classes(source: Path | str, train: np.ndarray, test: ArrayLike = (), advice: str = "") -> None:
    """Require labels that a classifier can learn: two classes or more, and none that only the test split has."""
    classes = np.unique(train).tolist()
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}," if classes else "no images"
        raise ValueError(f"{source} has {found} to train on; at least two classes are needed.{advice}")
    if unseen := sorted(set(np.unique(test).tolist()) - set(classes)):
        raise ValueError(f"{source} has test images but no training images of the classes {unseen}.{advice}")


def stratified_order(labels: np.ndarray) -> np.ndarray:
    """A seeded shuffle that opens with one image of each class, and whose every prefix keeps the class shares."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    _, classes, counts = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    rank_in_class = np.argsort(np.argsort(classes, kind="stable")) - (counts.cumsum() - counts)[classes]
    return shuffled[np.argsort(rank_in_class / counts[classes], kind="stable")]


def stratified_split(labels: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices (kept, held out). Every class is on both sides, except that a class's only image is kept."""
    order, counts = stratified_order(labels), np.bincount(labels)
    n_held = max(round(share * len(labels)), np.count_nonzero(counts > 1))
    held = order[counts[labels[order]] > 1][:n_held]
    return order[~np.isin(order, held)], held


def grouped_folds(labels: np.ndarray, groups: np.ndarray, share: float, seed: int = 0) -> Iterator[np.ndarray]:
    """Bool masks that each hold out about `share` of every class, in whole groups, and never a whole class.

    No image is held out twice. `labels` are indices.
    """
    totals = np.bincount(labels)
    wanted = np.maximum(share * totals, 1)
    members = np.split(np.argsort(groups, kind="stable"), np.unique(groups, return_counts=True)[1].cumsum()[:-1])
    waiting = [members[group] for group in np.random.default_rng(seed).permutation(len(members))]
    while True:
        held, counts, passed_over = np.zeros(len(labels), bool), np.zeros_like(totals), []
        for images in waiting:
            added = np.bincount(labels[images], minlength=len(totals))
            comes_nearer = (added * (2 * (counts - wanted) + added) / wanted).sum() < 0  # the squared misses fall
            is_needed = not counts[labels[images]].all() and (2 * added <= totals).all()
            if (comes_nearer or is_needed) and (counts + added < totals)[labels[images]].all():
                held[images] = True
                counts += added
            else:
                passed_over.append(images)
        if not held.any():
            return
        yield held
        waiting = passed_over


def grouped_split(labels: np.ndarray, groups: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """As `stratified_split`, but every group stays whole."""
    if len(np.unique(groups)) == len(groups):
        return stratified_split(labels, share)
    order = stratified_order(labels)
    held = next(grouped_folds(labels, groups, share), np.zeros(len(labels), bool))[order]
    return order[~held], order[held]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Two splits of uint8 images. Labels are int64 indices into `class_names`."""

    name: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    class_names: tuple[str, ...]
    held_out: str = "test"  # what `test_images` are: "validation" once they were cut from the training split
    train_groups: np.ndarray | None = None  # images that `validation` keeps together; None has it look for copies

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_names", tuple(str(name) for name in self.class_names))
        if len(set(self.class_names)) < self.n_classes:
            raise ValueError(f"{self.name} gives one name to several classes: {self.class_names}.")
        for split in ("train", "test"):
            images, labels = (
                check_images(getattr(self, f"{split}_images")),
                np.asarray(getattr(self, f"{split}_labels")),
            )
            if not len(images):
                raise ValueError(f"{self.name} has no {split} images.")
            if labels.shape != images.shape[:1]:
                raise ValueError(f"{self.name} has {len(images)} {split} images but labels of shape {labels.shape}.")
            if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= self.n_classes:
                raise ValueError(f"The {split} labels of {self.name} must be integers from 0 to {self.n_classes - 1}.")
            object.__setattr__(self, f"{split}_images", np.ascontiguousarray(images))
            object.__setattr__(self, f"{split}_labels", labels.astype(np.int64))
        if self.train_groups is not None and len(self.train_groups) != len(self.train_labels):  # after a `replace`
            object.__setattr__(self, "train_groups", None)
        if self.test_images.shape[1:] != self.image_shape:
            raise ValueError(
                f"{self.name} has train images of shape {self.image_shape} but test images of "
                f"{self.test_images.shape[1:]}."
            )

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}: {len(self.train_labels):,} train and {len(self.test_labels):,} test images of "
            f"{'×'.join(map(str, self.image_shape))}, {self.n_classes} classes)"
        )

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train_images.shape[1:]

    @property
    def n_classes(self) -> int:
        return len(self.class_names)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the images, labels and class names. The keys of the published runs rest on it."""
        layout = [self.train_images.shape, self.test_images.shape, self.class_names]
        digest = hashlib.sha256(json.dumps(layout).encode())
        for array in (self.train_images, self.train_labels, self.test_images, self.test_labels):
            digest.update(array.data)
        return digest.hexdigest()

    def subset(self, n_train: int | None, n_test: int | None = None) -> Dataset:
        """A seeded stratified sample. A split stays whole if its size is None or at least what it holds."""
        changes: dict[str, Any] = {}
        for split, size in (("train", n_train), ("test", n_test)):
            images, labels = getattr(self, f"{split}_images"), getattr(self, f"{split}_labels")
            if size is not None and size < len(labels):
                chosen = stratified_order(labels)[: max(size, 0)]
                changes |= {f"{split}_images": images[chosen], f"{split}_labels": labels[chosen]}
                if split == "train" and self.train_groups is not None:
                    changes["train_groups"] = self.train_groups[chosen]
        return replace(self, **changes) if changes else self

    def validation(self) -> Dataset:
        """The training split alone, with a seeded stratified sixth of it in the place of the test split."""
        groups = find_copies(self.train_images).groups if self.train_groups is None else self.train_groups
        kept, held = grouped_split(self.train_labels, groups, 1 / 6)
        split = split_dataset(self.name, self.train_images, self.train_labels, self.class_names, kept, held, groups)
        return replace(split, held_out="validation")


def split_dataset(
    name: str,
    images: np.ndarray,
    labels: np.ndarray,
    class_names: tuple[str, ...],
    train: np.ndarray,
    test: np.ndarray,
    groups: np.ndarray,
) -> Dataset:
    """`train` and `test` are indices."""
    return Dataset(name, images[train], labels[train], images[test], labels[test], class_names, "test", groups[train])
