"""The default classifier's time and memory on photographs. The ResNet needs the `probe` extra."""

import argparse
import copy
import resource
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.timing import race
from pfs_lib import PFSKANClassifier, split_images
from pfs_lib.data.preparation import prepare
from pfs_lib.pixels.controls import AllPixels
from study.rivals import load_resnet18

BATCH = 64
CPU = torch.device("cpu")


def report(task: str, seconds: dict[str, float], n_images: int = 1) -> None:
    """Each time, and its ratio to the first."""
    ours = next(iter(seconds.values()))
    for name, taken in seconds.items():
        print(f"{task}, {name}: {1000 * taken / n_images:.2f} ms an image, {taken / ours:.1f}×")


def write_large_jpeg(paths: list[Path], target: Path) -> None:
    """12 megapixels with as much detail as a camera's: a mosaic of photographs."""
    tiles = prepare(paths[:100], (300, 400), "stretch")[0]
    Image.fromarray(np.vstack([np.hstack(row) for row in np.split(tiles, 10)])).save(target, quality=92)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="tf_flowers", help="a name, a folder or a CSV file")
    train, test = split_images(parser.parse_args().source)
    start = time.perf_counter()
    classifier = PFSKANClassifier(device="cpu", verbose=False).fit(train.path, train.label)
    seconds, gigabytes = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux
    print(f"fit on {len(train):,} files: {seconds:.0f} s on {torch.get_num_threads()} threads, {gigabytes:.2f} GB")

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    every_pixel = copy.deepcopy(classifier)
    every_pixel.features_.selector = AllPixels()  # its answers are then wrong, but take the same time
    images, squares = classifier.prepare(test.path[:BATCH]), prepare(list(test.path[:BATCH]), (224, 224), "crop")[0]
    rivals = {
        "key pixels": lambda: classifier.predict(images),
        "all pixels": lambda: every_pixel.predict(images),
        "ResNet-18": partial(load_resnet18(), squares),
    }
    report("prediction", race(rivals, CPU), len(images))

    with TemporaryDirectory() as folder:
        path = Path(folder, "large.jpg")
        write_large_jpeg(list(train.path), path)
        rivals = {"decoding alone": lambda: Image.open(path).load(), "predict": lambda: classifier.predict(path)}
        report("12 megapixels", race(rivals, CPU))


if __name__ == "__main__":
    main()
