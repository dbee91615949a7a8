"""Public collections of photographs: fetched by name, verified, and unpacked once as a folder of classes."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from pfs_lib.data.official import Download, data_dir, fetch

Files = Iterator[tuple[str, bytes]]  # each one's place in the folder, and its content


@dataclass(frozen=True)
class Collection(Download):
    unpack: Callable[[Path], Files]
    credit: str


def _flowers(path: Path) -> Files:
    with tarfile.open(path) as archive:
        for entry in archive:
            if file := archive.extractfile(entry):
                yield entry.name.removeprefix("flower_photos/"), file.read()


def _solar_cells(path: Path) -> Files:
    """A cell is defective if its makers rate the chance of that above a half."""
    with zipfile.ZipFile(path) as archive:
        for line in archive.read("elpv_dataset/data/labels.csv").decode().splitlines():
            image, chance, _ = line.split()
            label = "defective" if float(chance) > 0.5 else "working"
            yield f"{label}/{PurePosixPath(image).name}", archive.read(f"elpv_dataset/data/{image}")


PHOTOGRAPHS = {
    "tf_flowers": Collection(
        ("https://storage.googleapis.com/download.tensorflow.org/example_images/",),
        {"flower_photos.tgz": "sha256:4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c"},
        _flowers,
        "TensorFlow's flower photographs, CC BY 2.0. LICENSE.txt names each photographer.",
    ),
    "elpv": Collection(
        (
            "https://files.pythonhosted.org/packages/f3/3f/22e4483e0aa5bcc4295751e1d55112481991ca64cf97e82e88bdcb1f0afe/",
        ),
        {
            "elpv_dataset-1.0.0.post1-py3-none-any.whl": (
                "sha256:85e31c1126ee9b48e62d3a0232c58f58b2d189b0814a45c13642fa0415af4a4c"
            )
        },
        _solar_cells,
        "The ELPV solar cells of Buerhop-Lutz, Deitsch and others, CC BY-NC-SA 4.0: not for commercial use.",
    ),
}


def locate(source: str | os.PathLike[str]) -> Path:
    """`source` as a path or, if there is no such path and it names a collection, that collection's folder."""
    path = Path(source).expanduser()
    if path.exists() or not isinstance(source, str) or source not in PHOTOGRAPHS:
        return path
    collection, folder = PHOTOGRAPHS[source], data_dir() / source
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".unfinished-") as scratch:
            (archive,) = (fetch(collection, file, folder.parent) for file in collection.checksums)
            for name, content in [("CREDIT.txt", collection.credit.encode()), *collection.unpack(archive)]:
                target = Path(scratch, source, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
            Path(scratch, source).rename(folder)
        print(f"Unpacked {folder}: {collection.credit}")
    return folder
