"""A user's own images: listing them, and splitting them so that no test image is also a training image."""

import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from PIL import Image

from pfs_lib.data.copies import Copies, find_copies
from pfs_lib.data.dataset import check_classes, check_images, grouped_split, stratified_order
from pfs_lib.data.decode import Sources
from pfs_lib.data.folders import list_folder
from pfs_lib.data.photographs import locate
from pfs_lib.data.tables import TABLE_SUFFIXES, list_table, split_kinds

TEST_SHARE = 1 / 5

Place = str | os.PathLike[str]
Groups = ArrayLike | Callable[[Path], Any] | None
Images = Place | Image.Image | ArrayLike | Iterable[Any]


def find_images(
    source: Place,
    pattern: str | None = None,
    *,
    label: str | int | None = None,
    groups: Groups = None,
    copies: bool = True,
) -> pd.DataFrame:
    """List a folder of class folders, a flat folder or a CSV file, as the columns path, label and group.

    pattern: a glob such as "*.jpg" that chooses the files; "!*_mask.png" chooses all the others.
    label: a CSV's column of labels, by heading or position, where that is not plain.
    groups: which images belong together, such as those of one patient: a value for each, or a function of the path.
    copies: also put copies and near copies in one group, which means reading every image.
    """
    table = list_images(source, pattern, label)
    return table[["path", "label"]].assign(group=group_images(table, groups, copies).groups)


def split_images(
    source: Place | pd.DataFrame,
    pattern: str | None = None,
    *,
    label: str | int | None = None,
    groups: Groups = None,
    copies: bool = True,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(train, test), as `find_images` lists them: the source's own split, or a seeded fifth in whole groups.

    `source` may also be a table with the columns path and label, and perhaps group and split. Any prefix of either
    part has its class shares.
    """
    if isinstance(source, pd.DataFrame):
        splits = split_kinds(source.get("split", pd.Series("train", source.index)))
        if splits.isna().any():
            raise ValueError(
                f"The table's column split must say train, val or test; {splits.isna().sum()} rows do not."
            )
        name, table = "The table", source.assign(split=splits, path=source.path.map(Path))
    else:
        name, table = str(source), list_images(source, pattern, label)
    check_labelled(name, table)
    found = group_images(table, groups, copies)
    train, test = split_rows(name, table.label.to_numpy(), table.split.to_numpy(), found)
    table = table[["path", "label"]].assign(group=found.groups)
    return table.iloc[train].reset_index(drop=True), table.iloc[test].reset_index(drop=True)


def list_images(
    source: Place, pattern: str | None = None, label: str | int | None = None, every_image: bool = False
) -> pd.DataFrame:
    """The columns path, label, split and perhaps group. No image is opened."""
    path = locate(source)
    if not source or not path.exists():
        raise FileNotFoundError(f"There is no folder or file '{source}'.")
    return list_folder(path, pattern, every_image) if path.is_dir() else list_table(path, pattern, label)


def check_labelled(name: str, table: pd.DataFrame) -> None:
    if len(unlabelled := table.path[table.label.isna()]):
        raise ValueError(
            f"{name} has no label for {len(unlabelled):,} images, such as {unlabelled.iloc[0]}. "
            "Put the images in class folders, as in cat/1.png, or list them with their labels in a CSV file."
        )
    check_classes(name, table.label.to_numpy(), advice=" Pass the folder that directly holds the class folders.")


def group_images(table: pd.DataFrame, groups: Groups, copies: bool) -> Copies:
    known = table.get("group") if groups is None else table.path.map(groups) if callable(groups) else groups
    return find_copies(table.path.tolist(), check_groups(known, len(table)), copies)


def check_groups(groups: Any, n_images: int) -> np.ndarray | None:
    if groups is None:
        return None
    if isinstance(groups, str) or len(groups) != n_images or pd.Series(list(groups)).isna().any():
        raise ValueError(f"Expected groups to hold one value for each of {n_images} images, with none missing.")
    return pd.Series(list(groups)).factorize()[0]


def split_rows(name: str, labels: np.ndarray, splits: np.ndarray, copies: Copies) -> tuple[np.ndarray, np.ndarray]:
    """Indices (train, test). One warning says what was done about the groups, and what may remain."""
    classes, targets = np.unique(labels, return_inverse=True)
    groups, notes = copies.groups, []
    sizes = np.bincount(groups)
    if n_grouped := sizes[sizes > 1].sum():
        notes.append(
            f"{n_grouped:,} of {len(groups):,} images are copies, near copies or in a group that you gave; "
            f"each of their {np.sum(sizes > 1):,} groups stays on one side of the split"
        )
    is_test = splits == ("test" if "test" in splits else "val")
    if is_test.any():
        is_leaked = ~is_test & np.isin(groups, groups[is_test])
        if is_leaked.any():
            notes.append(f"{is_leaked.sum():,} are left out of training, as the test split has them too")
        train, test = (np.flatnonzero(side) for side in (~is_test & ~is_leaked, is_test))
        check_classes(name, labels[train], labels[test], " Copies of test images do not count." * bool(is_leaked.any()))
        train, test = (side[stratified_order(targets[side])] for side in (train, test))
    else:
        train, test = grouped_split(targets, groups, TEST_SHARE)
        if not len(test):
            raise ValueError(
                f"{name} is too small to split: no class has two images that are not copies or in one group. "
                "If they only look alike, pass copies=False."
            )
        if untested := np.delete(classes, targets[test]).tolist():
            notes.append(f"the classes {untested} have too few distinct images to test on")
    pairs = copies.lookalikes
    across = pairs[np.isin(pairs, train).any(axis=1) & np.isin(pairs, test).any(axis=1)]
    if n_doubtful := np.isin(test, across).sum():
        notes.append(f"{n_doubtful:,} test images still resemble a training image (if they are related, pass groups=)")
    if notes:
        warnings.warn(f"{name}: {'; '.join(notes)}.", stacklevel=3)
    return train, test


def as_sources(images: Any, is_batch: bool = False) -> Sources:
    """Whatever a user passes as images, as a uint8 stack or else a sequence of paths, PIL images and arrays.

    is_batch: an array's first axis is known to count images, even if the array could be one image.
    """
    if isinstance(images, str | os.PathLike):
        path = Path(images).expanduser()
        if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
            return [path]
        try:
            return list_images(images, every_image=True).path.tolist()
        except ValueError as error:
            error.add_note("To give pattern= or label=, call find_images first, and pass its table here.")
            raise
    if isinstance(images, Image.Image):
        return [images]
    if isinstance(images, pd.DataFrame) and "path" in images:
        images = images.path
    if hasattr(images, "__array__") and (array := np.asarray(images)).dtype.kind in "biuf":
        is_one_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4 and min(array.shape[:2]) > 4)
        array = array[None] if is_one_image and not is_batch else array
        if array.ndim < 3 or array.ndim > 4 or (array.ndim == 4 and array.shape[3] > 4):
            check_images(array)  # which explains what is wrong
        return array[..., 0] if array.shape[3:] == (1,) else array
    if not isinstance(images, Iterable):
        raise ValueError(f"Expected paths, a folder, PIL images or arrays; received {type(images).__name__}.")
    return [Path(image).expanduser() if isinstance(image, str | os.PathLike) else image for image in images]
