"""The papers' four datasets: fetched from their official sources, verified, and decoded once into the cache."""

import gzip
import hashlib
import os
import tarfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pooch

from pfs_lib.data.npz import REQUIRED
from pfs_lib.data.samples import DIGITS
from pfs_lib.files import replacing

FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR100_10 = ("dolphin", "sunflower", "bottle", "orange", "table", "butterfly", "lion", "crab", "snake", "bicycle")


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    checksums: dict[str, str]  # by file name


@dataclass(frozen=True)
class Source(Download):
    decode: Callable[[list[Path], tuple[str, ...]], list[np.ndarray]]  # files, class names -> the REQUIRED arrays
    class_names: tuple[str, ...]


def _decode_idx(paths: list[Path], _class_names: tuple[str, ...]) -> list[np.ndarray]:
    """IDX: four bytes ending in the number of axes, a big-endian int32 length for each axis, then the values."""
    arrays = []
    for path in paths:
        raw = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(raw, ">i4", count=raw[3], offset=4)
        arrays.append(np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    return arrays


def _decode_cifar(
    paths: list[Path], class_names: tuple[str, ...], *, names_file: str, train: list[str], test: list[str], header: int
) -> list[np.ndarray]:
    """A record is `header` label bytes, of which the last is the fine label, then a 3×32×32 image."""
    with tarfile.open(paths[0]) as archive:
        members = {
            PurePosixPath(entry.name).name: file.read() for entry in archive if (file := archive.extractfile(entry))
        }
    relabel = np.array(
        [class_names.index(name) if name in class_names else -1 for name in members[names_file].decode().split()]
    )
    arrays = []
    for batches in (train, test):
        records = np.frombuffer(b"".join(members.pop(batch) for batch in batches), np.uint8).reshape(-1, header + 3072)
        images, labels = (
            records[:, header:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1),
            relabel[records[:, header - 1]],
        )
        # Sorted by content, so that any lossless copy of CIFAR gives the same arrays, whatever its order.
        order = sorted(
            np.flatnonzero(labels >= 0), key=lambda i: (hashlib.sha256(images[i].tobytes()).digest(), labels[i])
        )
        arrays += [np.ascontiguousarray(images[order]), labels[order].astype(np.uint8)]
    return arrays


SOURCES = {
    "mnist": Source(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
        _decode_idx,
        DIGITS,
    ),
    "fashion_mnist": Source(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
        _decode_idx,
        FASHION,
    ),
    "cifar10": Source(
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        partial(
            _decode_cifar,
            names_file="batches.meta.txt",
            train=[f"data_batch_{number}.bin" for number in range(1, 6)],
            test=["test_batch.bin"],
            header=1,
        ),
        CIFAR10,
    ),
    "cifar100_10": Source(
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-100-binary.tar.gz": "sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
        partial(_decode_cifar, names_file="fine_label_names.txt", train=["train.bin"], test=["test.bin"], header=2),
        CIFAR100_10,
    ),
}


def data_dir() -> Path:
    return Path(os.environ.get("PFS_DATA_DIR") or pooch.os_cache("pfs_lib")).expanduser()


def cached_npz(name: str) -> Path:
    """The decoded dataset's file, made from the official archives if it is not there yet."""
    source, target = SOURCES[name], data_dir() / f"{name}.npz"
    if target.exists():
        return target
    with ExitStack() as stack:
        try:  # before the download, which can take an hour
            target.parent.mkdir(parents=True, exist_ok=True)
            unfinished = stack.enter_context(replacing(target))
        except OSError as error:
            raise OSError(
                f"Cannot write {target} ({error.strerror}). Set PFS_DATA_DIR to a writable folder."
            ) from error
        # MNIST and Fashion-MNIST use the same four file names, so each has a folder of its own.
        folder = target.parent / name if len(source.checksums) > 1 else target.parent
        decoded = source.decode([fetch(source, file, folder) for file in source.checksums], source.class_names)
        arrays: dict[str, Any] = dict(zip(REQUIRED, decoded, strict=True))
        np.savez(unfinished, class_names=source.class_names, **arrays)
    return target


def fetch(source: Download, file: str, folder: Path) -> Path:
    """The verified file, from the data folder, its subfolder or a mirror. pooch discards a download that fails."""
    loose, (algorithm, checksum) = data_dir() / file, source.checksums[file].split(":")
    if loose.is_file() and pooch.file_hash(str(loose), algorithm) == checksum:
        return loose
    failures = []
    for mirror in source.mirrors:
        try:
            return Path(pooch.retrieve(mirror + file, source.checksums[file], file, folder, progressbar=True))
        except (OSError, ValueError) as error:
            failures.append(f"  {mirror}: {error}")
    stale = (
        f" The copy of {file} that is there is incomplete or has the wrong checksum."
        if (folder / file).exists()
        else ""
    )
    wanted = [f"  {source.mirrors[0]}{name} -> {folder / name}" for name in source.checksums]
    raise OSError(
        "\n".join([f"Could not download {file}.{stale} To work offline, save:", *wanted, "Tried:", *failures])
    )
