"""What a training step minimises."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.kan.layer import SplineLayer
from pfs_lib.training.recipe import Recipe

LayerInputs = dict[SplineLayer, Tensor]


class Objective:
    """Cross-entropy, and the penalty of PFSKANs Eq. 5. It never waits for the device."""

    def __init__(self, model: nn.Module, recipe: Recipe, targets: Tensor, weights: np.ndarray | None) -> None:
        self.model, self.recipe, self.targets = model, recipe, targets
        self.image_weights = 1 / targets.bincount()[targets] if recipe.balanced else None
        if weights is not None:
            given = torch.tensor(weights / weights.max(), dtype=torch.float32, device=targets.device)
            self.image_weights = given if self.image_weights is None else given * self.image_weights

    def backward(self, seen: LayerInputs, inputs: Tensor, batch: Tensor) -> tuple[Tensor, LayerInputs]:
        """Leaves the gradients on the model. Returns the loss, and what `layer_inputs` has recorded in `seen`."""
        recipe, loss = self.recipe, self._cross_entropy(self.model(inputs), batch)
        if recipe.regularization:
            terms = (layer.regularization_loss(x[: recipe.regularization_rows]) for layer, x in seen.items())
            loss = loss + recipe.regularization * sum(terms)
        loss.backward()
        return loss.detach(), {layer: x.detach() for layer, x in seen.items()}

    def _cross_entropy(self, logits: Tensor, batch: Tensor) -> Tensor:
        targets, smoothing = self.targets.index_select(0, batch), self.recipe.label_smoothing
        if self.image_weights is None:
            return functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        # torch's own class weights would also scale the smoothing, which then favours rare classes in every image.
        weights = self.image_weights.index_select(0, batch)
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        return (losses * weights).sum() / weights.sum()
