"""The loss on one batch, and its gradients."""

from torch import Tensor, nn
from torch.nn import functional

from pfs_lib.kan.layer import SplineLayer
from pfs_lib.training.recipe import Recipe

LayerInputs = dict[SplineLayer, Tensor]


class Objective:
    """PFSKANs Eq. 5. `seen` comes from `layer_inputs(model)`, and may stay empty with no penalty or grid updates."""

    def __init__(self, model: nn.Module, recipe: Recipe, targets: Tensor, seen: LayerInputs) -> None:
        self.model, self.recipe, self.targets, self.seen = model, recipe, targets, seen
        self.image_weights = 1 / targets.bincount()[targets] if recipe.balanced else None
        self.following = [
            layer
            for name in recipe.grid_updates
            for layer in model.get_submodule(name).modules()
            if isinstance(layer, SplineLayer)
        ]

    def backward(self, inputs: Tensor, batch: Tensor) -> tuple[Tensor, LayerInputs]:
        """For the images numbered `batch`. Returns the loss, and the inputs of the layers whose grids follow them."""
        recipe = self.recipe
        loss = self._cross_entropy(self.model(inputs), batch)
        if recipe.regularization:
            terms = (layer.regularization_loss(x[: recipe.regularization_rows]) for layer, x in self.seen.items())
            loss = loss + recipe.regularization * sum(terms)
        loss.backward()
        followed = {layer: self.seen[layer].detach() for layer in self.following}
        self.seen.clear()
        return loss.detach(), followed

    def _cross_entropy(self, logits: Tensor, batch: Tensor) -> Tensor:
        targets, smoothing = self.targets.index_select(0, batch), self.recipe.label_smoothing
        if self.image_weights is None:
            return functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        # torch's own class weights would also scale the smoothing, which then favours rare classes in every image.
        weights = self.image_weights.index_select(0, batch)
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        return (losses * weights).sum() / weights.sum()
