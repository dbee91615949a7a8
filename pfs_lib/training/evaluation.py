"""Predictions and metrics of a trained model."""

from typing import Protocol

import numpy as np
import torch
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from torch import Tensor, nn


class Features(Protocol):
    def transform(self, images: np.ndarray, /) -> np.ndarray: ...


def flat_features(features: Features, images: np.ndarray) -> np.ndarray:
    """Flat float32, whatever the transformer gives."""
    return torch.as_tensor(features.transform(images), dtype=torch.float32).flatten(1).numpy()


@torch.no_grad()
def predict_logits(model: nn.Module, inputs: np.ndarray | Tensor) -> Tensor:
    """On the CPU, whatever the model's device. Leaves the model in evaluation mode."""
    device, inputs = next(model.eval().parameters()).device, torch.as_tensor(inputs)
    rows = 1024 if inputs.ndim == 2 else 128  # feature maps are far larger than their images
    return torch.cat([model(batch.to(device)) for batch in inputs.split(rows)]).cpu()


def metrics(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """In percent; precision, recall and F1 are macro averages."""
    precision, recall, f1, _ = precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)
    shares = {"accuracy": accuracy_score(labels, predicted), "precision": precision, "recall": recall, "f1": f1}
    return {name: round(100 * float(share), 4) for name, share in shares.items()}
