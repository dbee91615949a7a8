"""One entry point for every dataset."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from pfs_lib.data.dataset import Dataset
from pfs_lib.data.decode import check_size, resize
from pfs_lib.data.folders import DEFAULT_SIZE, folder_dataset
from pfs_lib.data.npz import npz_dataset
from pfs_lib.data.official import SOURCES, cached_npz
from pfs_lib.data.samples import colour_sample, mnist_sample

SAMPLES = {"mnist_sample": mnist_sample, "colour_sample": colour_sample}


def load_dataset(name_or_path: str | os.PathLike[str], size: tuple[int, int] | None = None) -> Dataset:
    """Load an image folder, an .npz file, or a dataset by name.

    The names are mnist, fashion_mnist, cifar10 and cifar100_10, downloaded on first use, and the embedded
    mnist_sample and colour_sample. `size` is (height, width); by default a folder's images become 32×32 and all
    others keep their size.
    """
    if size is not None:
        check_size(size)
    path = Path(name_or_path).expanduser()
    if name_or_path in SAMPLES:
        data = SAMPLES[str(name_or_path)]()
    elif name_or_path in SOURCES:
        data = npz_dataset(cached_npz(str(name_or_path)))
    elif name_or_path and path.is_dir():
        return folder_dataset(path, DEFAULT_SIZE if size is None else size)
    elif path.is_file():
        data = npz_dataset(path)
    else:
        names = ", ".join([*SOURCES, *SAMPLES])
        raise FileNotFoundError(f"'{name_or_path}' is not a folder, an .npz file or a dataset's name ({names}).")
    if size is None:
        return data
    return replace(data, train_images=_resized(data.train_images, size), test_images=_resized(data.test_images, size))


def _resized(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.stack([resize(Image.fromarray(image), size) for image in images])
