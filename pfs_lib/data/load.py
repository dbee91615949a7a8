"""Datasets as arrays: one entry point for every dataset, and one for a folder that is not to be split."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pfs_lib.data.copies import find_copies
from pfs_lib.data.dataset import Dataset, split_dataset
from pfs_lib.data.npz import npz_dataset
from pfs_lib.data.official import SOURCES, cached_npz
from pfs_lib.data.own import Groups, Place, check_labelled, group_images, list_images, split_rows
from pfs_lib.data.photographs import PHOTOGRAPHS, locate
from pfs_lib.data.preparation import Size, check_size, prepare
from pfs_lib.data.samples import colour_sample, mnist_sample
from pfs_lib.data.tables import TABLE_SUFFIXES

SAMPLES = {"mnist_sample": mnist_sample, "colour_sample": colour_sample}
FOLDER_SIZE = (32, 32)  # what the papers' models take


def load_dataset(
    name_or_path: Place,
    size: Size | None = None,
    *,
    pattern: str | None = None,
    groups: Groups = None,
    copies: bool = True,
) -> Dataset:
    """Load an image folder, a CSV of files, an .npz file, or a dataset by name.

    The names are mnist, fashion_mnist, cifar10, cifar100_10 and the folders tf_flowers and elpv, downloaded on first
    use, and the embedded mnist_sample and colour_sample. Images are stretched to `size`, (height, width); by default
    files become 32×32 and all others keep their size. Files are chosen and split as by `split_images`.
    """
    if size is not None:
        check_size(size)
    path = locate(name_or_path)
    is_named = name_or_path in SAMPLES or name_or_path in SOURCES
    if not is_named and not (name_or_path and path.exists()):
        names = ", ".join([*SOURCES, *PHOTOGRAPHS, *SAMPLES])
        raise FileNotFoundError(f"'{name_or_path}' is not a folder, a file or a dataset's name ({names}).")
    if not is_named and (path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES):
        return _from_files(path, FOLDER_SIZE if size is None else size, pattern, groups, copies)
    if pattern is not None or groups is not None:
        raise ValueError(f"pattern and groups apply to a folder or a CSV file, and '{name_or_path}' is neither.")
    if name_or_path in SAMPLES:
        data = SAMPLES[str(name_or_path)]()
    else:
        data = npz_dataset(cached_npz(str(name_or_path)) if is_named else path)
        if is_named or not copies:  # a benchmark's splits stay as everyone else has them
            data = replace(data, train_groups=np.arange(len(data.train_labels)))
        else:
            data = _without_leaks(data)
    if size is None:
        return data
    check_size(size, len(data.train_labels) + len(data.test_labels))
    colour = len(data.image_shape) == 3
    train, test = (prepare(images, size, "stretch", colour)[0] for images in (data.train_images, data.test_images))
    return replace(data, train_images=train, test_images=test)


def load_image_folder(
    path: Place, size: Size = FOLDER_SIZE, *, pattern: str | None = None
) -> tuple[np.ndarray, np.ndarray, list[Path]]:
    """Read `path/<class>/**` or `path/<split>/<class>/**` as (images, each image's class name, each image's file).

    The images are stretched to `size`, (height, width). They are uint8: (N, H, W) if all are grey, else (N, H, W, 3).
    """
    table = list_images(path, pattern)
    check_labelled(str(path), table)
    paths = table.path.tolist()
    return prepare(paths, size, "stretch")[0], np.array(table.label.tolist()), paths


def _from_files(path: Path, size: Size, pattern: str | None, groups: Groups, copies: bool) -> Dataset:
    table = list_images(path, pattern)
    check_labelled(str(path), table)
    images, _ = prepare(table.path.tolist(), size, "stretch")
    found = group_images(table, groups, copies)
    train, test = split_rows(str(path), table.label.to_numpy(), table.split.to_numpy(), found)
    class_names, labels = np.unique(table.label, return_inverse=True)
    name = path.resolve().name if path.is_dir() else path.stem
    return split_dataset(name, images, labels, tuple(class_names), train, test, found.groups)


def _without_leaks(data: Dataset) -> Dataset:
    """The same split in the same order, less the training images that the test split has too."""
    images = np.concatenate([data.train_images, data.test_images])
    labels = np.concatenate([data.train_labels, data.test_labels])
    splits = np.repeat(["train", "test"], [len(data.train_labels), len(data.test_labels)])
    found = find_copies(images)
    train, test = split_rows(data.name, np.array(data.class_names)[labels], splits, found)
    return split_dataset(data.name, images, labels, data.class_names, np.sort(train), np.sort(test), found.groups)
