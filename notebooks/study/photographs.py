"""Notebook 12's data: photographs as files, split without leaks, and an offline stand-in for them."""

import hashlib
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_sample_images

from pfs_lib.data.dataset import Dataset
from pfs_lib.data.decode import MAX_PIXELS, decode
from pfs_lib.data.load import load_dataset
from pfs_lib.data.official import data_dir
from pfs_lib.data.own import find_images, split_images
from pfs_lib.data.preparation import prepare
from pfs_lib.data.samples import embedded_digits

TILES, STAND_IN = "magnetic_tiles", "marked_sample"
TILES_SOURCE = "https://github.com/abin24/Magnetic-tile-defect-datasets..git"


@dataclass(frozen=True, eq=False)
class Photographs:
    """Each table has the columns image (a path or an array), label and group and, where defects are marked, mask."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    held_out: str = "test"

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for table in (self.train, self.test):
            digest.update(str(table[["label", "group"]].to_numpy().tolist()).encode())
            for image in table.image:
                digest.update(image.read_bytes() if isinstance(image, Path) else image.tobytes())
        return digest.hexdigest()

    def credits(self, images: pd.Series) -> list[str]:
        """The lines that name these files in the collection's LICENSE.txt, as the flowers have one."""
        paths = [image for image in images if isinstance(image, Path)]
        if not paths or not (licence := paths[0].parents[1] / "LICENSE.txt").exists():
            return []
        lines = licence.read_text(errors="replace").splitlines()
        return [line.split(" - http")[0] for path in paths for line in lines if path.name in line]

    def at_size(self, side: int) -> Dataset:
        """Cropped to squares, for the papers' models."""
        table = pd.concat([self.train, self.test])
        images, _ = prepare(table.image.tolist(), (side, side), "crop")
        (names, labels), n = np.unique(table.label, return_inverse=True), len(self.train)
        groups = self.train.group.to_numpy()
        return Dataset(self.name, images[:n], labels[:n], images[n:], labels[n:], tuple(names), train_groups=groups)


def load_photographs(name: str) -> Photographs:
    """One of a profile's names, or the path of a user's folder, CSV or .npz file."""
    if name == STAND_IN:
        return marked_sample()
    if name == TILES:
        return magnetic_tiles()
    if name.lower().endswith(".npz") or name == "mnist_sample":
        data = load_dataset(name)
        names = np.array(data.class_names)
        train = _table(list(data.train_images), names[data.train_labels], data.train_groups)
        return Photographs(data.name, train, _table(list(data.test_images), names[data.test_labels]))
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        parts = split_images(name)
    for note in notes:  # as text, without the path of the library that warned
        print(note.message)
    return Photographs(Path(name).stem, *(part.rename(columns={"path": "image"}) for part in parts))


def true_tiles(files: pd.DataFrame) -> pd.Series:
    """Sorted by the number in exp<n>_num_<number> within a class, a new tile begins where n does not rise."""
    numbers = files.path.astype(str).str.extract(r"exp(?P<exposure>\d)_num_(?P<number>\d+)").astype(int)
    ordered = numbers.assign(label=files.label).sort_values(["label", "number"])
    return (~(ordered.groupby("label").exposure.diff() > 0)).cumsum().sort_index()


def magnetic_tiles() -> Photographs:
    """Split by tile, as each was photographed at up to six exposures."""
    folder = data_dir() / TILES
    if not folder.exists():
        raise FileNotFoundError(f"The magnetic tiles are missing. Run: git clone {TILES_SOURCE} '{folder}'")
    files = find_images(folder, "MT_*/*/*.jpg", copies=False)
    files["label"] = files.label.str.removeprefix("MT_").str.lower()
    with warnings.catch_warnings(action="ignore"):  # that nearly every image is in a group
        parts = split_images(files, groups=true_tiles(files), copies=False)
    tables = (part.assign(image=part.path, mask=[path.with_suffix(".png") for path in part.path]) for part in parts)
    return Photographs(TILES, *tables)


def marked_sample(n_images: int = 160, side: int = 80) -> Photographs:
    """A stand-in: a 0 or a 1, in black or white, anywhere on a crop of one of two photographs."""
    rng, scenes, (digits, labels) = np.random.default_rng(0), load_sample_images().images, embedded_digits()
    chosen, images, masks = rng.choice(np.flatnonzero(labels < 2), n_images, replace=False), [], []
    for digit in digits[chosen]:
        scene = scenes[rng.integers(len(scenes))]
        top, left = rng.integers(np.subtract(scene.shape[:2], side))
        crop = scene[top : top + side, left : left + side]
        margins = [(before, side - len(digit) - before) for before in rng.integers(side - len(digit), size=2)]
        masks.append(np.pad(digit, margins))
        opacity, ink = masks[-1][..., None] / 255, 255 * (crop.mean() < 127)
        images.append((opacity * ink + (1 - opacity) * crop).astype(np.uint8))
    table = _table(images, labels[chosen].astype(str)).assign(mask=pd.Series(masks))
    return Photographs(STAND_IN, table[: 3 * n_images // 4], table[3 * n_images // 4 :].reset_index(drop=True))


def read_image(image: Path | np.ndarray) -> np.ndarray:
    """At its full size."""
    return decode(image, MAX_PIXELS).values


def read_mask(mask: Path | np.ndarray) -> np.ndarray:
    return np.atleast_3d(read_image(mask))[..., 0] > 127


def _table(images: list[np.ndarray], labels: np.ndarray, groups: Any = None) -> pd.DataFrame:
    groups = np.arange(len(labels)) if groups is None else groups
    return pd.DataFrame({"image": pd.Series(images), "label": labels, "group": groups})
