"""Tiny runs of every family, whose stored numbers show when an edit changes results.

`python tests/golden.py` stores the numbers of runs with new keys, and drops those of keys that are gone. It never
changes a stored number: that takes a new results version, and so a new key.
"""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.base import clone

from pfs_lib.classifier.estimator import PFSKANClassifier
from pfs_lib.data.dataset import Dataset
from pfs_lib.data.samples import embedded_digits
from pfs_lib.pixels.augment import Augment
from pfs_lib.pixels.blocks import Lattice, StrongestEdges
from pfs_lib.pixels.controls import AllPixels, FixedPixels, RandomPixels
from pfs_lib.pixels.edges import CannyEdges, EdgeFuseTrim, LogEdges, SobelEdges
from pfs_lib.pixels.encoding import Downsample, EncodedPixels, RawPixels
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.pixels.scores import ScoreThreshold, TopScores
from pfs_lib.pixels.spline_pool import SplinePool
from pfs_lib.serialise import describe
from pfs_lib.training.evaluation import predict_logits
from pfs_lib.training.recipe import Recipe
from study.photographs import marked_sample
from study.presets import CIFAR10
from study.readings import EdgeMapList, KeyPixelsInPlace
from study.rivals import PoolMLP, PoolSVM, Rival, ScratchCNN
from study.runner import Runner
from study.runs import KINDS, ClassifierRun, Run, SolvedRun
from study.solving import Solver
from study.workers import Workers

STORED = Path(__file__).with_name("fixtures") / "golden_runs.json"


def datasets():
    """Real digits, and colour images that have three of them as their channels."""
    images, labels = embedded_digits()
    chosen = np.arange(106) * 1237 % len(images)
    grey, labels = images[chosen], labels[chosen].astype(np.int64)
    colour = np.stack([grey, np.roll(grey, 1, 0) // 2, 255 - np.roll(grey, 2, 0)], -1)
    names = tuple("0123456789")
    return [Dataset("golden", each[:96], labels[:96], each[96:], labels[96:], names) for each in (grey, colour)]


def golden_runs(runner):
    grey, colour = datasets()
    plain = Recipe(2)
    penalised = Recipe(3, regularization=1e-3, decay_every=2)
    augment = Augment(shift=0.06, rotation=10, shear=8, scale=0.1, flip=True, chance=0.8)
    modern = Recipe(3, 32, 3e-3, weight_decay=0.1, schedule="one_cycle", label_smoothing=0.1, augment=augment)
    widening = Recipe(2, grid_updates=("conv2",), grid_update_every=2)
    pool, head = CIFAR10.features, {"body": (("conv", 6, 1), ("conv", 6, 3), ("max", 2, 2)), "hidden": (8,)}

    selector_kan = Run(grey, "KAN", EncodedPixels(), replace(penalised, patience=1), options={"hidden": (8,)})
    trained = runner.trained(selector_kan)
    masks = ScoreThreshold(trained, 0.01), TopScores(trained, 0.15), RandomPixels(like=EdgeFuseTrim()), FixedPixels(0.2)
    lists = [
        PixelList(),
        *(PixelList(method=method) for method in ("random", "peripheral")),
        *(PixelList(order=order) for order in ("column", "angular", "contour")),
        *(PixelList(selector=each) for each in (SobelEdges(), CannyEdges(), LogEdges(), EdgeFuseTrim(printed=True))),
        PixelList(selector=TopScores(trained, 0.15)),
        PixelList(scaling="global"),
        Downsample(122),
        EdgeMapList(),
        KeyPixelsInPlace(122),
    ]
    photographs, quick = marked_sample(n_images=24), PFSKANClassifier(epochs=2, calibrate=False, hidden=(8,))
    sparse = Lattice(36), RandomPixels(like=StrongestEdges()), AllPixels()
    classifiers = [
        PFSKANClassifier(epochs=2),
        *(clone(quick).set_params(features__selector=selector) for selector in sparse),
        clone(quick).set_params(size=(32, 32), framing="stretch"),
        PoolMLP(epochs=1),
        PoolSVM(),
        ScratchCNN(epochs=1),
    ]
    return [
        selector_kan,
        *(Run(grey, "KAN", EncodedPixels(selector), plain) for selector in masks),
        Run(grey, "1-Layer KAN", RawPixels(), penalised),
        Run(colour, "KAN", SplinePool(EdgeFuseTrim(share=0.3)), modern),
        Run(colour, "KAN", pool, modern),
        Run(colour, "KAN", PixelList(142), modern),
        Run(grey, "1-Layer MLP", RawPixels(), plain),
        *(Run(grey, "PFSKAN (S)", features, plain) for features in lists),
        Run(colour, "PFSKAN (M)", PixelList(142), penalised),
        Run(grey, "PFSKAN (M)", PixelList(), replace(modern, augment=None), options={"grid_size": 8}),
        Run(colour, "PFSMLP (M)", PixelList(142), plain),
        Run(colour, "ConvKAN (S)", RawPixels(), penalised),
        Run(grey, "Conv & KAN", RawPixels(), plain),
        Run(grey, "ConvMLP (S)", RawPixels(), plain, options={"hidden": (16,)}),
        Run(colour, "CNN (equal size)", RawPixels(), modern, options={"parameters": 5000}),
        Run(grey, "KKAN (Small)", RawPixels(), replace(widening, regularization=1e-3)),
        Run(grey, "KAN Conv BN & 2 Layer MLP", RawPixels(), widening),
        *(
            Run(colour, "PFSKAN-Pool (half)", clone(pool).set_params(selector=selector), modern, options=head)
            for selector in (pool.selector, AllPixels(), RandomPixels(like=pool.selector))
        ),
        Run(grey, "PFSKAN-Pool (full)", SplinePool(), modern, options=head),
        Run(colour, "Pool + ordinary layers", pool, modern, options=head | {"parameters": 3000}),
        Run(grey, "PFSKAN (M)", PixelList(), plain, library="pykan"),
        Run(grey, "1-Layer KAN", RawPixels(), plain, library="pykan"),
        SolvedRun(grey, "1-Layer KAN", RawPixels(), Solver(1.0, tolerance=1e-9)),
        SolvedRun(grey, "PFSKAN (S)", PixelList(), Solver(1.0, tolerance=1e-9)),
        *(ClassifierRun(photographs, "golden", classifier) for classifier in classifiers),
    ]


def new_runner(folder):
    return Runner(folder, folder / "attempt", Workers("cpu"))


def numbers(runner, run):
    """The loss of each epoch, and the outputs for one test image. For a whole classifier, its outputs on a few."""
    if isinstance(run, ClassifierRun):
        train, test = run.data.train, run.data.test.image
        fitted = clone(run.features).fit(train.image, train.label, groups=train.group)
        outputs = fitted.predict(test) if isinstance(fitted, Rival) else fitted.predict_proba(test)[:, 0]
        return outputs.astype(float).tolist()
    losses = [epoch["train_loss"] for epoch in runner.run([run]).curve[0]]
    if run.library == "pykan":  # whose weights are not kept
        return losses
    split = run.data.validation() if getattr(run.recipe, "patience", None) else run.data
    features = clone(runner.resolve(run.features)).fit(split.train_images)
    return losses + predict_logits(runner.model(run), features.transform(run.data.test_images[:1]))[0].tolist()


def settings(run):
    """Every setting by its path, with the defaults that a key leaves out."""
    parts = [part for part in run.parts.values() if part is not None]
    return dict(setting for part in parts for setting in flattened(describe(part, KINDS)))


def flattened(description, path=""):
    if isinstance(description, dict):
        for name, setting in description["settings"].items():
            yield from flattened(setting, f"{path}{description['kind']}.{name} ")
    else:
        yield path.strip(), description


def stored():
    return json.loads(STORED.read_bytes())


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        runner, old = new_runner(Path(folder)), stored()
        new = {
            run.name: old.get(run.name)
            or {"numbers": np.round(numbers(runner, run), 6).tolist(), "settings": settings(run)}
            for run in golden_runs(runner)
        }
    lines = (f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in new.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Stored {len(new.keys() - old.keys())} runs, and dropped {len(old.keys() - new.keys())}.")
