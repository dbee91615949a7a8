"""Accuracy, time and faithfulness of the classifier, uncalibrated; writes build/benchmarks/classifier.csv."""

import argparse
import copy
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import balanced_accuracy_score

from pfs_lib import Dataset, PFSKANClassifier, load_dataset
from study.places import build_folder


def faint(data: Dataset) -> Dataset:
    """Sixteen grey levels of contrast on mid-grey, with noise: no gradient comes near the paper's threshold."""
    rng = np.random.default_rng(0)
    train, test = (
        (images / 16 + rng.normal(110, 1, images.shape)).astype(np.uint8)
        for images in (data.train_images, data.test_images)
    )
    return replace(data, train_images=train, test_images=test)


def unbalanced(data: Dataset) -> Dataset:
    """The odd classes keep a twentieth of their training images."""
    kept = data.train_labels % 2 == 0
    for label in range(1, data.n_classes, 2):
        kept[np.flatnonzero(data.train_labels == label)[::20]] = True
    return replace(data, train_images=data.train_images[kept], train_labels=data.train_labels[kept])


def stretched(data: Dataset) -> Dataset:
    """Twice as wide."""
    return replace(data, train_images=data.train_images.repeat(2, 2), test_images=data.test_images.repeat(2, 2))


CASES = {
    "sample": ("mnist_sample", None),
    "sample-200": ("mnist_sample", lambda data: data.subset(200)),
    "sample-faint": ("mnist_sample", faint),
    "sample-unbalanced": ("mnist_sample", unbalanced),
    "sample-wide": ("mnist_sample", stretched),
    "mnist": ("mnist", None),
    "fashion_mnist": ("fashion_mnist", None),
    "cifar10": ("cifar10", None),
}


def probability_lost(classifier: PFSKANClassifier, images: np.ndarray, ratings: np.ndarray) -> dict[str, float]:
    """The mean fall of the predicted class's probability when the best-rated fifth of the key pixels is removed."""
    before, masks = classifier.predict_proba(images), classifier.features_.masks(images)
    ranks = np.where(masks, -ratings, np.inf).reshape(len(images), -1).argsort().argsort().reshape(masks.shape)
    removed = ranks < masks.sum((1, 2), keepdims=True) / 5
    pixels, changed, unselected = images.reshape(*masks.shape, -1), copy.deepcopy(classifier), []
    for image, mask in zip(images[:, None], (masks & ~removed)[:, None], strict=True):
        changed.features_.selector = lambda _, mask=mask: mask
        unselected.append(changed.predict_proba(image)[0])
    rim = np.concatenate([pixels[:, 0], pixels[:, -1], pixels[:, :, 0], pixels[:, :, -1]], axis=1)
    paints = {"background": np.median(rim, axis=1).astype(np.uint8)[:, None, None], "black": 0}
    after = {
        name: classifier.predict_proba(np.where(removed[..., None], paint, pixels)) for name, paint in paints.items()
    }
    chosen = np.arange(len(images)), before.argmax(1)
    return {name: (before - p)[chosen].mean() for name, p in ({"unselected": unselected} | after).items()}


def measure(data: Dataset, seed: int) -> dict[str, float]:
    # Untimed: the first use on a machine compiles the kernels, and the first in a process loads them.
    PFSKANClassifier(epochs=1, device="cpu").fit(data.train_images[:8], np.arange(8) % 2).explain(data.test_images[:8])
    start, cpu_start = time.perf_counter(), time.process_time()
    classifier = PFSKANClassifier(random_state=seed, calibrate=False, device="cpu")
    classifier.fit(data.train_images, data.train_labels)
    fitted, cpu_s = time.perf_counter(), time.process_time() - cpu_start
    predicted = classifier.predict(data.test_images)
    scored, few = time.perf_counter(), data.test_images[:500]
    maps = classifier.explain(few)
    explained = time.perf_counter()
    return {
        "train_images": len(data.train_labels),
        "accuracy": 100 * np.mean(predicted == data.test_labels),
        "balanced_accuracy": 100 * balanced_accuracy_score(data.test_labels, predicted),
        "fit_s": fitted - start,
        "fit_cpu_s": cpu_s,
        "predictions_per_s": len(predicted) / (scored - fitted),
        "explanations_per_s": len(few) / (explained - scored),
        **{
            f"lost_{how}_{name}": lost
            for name, ratings in (("top", maps), ("random", np.random.default_rng(seed).random(maps.shape)))
            for how, lost in probability_lost(classifier, few, ratings).items()
        },
        "threads": torch.get_num_threads(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--validation", action="store_true", help="score a sixth of the training split instead")
    options, rows = parser.parse_args(), []
    for case in options.cases:
        name, change = CASES[case]
        data = load_dataset(name).validation() if options.validation else load_dataset(name)
        split = "validation" if options.validation else "test"
        for seed in options.seeds:
            rows.append({"case": case, "split": split, "seed": seed} | measure(change(data) if change else data, seed))
    table, path = pd.DataFrame(rows).round(2), build_folder() / "benchmarks" / "classifier.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)
    print(table.to_string(index=False), f"Saved {path}", sep="\n")


if __name__ == "__main__":
    main()
