"""The .npz layout, which is both our cache of decoded datasets and MedMNIST's."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from pfs_lib.data.dataset import Dataset, check_bytes, check_classes, check_images

REQUIRED = ("train_images", "train_labels", "test_images", "test_labels")
VALIDATION = ("val_images", "val_labels")


def npz_dataset(path: Path) -> Dataset:
    """Read a dataset without unpickling anything. A `val` split joins the training split."""
    arrays = _read_arrays(path)
    splits = [split for split in ("train", "val", "test") if f"{split}_images" in arrays]
    images, labels = zip(*(_read_split(path, arrays, split) for split in splits), strict=True)
    if len({part.shape[1:] for part in images}) > 1:
        raise ValueError(f"The splits of {path} differ in image shape: {[part.shape for part in images]}.")
    values, n_train = np.concatenate(labels), sum(map(len, labels[:-1]))
    check_classes(path, values[:n_train], values[n_train:])
    if "class_names" in arrays and values.dtype.kind != "U":
        class_names, indices = _as_text(arrays["class_names"]).ravel(), values
    else:
        class_names, indices = np.unique(values, return_inverse=True)
    train_images = np.concatenate(images[:-1]) if "val" in splits else images[0]
    return Dataset(path.stem, train_images, indices[:n_train], images[-1], indices[n_train:], tuple(class_names))


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            found = archive.files
            needed = REQUIRED + (VALIDATION if set(VALIDATION) & set(found) else ())
            keys = [key for key in (*needed, "class_names") if key in found]
            check_bytes(sum(_declared_bytes(archive.zip, f"{key}.npy") for key in keys), "Its arrays")
            arrays = {key: archive[key] for key in keys}
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise ValueError(f"{path} is truncated, damaged or not an .npz file ({error}).") from error
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from error
    if missing := [key for key in needed if key not in arrays]:
        raise ValueError(f"{path} is missing the keys {missing}; it holds {found}.")
    return arrays


def _declared_bytes(archive: Any, name: str) -> int:
    """The size of an array by its header, which NumPy would allocate unseen."""
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(
            "Pickled objects are never loaded: save images as one uint8 array a split, and text with .astype(str)."
        )
    declared, held = math.prod(shape) * dtype.itemsize, archive.getinfo(name).file_size
    if declared > held:
        raise EOFError(f"{name} declares {declared:,} bytes, but holds {held:,}")
    return declared


def _read_split(path: Path, arrays: dict[str, np.ndarray], split: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        images = check_images(arrays[f"{split}_images"])
    except ValueError as error:
        raise ValueError(f"{split}_images in {path}: {error}") from None
    labels = _as_text(arrays[f"{split}_labels"])
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise ValueError(
            f"{split}_labels in {path} has shape {labels.shape}: multi-label data is not supported. "
            "If the rows are one-hot, save labels.argmax(axis=1)."
        )
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise ValueError(f"{path} has {len(images)} {split}_images but {split}_labels of shape {labels.shape}.")
    if labels.dtype.kind != "U":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise ValueError(f"{split}_labels in {path} must be whole numbers or text; some are fractions or NaN.")
        labels = labels.astype(np.int64)
    return images.reshape(images.shape[:3]) if images.shape[3:] == (1,) else images, labels.ravel()


def _as_text(values: np.ndarray) -> np.ndarray:
    """Byte strings as text; any other array as it is."""
    return np.strings.decode(values, "utf-8", "backslashreplace") if values.dtype.kind == "S" else values
