"""Sends float32 CPU work to the kernels, and everything else to the plain formulas that they are tested against."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pfs_lib.kan import splines
from pfs_lib.kan.kernels import bases as basis_kernels
from pfs_lib.kan.kernels import edges as edge_kernels
from pfs_lib.kan.kernels.edges import NORMS, OUTPUTS, STRONGEST
from pfs_lib.kan.splines import Polynomials
from pfs_lib.threads import launch

__all__ = ["NORMS", "OUTPUTS", "STRONGEST", "expand", "reduce_edges"]

PLAIN_CHUNK = 2**25  # values of the largest temporary that a plain formula makes at once


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    """Evaluate every edge and reduce by `mode`.

    `tensors` are x (rows, inputs), the grid, the scaling, and the three weights as `splines.fold` takes them.
    """
    if not kernels_apply(*tensors):
        return plain_reduce_edges(mode, polynomials, *tensors)
    if torch.is_grad_enabled():
        return _ReduceEdges.apply(mode, polynomials, *tensors)
    return _kernel_reduce_edges(mode, polynomials, *tensors)


def expand(x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """`splines.expand`."""
    function = _Expand.apply if kernels_apply(x, grid, scaling) else splines.expand
    return function(x, grid, scaling, grid_size, polynomials)


def plain_reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    x, grid, scaling, *weights = tensors
    table = splines.fold(*weights)
    n_in, height, n_out = table.shape

    def reduce(rows: Tensor) -> Tensor:
        expanded = expand(rows, grid, scaling, height - len(polynomials), polynomials)
        if mode == OUTPUTS:
            return expanded.flatten(1) @ table.flatten(0, 1)
        sizes = (expanded.transpose(0, 1) @ table).abs()  # (inputs, rows, outputs)
        return sizes.sum(1, dtype=torch.promote_types(sizes.dtype, torch.float32)) if mode == NORMS else sizes.amax(2).T

    join = sum if mode == NORMS else torch.cat
    return in_chunks(reduce, x, n_in * (height if mode == OUTPUTS else height + n_out), join)


def in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, row_size: int, join: Any = torch.cat) -> Tensor:
    """`function(x)` in bounded memory. Its largest temporary has `row_size` values for each row of x."""
    if splines.transformed() or len(x) == 1 or len(x) * row_size <= PLAIN_CHUNK:  # a split would pin traced sizes
        return function(x)
    # Recomputed in the backward pass, or autograd would hold every chunk's temporaries at once.
    chunks = x.split(max(1, PLAIN_CHUNK // row_size))
    return join([checkpoint(function, rows, use_reentrant=False, preserve_rng_state=False) for rows in chunks])


def kernels_apply(*tensors: Tensor) -> bool:
    for tensor in tensors:
        if tensor.dtype is not torch.float32 or not tensor.is_cpu:
            return False
    # A dispatch mode, such as a FLOP counter, must see each operation. torch has no public test for one.
    return not (splines.transformed() or torch._C._len_torch_dispatch_stack())


def _needs_plain_backward(upstream: Tensor) -> bool:
    """Under `create_graph=True`, or with a batch of gradients at once."""
    batched = torch._C._functorch.is_legacy_batchedtensor(upstream)  # torch has no public test for this
    return batched or torch.is_grad_enabled() or not kernels_apply(upstream)


@cache
def _constants(polynomials: Polynomials) -> tuple[np.ndarray, tuple[int, ...]]:
    return np.array(polynomials, np.float32), (0,) * len(polynomials)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]


def _cost_ns(x: np.ndarray, n_out: int) -> float:
    return (len(x) + 4) * x.shape[1] * (1 + n_out / 16)


def _kernel_reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    x, grid, scaling, coefficients, spline_weight, base_weight = arrays = _arrays(*tensors)
    (n_in, _, n_out), (powers, taps) = coefficients.shape, _constants(polynomials)
    # The kernels check no bounds, and anyone can assign to a layer's parameters.
    inputs_fit = grid.shape == scaling.shape == (2, x.shape[1]) == (2, n_in)
    if not (inputs_fit and spline_weight.shape == base_weight.shape == (n_in, n_out)):
        raise ValueError(f"the shapes of input, grid and weights do not fit together: {[a.shape for a in arrays]}")
    layer = grid, scaling, powers, coefficients, spline_weight, base_weight
    return torch.from_numpy(launch(edge_kernels.forward, _cost_ns(x, n_out), mode, x, layer, taps))


def _plain_gradients(formula: Callable[..., Tensor], inputs: tuple[Tensor, ...], upstream: Tensor) -> Any:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep autograd from following one input back to another, as when a layer is applied twice.
        inputs = tuple(tensor.view_as(tensor) for tensor in inputs)
        output = formula(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    gradients = iter(torch.autograd.grad(output, wanted, upstream, create_graph=create_graph))
    return [next(gradients) if tensor.requires_grad else None for tensor in inputs]


class _ReduceEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
        ctx.mode, ctx.polynomials = mode, polynomials
        ctx.save_for_backward(*tensors)
        return _kernel_reduce_edges(mode, polynomials, *tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if _needs_plain_backward(upstream):
            formula = partial(plain_reduce_edges, ctx.mode, ctx.polynomials)
            return None, None, *_plain_gradients(formula, ctx.saved_tensors, upstream)
        grad, x, grid, scaling, *weights = _arrays(upstream, *ctx.saved_tensors)
        n_out, (powers, taps) = grad.shape[1], _constants(ctx.polynomials)
        _, _, needs_grad_x, *_ = ctx.needs_input_grad
        grads = np.empty(x.shape if needs_grad_x else (0, 0), np.float32), *map(np.empty_like, weights)
        layer = grid, scaling, powers, *weights
        launch(edge_kernels.backward, 2 * _cost_ns(x, n_out), ctx.mode, x, layer, grad, grads, taps)
        grad_x, *grad_weights = map(torch.from_numpy, grads)
        return None, None, grad_x if needs_grad_x else None, None, None, *grad_weights


def _launch_expand(
    x: Tensor, grid: Tensor, scaling: Tensor, polynomials: Polynomials, expanded: Tensor, grad_x: Tensor
) -> None:
    channels = np.arange(grid.shape[1] + basis_kernels.BLOCK)
    cyclic = np.concatenate([grid.numpy(), scaling.numpy()]).take(channels, axis=1, mode="wrap")
    values, rows, grads = _arrays(x.flatten(), expanded.flatten(0, -2), grad_x.flatten())
    coefficients, taps = _constants(polynomials)
    launch(basis_kernels.expand, 5 * len(values), values, cyclic, coefficients, rows, grads, taps)


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
        ctx.grid_size, ctx.polynomials = grid_size, polynomials
        ctx.save_for_backward(x, grid, scaling)
        expanded = x.new_empty(*x.shape, grid_size + len(polynomials))
        _launch_expand(x, grid, scaling, polynomials, expanded, x.new_empty(0))
        return expanded

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, grid, scaling = ctx.saved_tensors
        if _needs_plain_backward(upstream):
            # The bases' slopes are polynomials too, so `expand` gives derivatives of every order.
            (low, high), (centre, radius) = grid, scaling
            slopes = expand(x, grid, scaling, ctx.grid_size, splines.derivatives(ctx.polynomials))
            through_bases = (upstream * slopes)[..., :-1].sum(-1) * (ctx.grid_size / (high - low))
            scaled = (x - centre) / radius
            gate = scaled.sigmoid()
            through_silu = upstream[..., -1] * gate * (1 + scaled * (1 - gate)) / radius
            return through_bases + through_silu, None, None, None, None
        grad_x = x.new_empty(x.shape)
        _launch_expand(x, grid, scaling, ctx.polynomials, upstream, grad_x)
        return grad_x, None, None, None, None
