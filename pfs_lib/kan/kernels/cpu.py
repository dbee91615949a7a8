"""Hands CPU tensors to the numba kernels. `cuda.py` has the same functions."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from pfs_lib.kan.kernels import bases, edges
from pfs_lib.kan.splines import Polynomials
from pfs_lib.threads import launch


def suits(x: Tensor, coefficients: Tensor) -> bool:
    """Whether `reduce_edges` is the fastest way for these sizes."""
    return True


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    x, grid, scaling, *weights = _arrays(*tensors)
    n_out, (powers, taps) = weights[0].shape[2], _constants(polynomials)
    layer = grid, scaling, powers, *weights
    return torch.from_numpy(launch(edges.forward, _cost_ns(x, n_out), mode, x, layer, taps))


def edge_gradients(
    mode: int, polynomials: Polynomials, upstream: Tensor, needs_grad_x: bool, *tensors: Tensor
) -> list[Tensor]:
    """Of x, which is empty unless needed, and of the three weights."""
    grad, x, grid, scaling, *weights = _arrays(upstream, *tensors)
    n_out, (powers, taps) = grad.shape[1], _constants(polynomials)
    grads = np.empty(x.shape if needs_grad_x else (0, 0), np.float32), *map(np.empty_like, weights)
    layer = grid, scaling, powers, *weights
    launch(edges.backward, 2 * _cost_ns(x, n_out), mode, x, layer, grad, grads, taps)
    return list(map(torch.from_numpy, grads))


def expand(
    x: Tensor, grid: Tensor, scaling: Tensor, polynomials: Polynomials, expanded: Tensor, grad_x: Tensor | None = None
) -> None:
    """Fills `expanded`; or, given `grad_x`, reads `expanded` as the upstream gradient and fills that."""
    channels = np.arange(grid.shape[1] + bases.BLOCK)
    cyclic = np.concatenate([grid.numpy(), scaling.numpy()]).take(channels, axis=1, mode="wrap")
    grad_x = x.new_empty(0) if grad_x is None else grad_x
    values, rows, grads = _arrays(x.flatten(), expanded.flatten(0, -2), grad_x.flatten())
    powers, taps = _constants(polynomials)
    launch(bases.expand, 5 * len(values), values, cyclic, powers, rows, grads, taps)


@cache
def _constants(polynomials: Polynomials) -> tuple[np.ndarray, tuple[int, ...]]:
    return np.array(polynomials, np.float32), (0,) * len(polynomials)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]


def _cost_ns(x: np.ndarray, n_out: int) -> float:
    return (len(x) + 4) * x.shape[1] * (1 + n_out / 16)
