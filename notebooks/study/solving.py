"""A one-layer KAN is logistic regression on its bases. That is convex, so it can be solved rather than trained."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor
from torch.nn import functional

from pfs_lib.kan import dispatch
from pfs_lib.kan.linear import KANLinear

SAMPLED_ROWS, DIRECTIONS = 3000, 400  # for the preconditioner
CURVATURE = 0.05  # of the cross-entropy in a logit, roughly


@dataclass(frozen=True)
class Solver:
    """Minimises the mean cross-entropy plus `penalty` / 2 times the sum of the squared weights."""

    penalty: float
    tolerance: float = 1e-3  # how far above its minimum the loss may end
    iterations: int = 2000  # at most

    def solve(self, layer: KANLinear, x: Tensor, labels: Tensor) -> dict[str, float]:
        """Leaves the solution in `layer`. The `gap` that it returns is a proven bound on the loss less its minimum."""
        (n_in, n_bases, n_out), stretch = layer.coefficients.shape, self._preconditioner(layer, x)
        layer.spline_weight.data.fill_(1)
        latest = {}

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            table = stretch(torch.from_numpy(flat).float().view(-1, n_out)).view(n_in, n_bases + 1, n_out)
            layer.coefficients.data[:], layer.base_weight.data[:] = table[:, :-1], table[:, -1]
            entropy = functional.cross_entropy(layer(x).double(), labels)
            by_coefficients, by_base = torch.autograd.grad(entropy, (layer.coefficients, layer.base_weight))
            gradient = torch.cat([by_coefficients, by_base.unsqueeze(1)], 1) + self.penalty * table
            latest["gap"] = float(gradient.square().sum()) / (2 * self.penalty)  # by strong convexity
            latest["loss"] = entropy.item() + self.penalty / 2 * float(table.double().square().sum())
            return latest["loss"], stretch(gradient.flatten(0, 1)).double().numpy().ravel()

        def stop_when_solved(intermediate_result: OptimizeResult) -> None:
            if latest["gap"] < self.tolerance:
                raise StopIteration

        start, options = np.zeros(n_in * (n_bases + 1) * n_out), {"maxiter": self.iterations, "ftol": 0, "gtol": 0}
        end = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", callback=stop_when_solved, options=options
        )
        return {name: float(f"{value:.4g}") for name, value in latest.items()} | {"iterations": end.nit}

    @torch.no_grad()
    def _preconditioner(self, layer: KANLinear, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Neighbouring pixels vary together, which makes a few directions very steep. This flattens those."""
        rows = x[torch.randperm(len(x))[:SAMPLED_ROWS]]
        bases = dispatch.expand(rows, layer.grid, layer.scaling, layer.grid_size, layer.polynomials).flatten(1)
        _, spreads, directions = torch.svd_lowrank(bases, min(DIRECTIONS, *bases.shape))
        steepness = CURVATURE * spreads**2 / len(rows) + self.penalty
        shrink = ((steepness[-1] / steepness).sqrt() - 1).unsqueeze(1)
        return lambda weights: weights + directions @ (shrink * (directions.T @ weights))
