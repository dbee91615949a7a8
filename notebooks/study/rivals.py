"""What a user might reach for in place of `PFSKANClassifier`, on the same prepared images and mirrors."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.classifier.defaults import PYRAMID, default_pool, default_size, open_pool
from pfs_lib.classifier.mirrors import harmless_mirrors
from pfs_lib.data.dataset import grouped_folds
from pfs_lib.data.own import as_sources
from pfs_lib.data.preparation import prepare
from pfs_lib.models.blocks import channel_count, mlp
from pfs_lib.pixels.augment import mirrored, mirrorings
from pfs_lib.training.devices import seeded
from pfs_lib.training.evaluation import predict_logits
from pfs_lib.training.loop import fit

Predictor = Callable[[np.ndarray], np.ndarray]  # prepared images -> class numbers


class Rival(BaseEstimator):
    """Tries each of its `CANDIDATES` on a held-out fifth, and trains the best on all. Classes weigh the same."""

    CANDIDATES: tuple[float, ...]
    SIZE: Any = staticmethod(partial(default_size, open_pool()))

    def __init__(self, random_state: int = 0, epochs: int | None = None) -> None:
        self.random_state = random_state
        self.epochs = epochs

    def fit(self, X: Any, y: Any, groups: Any) -> Self:
        self.classes_, targets = np.unique(y, return_inverse=True)
        images, self.preparation_ = prepare(as_sources(X), self.SIZE, None)
        self.groups_ = np.asarray(groups)
        train = self._trainer(images, targets)
        start, held = time.process_time(), next(grouped_folds(targets, self.groups_, 1 / 5))
        scores = {
            setting: balanced_accuracy_score(targets[held], train(~held, setting)(images[held]))
            for setting in self.CANDIDATES
        }
        self.search_s_ = time.process_time() - start
        self.predictor_ = train(np.ones(len(targets), bool), max(scores, key=scores.__getitem__))
        return self

    def prepare(self, X: Any) -> np.ndarray:
        return np.concatenate([images for images, _ in self.preparation_.batches(as_sources(X), 64)])

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predictor_(self.prepare(X))]

    def _trainer(self, images: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, float], Predictor]:
        """A function that trains on the images in a mask, with one of the candidates."""
        raise NotImplementedError

    def _train_network(
        self, build: Callable[[], nn.Module], features: Any, images: np.ndarray, targets: np.ndarray, **changes: Any
    ) -> Predictor:
        with seeded(self.random_state):
            network = build()
        recipe = PYRAMID.recipe(len(targets))
        recipe = replace(replace(recipe, epochs=self.epochs or recipe.epochs, balanced=True), **changes)
        fit(network, features, images, targets, recipe, self.random_state, "cpu", progress=False)
        return lambda new: predict_logits(network, features.transform(new)).argmax(1).numpy()

    def _pool_and_mirrors(self, images: np.ndarray, targets: np.ndarray) -> tuple[Any, tuple[int, ...]]:
        pool = default_pool(images.shape[1:]).fit(images)
        return pool, harmless_mirrors(pool, images, targets, np.ones(len(targets)), self.groups_)


class PoolMLP(Rival):
    """An ordinary hidden layer of about the KAN's parameters in its place. The candidates are learning rates."""

    CANDIDATES = (3e-4, 1e-3, 3e-3)

    def _trainer(self, images: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, float], Predictor]:
        pool, mirrors = self._pool_and_mirrors(images, targets)
        build = partial(mlp, [pool.transform(images[:1]).shape[1], 6 * 64, len(self.classes_)])
        return lambda rows, rate: self._train_network(
            build, pool, images[rows], targets[rows], learning_rate=rate, mirrors=mirrors
        )


class PoolSVM(Rival):
    """An RBF support vector machine in place of the KAN. The candidates are its C."""

    CANDIDATES = (1, 3, 10, 30)

    def _trainer(self, images: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, float], Predictor]:
        pool, mirrors = self._pool_and_mirrors(images, targets)
        views = np.concatenate([pool.transform(mirrored(images, axes)) for axes in mirrorings(mirrors)])
        kernel = partial(rbf_kernel, gamma=1 / (2 * views.var(0).sum()))
        similarities = kernel(views)  # by matrix products, where libsvm would take minutes

        def train(rows: np.ndarray, cost: float) -> Predictor:
            used = np.flatnonzero(np.resize(rows, len(views)))
            machine = SVC(C=cost, kernel="precomputed", class_weight="balanced")
            machine.fit(similarities[np.ix_(used, used)], targets[used % len(targets)])
            support = views[used[machine.support_]]

            def predict(new: np.ndarray) -> np.ndarray:
                near = np.zeros((len(new), len(used)))
                near[:, machine.support_] = kernel(pool.transform(new), support)
                return machine.predict(near)

            return predict

        return train


class Bytes:
    """Images as they are: float32 would take four times the memory."""

    def transform(self, images: np.ndarray) -> np.ndarray:
        return images.reshape(*images.shape[:3], -1)


class FromBytes(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(3, 1) / 127.5 - 1


class ScratchCNN(Rival):
    """Four convolutions and a global mean, with epochs to fill the classifier's time. Candidates are learning rates."""

    CANDIDATES = (3e-3, 1e-2)

    def _trainer(self, images: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, float], Predictor]:
        _, mirrors = self._pool_and_mirrors(images, targets)

        def build() -> nn.Module:
            layers: list[nn.Module] = [FromBytes()]
            steps = (channel_count(images.shape[1:]), 16, 4, 4), (16, 32, 3, 2), (32, 64, 3, 2), (64, 128, 3, 2)
            for inputs, outputs, side, stride in steps:
                layers += [nn.Conv2d(inputs, outputs, side, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, len(self.classes_)))

        epochs = self.epochs or 2 * PYRAMID.recipe(len(targets)).epochs
        return lambda rows, rate: self._train_network(
            build, Bytes(), images[rows], targets[rows], learning_rate=rate, mirrors=mirrors, epochs=epochs
        )


class ResNetProbe(Rival):
    """Logistic regression on a ResNet-18 that was trained on ImageNet, with no mirrors. Candidates are penalties."""

    CANDIDATES = (1000, 100, 10, 1)
    SIZE = (224, 224)

    def _trainer(self, images: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray, float], Predictor]:
        resnet18, scaler = load_resnet18(), StandardScaler()
        features = scaler.fit_transform(resnet18(images))

        def train(rows: np.ndarray, penalty: float) -> Predictor:
            model = LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000).fit(
                features[rows], targets[rows]
            )
            return lambda new: model.predict(scaler.transform(resnet18(new)))

        return train


def load_resnet18() -> Callable[[np.ndarray], np.ndarray]:
    """Each batch norm is folded into its convolution, as for fast inference."""
    from huggingface_hub import hf_hub_download  # the optional `probe` extra

    saved, folded = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), {}
    for name in (key.removesuffix(".weight") for key, value in saved.items() if value.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        mean, variance, gain, bias = (
            saved[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = nn.utils.fuse_conv_bn_weights(saved[f"{name}.weight"], None, mean, variance, 1e-5, gain, bias)
        folded[name] = weight.contiguous(memory_format=torch.channels_last), bias
    return partial(_resnet18, folded)


@torch.no_grad()
def _resnet18(convolutions: Mapping[str, tuple[Tensor, Tensor]], images: np.ndarray) -> np.ndarray:
    """(N, 512): the mean of the last feature maps (He et al., 2016)."""
    rows = []

    def convolve(name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = convolutions[name]
        return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # ImageNet's
    for batch in torch.from_numpy(Bytes().transform(images)).split(8):
        x = ((batch / 255 - mean) / spread).movedim(3, 1)
        x = functional.max_pool2d(convolve("conv1", x, 2).relu_(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
            halves = f"{block}.downsample.0" in convolutions
            shortcut = convolve(f"{block}.downsample.0", x, 2) if halves else x
            x = convolve(f"{block}.conv1", x, 2 if halves else 1).relu_()
            x = convolve(f"{block}.conv2", x).add_(shortcut).relu_()
        rows.append(x.mean((2, 3)))
    return torch.cat(rows).numpy()
