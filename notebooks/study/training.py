"""Carries out one run, wherever it is called: a pure function from the spec to scores, times and weights."""

import copy
import time
import timeit
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import Tensor

from pfs_lib.classifier.estimator import PFSKANClassifier
from pfs_lib.models.blocks import count_parameters
from pfs_lib.training.devices import choose_device, clock, seeded
from pfs_lib.training.evaluation import flat_features, metrics, predict_logits
from pfs_lib.training.loop import fit
from study.provenance import machine
from study.runs import ClassifierRun, Run, SolvedRun

TIMED_IMAGES = 64
SCORED_ON_TRAINING_IMAGES = "KAN", "PFSKAN"  # the families whose miss needs explaining


class Outcome(NamedTuple):
    results: dict[str, float]
    curve: list[dict[str, float]]
    timing: dict[str, Any]
    weights: dict[str, Tensor]


def train(run: Run, device: str, threads: int, progress: bool = False) -> Outcome:
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        if isinstance(run, ClassifierRun):
            return _with_a_classifier(run)
        if isinstance(run, SolvedRun):
            return _with_a_solver(run)
        return _with_pykan(run) if run.library == "pykan" else _with_our_loop(run, choose_device(device), progress)
    finally:
        torch.set_num_threads(previous)


def _with_our_loop(run: Run, device: torch.device, progress: bool) -> Outcome:
    split = run.data.validation() if run.recipe.patience else run.data  # stopping early is a choice: not on test data
    images, labels = split.train_images, split.train_labels
    monitor = (split.test_images, split.test_labels) if run.monitor or run.recipe.patience else None

    # A few untimed steps on a copy, so that loading libraries and kernels is not charged to a process's first run.
    warm = clone(run.features).fit(images[:8], labels[:8])
    n_features = warm.transform(images[:1])[0].size
    model = run.build(n_features)
    brief = replace(run.recipe, epochs=1, batch_size=4, patience=None, balanced=False)
    fit(copy.deepcopy(model), warm, images[:8], labels[:8], brief, device=device, progress=False)

    start, cpu_start = clock(device), time.process_time()
    features = clone(run.features).fit(images, labels)
    fit_s = clock(device) - start
    history = fit(model, features, images, labels, run.recipe, run.seed, device, monitor, progress)
    start, cpu_s = clock(device), time.process_time() - cpu_start
    predicted = predict_logits(model, features.transform(run.data.test_images)).argmax(1).numpy()
    timing = _timing(
        device,
        extract_s=fit_s + history.extract_s,
        train_s=fit_s + history.train_s,
        eval_s=clock(device) - start,
        cpu_s=cpu_s,
    )
    results = _results(run, count_parameters(model), predicted, len(history.curve), (len(images), n_features))
    if run.family in SCORED_ON_TRAINING_IMAGES:
        fitted = [
            predict_logits(model, features.transform(some)) for some in np.array_split(images, 1 + len(images) // 5000)
        ]
        results["train_accuracy"] = metrics(labels, torch.cat(fitted).argmax(1).numpy())["accuracy"]
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    return Outcome(results, history.curve, timing, weights)


def _with_a_solver(run: SolvedRun) -> Outcome:
    features, labels = clone(run.features).fit(run.data.train_images), run.data.train_labels
    x, x_test = (flat_features(features, images) for images in (run.data.train_images, run.data.test_images))
    model: Any = run.build(x.shape[1])
    (layer,) = getattr(model, "head", model).layers
    start = time.process_time()
    with seeded(run.seed):
        solved = run.recipe.solve(layer, torch.from_numpy(x), torch.tensor(labels, dtype=torch.long))
    timing = _timing(torch.device("cpu"), cpu_s=time.process_time() - start)
    fitted, predicted = (predict_logits(layer, rows).argmax(1).numpy() for rows in (x, x_test))
    results = _results(run, count_parameters(model), predicted, solved.pop("iterations"), x.shape) | solved
    return Outcome(results | {"train_accuracy": metrics(labels, fitted)["accuracy"]}, [], timing, model.state_dict())


def _with_pykan(run: Run) -> Outcome:
    """A KAN of the same widths from pykan's layers, with pykan's initial weights, in a plain loop on the CPU.

    Of the recipe it follows the epochs, the batch size and AdamW's settings. Its weights are not kept.
    """
    import kan  # takes seconds

    features, recipe, curve = clone(run.features).fit(run.data.train_images), run.recipe, []
    x = torch.tensor(features.transform(run.data.train_images)).flatten(1)
    x_test = torch.tensor(features.transform(run.data.test_images)).flatten(1)
    y = torch.tensor(run.data.train_labels)
    ours: Any = run.build(x.shape[1])
    widths = getattr(ours, "head", ours).widths
    with seeded(run.seed):
        net = kan.KAN(widths, grid=5, k=3, seed=run.seed, auto_save=False, symbolic_enabled=False).speed()
        optimizer = torch.optim.AdamW(net.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay)
        for epoch in range(1, recipe.epochs + 1):
            losses = []
            for batch in torch.randperm(len(x)).split(recipe.batch_size):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(net(x[batch]), y[batch])
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            optimizer.param_groups[0]["lr"] *= recipe.gamma
            curve.append({"epoch": epoch, "train_loss": float(np.mean(losses))})
    with torch.no_grad():
        predicted = torch.cat([net(rows).argmax(1) for rows in x_test.split(256)]).numpy()
    trained = sum(parameter.numel() for parameter in net.parameters() if parameter.grad is not None)
    return Outcome(_results(run, trained, predicted, recipe.epochs, x.shape), curve, _timing(torch.device("cpu")), {})


def _with_a_classifier(run: ClassifierRun) -> Outcome:
    """From the files, on the CPU. `cpu_s` leaves out a rival's search for its settings."""
    classifier, train, test = clone(run.features), run.data.train, run.data.test
    classifier.set_params(random_state=run.seed)
    if isinstance(classifier, PFSKANClassifier):
        classifier.set_params(device="cpu", verbose=False)
    start = time.process_time()
    classifier.fit(train.image.tolist(), train.label, groups=train.group)
    cpu_s = time.process_time() - start - getattr(classifier, "search_s_", 0)
    images = classifier.prepare(test.image.tolist())
    results = scores_with_intervals(test.assign(right=classifier.predict(images) == test.label))
    if isinstance(classifier, PFSKANClassifier):
        key_pixels = sum(level.masks.sum() for level in classifier.features_.pyramid(images[:16]))
        results["pixel_share"] = round(100 * key_pixels / np.prod(images[:16].shape[:3]), 4)
    few = images[:TIMED_IMAGES]
    seconds = min(timeit.repeat(lambda: classifier.predict(few), timer=time.process_time, number=1, repeat=3))
    timing = _timing(torch.device("cpu"), cpu_s=cpu_s, predict_ms=1000 * seconds / len(few))
    return Outcome(results | {"train_images": len(train)}, [], timing, {})


def scores_with_intervals(test: pd.DataFrame) -> dict[str, float]:
    """Plain and balanced accuracy from the columns right, label and group, with 95% bootstrap intervals over groups."""
    right, images = (
        test.pivot_table("right", "group", "label", how, fill_value=0).to_numpy() for how in ("sum", "count")
    )
    n_groups = len(images)
    draws = np.random.default_rng(0).multinomial(n_groups, np.full(n_groups, 1 / n_groups), 2000)
    weights = np.vstack([np.ones(n_groups), draws])  # the test split itself, then each resampling of it
    right, images = weights @ right, weights @ images  # (draws, classes)
    recalls = right / np.where(images > 0, images, np.nan)
    scores: dict[str, float] = {}
    for name, values in {"accuracy": right.sum(1) / images.sum(1), "balanced": np.nanmean(recalls, 1)}.items():
        low, high = np.quantile(values[1:], [0.025, 0.975])
        scores |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    return {name: round(100 * float(share), 4) for name, share in scores.items()}


def _results(
    run: Run, parameters: int, predicted: np.ndarray, epochs: int, inputs: tuple[int, ...]
) -> dict[str, float]:
    train_images, n_features = inputs
    sizes = {"epochs": epochs, "train_images": train_images, "n_features": n_features}
    return {"parameters": parameters} | metrics(run.data.test_labels, predicted) | sizes


def _timing(device: torch.device, **seconds: float) -> dict[str, Any]:
    conditions = {"machine": machine(device), "device": device.type, "threads": torch.get_num_threads()}
    return conditions | {name: round(value, 4) for name, value in seconds.items()}
