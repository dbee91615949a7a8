"""Leaks and calibration of the defaults on real photographs, which you download yourself: see docs/data.md."""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from pfs_lib import PFSKANClassifier, find_images, load_dataset, split_images
from pfs_lib.data.dataset import grouped_folds
from study.photographs import true_tiles


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected calibration error of the top class, over 10 bins of equal width."""
    bins = np.minimum((10 * confidence).astype(int), 9)
    return np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct)


def report_calibration(name: str, train: tuple, test: tuple, seed: int) -> None:
    classifier = PFSKANClassifier(random_state=seed, device="cpu").fit(*train)
    temperature, errors = classifier.temperature_, []
    for classifier.temperature_ in (1.0, temperature):
        probabilities = classifier.predict_proba(test[0])
        correct = classifier.classes_[probabilities.argmax(1)] == np.asarray(test[1])
        errors.append(calibration_error(probabilities.max(1), correct))
    print(f"{name}, seed {seed}: accuracy {correct.mean():.1%}, calibration error {errors[0]:.3f} -> {errors[1]:.3f}")


def report_leaks(folder: Path, seed: int) -> None:
    def predicted(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
        classifier = PFSKANClassifier(random_state=seed, calibrate=False, device="cpu")
        return classifier.fit(train.path, train.label).predict(test.path)

    files = find_images(folder, "MT_*/*/*.jpg")
    for name, groups in {"found": files.group, "true": true_tiles(files), "no": files.index}.items():
        train, test = split_images(files, groups=groups, copies=False)
        scores = f"one split {balanced_accuracy_score(test.label, predicted(train, test)):.1%}"
        if name != "no":  # a fifth of the tiles has only one or two of a rare class
            folds = list(islice(grouped_folds(files.label.factorize()[0], groups.to_numpy(), 1 / 5), 5))
            truth = np.concatenate([files.label[held] for held in folds])
            guesses = np.concatenate([predicted(files[~held], files[held]) for held in folds])
            scores += f", five folds {balanced_accuracy_score(truth, guesses):.1%}"
        print(f"tiles in {name} groups, seed {seed}: balanced accuracy on {scores}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, help="the folder flower_photos")
    parser.add_argument("--tiles", type=Path, help="the folder that holds MT_Blowhole and the other classes")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    digits = load_dataset("mnist_sample").subset(200)
    for seed in options.seeds:
        train, test = (digits.train_images, digits.train_labels), (digits.test_images, digits.test_labels)
        report_calibration("200 digits", train, test, seed)
        if options.flowers:
            train, test = ((part.path, part.label) for part in split_images(options.flowers))
            report_calibration("flowers", train, test, seed)
        if options.tiles:
            report_leaks(options.tiles, seed)


if __name__ == "__main__":
    main()
