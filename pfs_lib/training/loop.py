"""The training loop of every model."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import lr_scheduler
from tqdm.auto import trange

from pfs_lib.kan.layer import Device, SplineLayer
from pfs_lib.kan.recording import layer_inputs
from pfs_lib.models.pooled import layout
from pfs_lib.pixels.augment import mirrored, mirrorings
from pfs_lib.training.devices import choose_device, clock, seeded
from pfs_lib.training.evaluation import Features, predict_logits
from pfs_lib.training.optimizer import LeanAdamW
from pfs_lib.training.recipe import Recipe

CHUNK_BYTES = 160_000_000  # of images copied at once. CIFAR-10 is one chunk, and its runs' random draws rest on that
PROGRESS_DELAY_S = 5


@dataclass
class History:
    """`train_s` includes `extract_s`, and leaves out the time spent on the monitored images."""

    curve: list[dict[str, float]] = field(default_factory=list)  # epoch, train_loss and, if monitored, loss, accuracy
    extract_s: float = 0.0
    train_s: float = 0.0


def fit(
    model: nn.Module,
    features: Features,
    images: np.ndarray,
    labels: np.ndarray,
    recipe: Recipe,
    seed: int = 0,
    device: Device = None,
    monitor: tuple[np.ndarray, np.ndarray] | None = None,
    progress: bool | None = True,
    weights: np.ndarray | None = None,
) -> History:
    """Train `model` in place on `features.transform(images)`. `monitor` (images, labels) is scored after each epoch.

    `progress=None` shows a bar only once training has taken a while. `weights` scale each image's part in the loss;
    an image of weight zero is left out.
    """
    if len(images) != len(labels) or not len(labels):
        raise ValueError(f"expected as many labels as images, and some; got {len(labels)} and {len(images)}")
    if recipe.patience and monitor is None:
        raise ValueError("a recipe with patience needs validation images to monitor")
    device, history = choose_device(device), History()
    model.to(device, memory_format=layout(device))  # type: ignore[call-overload]
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    targets = torch.tensor(np.asarray(labels)[rows], dtype=torch.long, device=device)
    steps = math.ceil(len(targets) / recipe.batch_size)
    trainer = _Trainer(model, recipe, targets, steps, None if weights is None else weights[rows])
    views = _views(features, images, rows, recipe, seed, device)
    watched = None if monitor is None else torch.as_tensor(features.transform(monitor[0]), device=device)

    delay = PROGRESS_DELAY_S if progress is None else 0
    epochs = trange(1, recipe.epochs + 1, unit="epoch", leave=False, disable=progress is False, delay=delay)
    with seeded(seed, device), epochs:
        for epoch in epochs:
            start = clock(device)
            inputs = next(views)
            history.extract_s += clock(device) - start
            # Batches of nearly equal size: a last batch of one image would break batch norm.
            row = {
                "epoch": epoch,
                "train_loss": trainer.epoch(inputs, torch.randperm(len(targets)).to(device).tensor_split(steps)),
            }
            history.train_s += clock(device) - start
            if not math.isfinite(row["train_loss"]):
                raise FloatingPointError(
                    f"the loss stopped being finite in epoch {epoch}: lower the learning rate "
                    f"({recipe.learning_rate}), or check the features for NaN and infinity"
                )
            if monitor is not None and watched is not None:
                logits, truth = predict_logits(model, watched), torch.tensor(monitor[1], dtype=torch.long)
                row["loss"] = functional.cross_entropy(logits, truth).item()
                row["accuracy"] = 100 * int((logits.argmax(1) == truth).sum()) / len(truth)
            history.curve.append(row)
            epochs.set_postfix(loss=row["train_loss"], refresh=False)
            if recipe.patience and epoch - max(history.curve, key=lambda r: r["accuracy"])["epoch"] >= recipe.patience:
                break
    model.eval()
    return history


def _views(
    features: Features, images: np.ndarray, rows: np.ndarray, recipe: Recipe, seed: int, device: torch.device
) -> Iterator[Tensor]:
    """Each epoch's inputs for `images[rows]`, whole and on the device."""
    rng = np.random.default_rng(seed)

    def extract(chosen: np.ndarray, axes: tuple[int, ...]) -> Tensor:
        chunk = mirrored(images if len(chosen) == len(images) else images[chosen], axes)
        return torch.as_tensor(features.transform(recipe.augment(chunk, rng) if recipe.augment else chunk))

    chunks = np.array_split(rows, min(math.ceil(len(rows) * images[0].nbytes / CHUNK_BYTES), len(rows)))
    stored: list[Tensor] = []
    ways = mirrorings(recipe.mirrors)
    n_stored, turns = recipe.views if recipe.augment else len(ways), cycle(ways)
    while n_stored is None or len(stored) < n_stored:
        axes = next(turns)
        view = torch.cat([extract(chunk, axes) for chunk in chunks]) if len(chunks) > 1 else extract(rows, axes)
        view = view.to(device)
        if n_stored:
            stored.append(view)
        yield view
    while True:
        yield from stored


class _Trainer:
    """The optimiser's state between epochs. A step never waits for the device; only grid updates do, between steps."""

    def __init__(
        self, model: nn.Module, recipe: Recipe, targets: Tensor, steps: int, weights: np.ndarray | None
    ) -> None:
        self.model, self.recipe, self.targets, self.steps_done = model, recipe, targets, 0
        self.optimizer = LeanAdamW(model.parameters(), recipe.learning_rate, recipe.weight_decay)
        self.optimizer.zero_grad()
        self.schedule = (
            lr_scheduler.OneCycleLR(self.optimizer, recipe.learning_rate, total_steps=recipe.epochs * steps)
            if recipe.schedule == "one_cycle"
            else lr_scheduler.StepLR(self.optimizer, recipe.decay_every, recipe.gamma)
        )
        self.image_weights = 1 / targets.bincount()[targets] if recipe.balanced else None
        if weights is not None:
            given = torch.tensor(weights / weights.max(), dtype=torch.float32, device=targets.device)
            self.image_weights = given if self.image_weights is None else given * self.image_weights
        self.following = [
            layer
            for name in recipe.grid_updates
            for layer in model.get_submodule(name).modules()
            if isinstance(layer, SplineLayer)
        ]

    def epoch(self, inputs: Tensor, batches: tuple[Tensor, ...]) -> float:
        """Returns the mean loss."""
        recipe, losses = self.recipe, []
        self.model.train()
        with ExitStack() as hooks:
            seen = hooks.enter_context(layer_inputs(self.model)) if recipe.regularization or self.following else {}
            for batch in batches:
                loss = self._cross_entropy(self.model(inputs.index_select(0, batch)), batch)
                if recipe.regularization:
                    terms = (layer.regularization_loss(x[: recipe.regularization_rows]) for layer, x in seen.items())
                    loss = loss + recipe.regularization * sum(terms)
                loss.backward()
                self.optimizer.step_and_clear()
                losses.append(loss.detach())
                if recipe.schedule == "one_cycle":
                    self.schedule.step()
                if self.following and self.steps_done % recipe.grid_update_every == 0:
                    if not loss.isfinite():
                        return math.nan
                    for layer in self.following:
                        layer.update_grid(seen[layer], self.optimizer, keep_shape=1)
                self.steps_done += 1
        if recipe.schedule == "exponential":
            self.schedule.step()
        return torch.stack(losses).mean().item()

    def _cross_entropy(self, logits: Tensor, batch: Tensor) -> Tensor:
        targets, smoothing = self.targets.index_select(0, batch), self.recipe.label_smoothing
        if self.image_weights is None:
            return functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        # torch's own class weights would also scale the smoothing, which then favours rare classes in every image.
        weights = self.image_weights.index_select(0, batch)
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        return (losses * weights).sum() / weights.sum()
