"""Sends float32 CPU work to the kernels, and everything else to the plain formulas that they are tested against."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pfs_lib.kan import splines
from pfs_lib.kan.kernels import calls, convolution
from pfs_lib.kan.kernels.edges import NORMS, OUTPUTS, STRONGEST
from pfs_lib.kan.splines import Polynomials

__all__ = ["NORMS", "OUTPUTS", "STRONGEST", "Convolve", "expand", "in_chunks", "kernels_apply", "reduce_edges"]

PLAIN_CHUNK = 2**25  # values of the largest temporary that a plain formula makes at once


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    """Evaluate every edge and reduce by `mode`.

    `tensors` are x (rows, inputs), the grid, the scaling, and the three weights as `splines.fold` takes them.
    """
    if not kernels_apply(*tensors):
        return plain_reduce_edges(mode, polynomials, *tensors)
    if torch.is_grad_enabled():
        return _ReduceEdges.apply(mode, polynomials, *tensors)
    return calls.reduce_edges(mode, polynomials, *tensors)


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


def kernels_apply(x: Tensor, *others: Tensor) -> bool:
    """They read a tensor's memory directly. torch has no public tests for some of what rules that out."""
    if splines.transformed() or torch._C._len_torch_dispatch_stack():  # a FLOP counter, say, must see each operation
        return False
    tensor: Any
    for tensor in (x, *others):
        if tensor.dtype is not torch.float32 or not tensor.is_cpu or tensor._python_dispatch:  # as a DTensor has
            return False
    # The gradient of `sgn` has no memory at all, and a view can stand for its memory's negative.
    return not (x._is_zerotensor() or x.is_neg())


def _needs_plain_backward(upstream: Tensor) -> bool:
    """Under `create_graph=True`, or with a batch of gradients at once."""
    batched = torch._C._functorch.is_legacy_batchedtensor(upstream)  # torch has no public test for this
    return batched or torch.is_grad_enabled() or not kernels_apply(upstream)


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
        return calls.reduce_edges(mode, polynomials, *tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if _needs_plain_backward(upstream):
            formula = partial(plain_reduce_edges, ctx.mode, ctx.polynomials)
            return None, None, *_plain_gradients(formula, ctx.saved_tensors, upstream)
        _, _, needs_grad_x, *_ = ctx.needs_input_grad
        grad_x, *grad_weights = calls.edge_gradients(
            ctx.mode, ctx.polynomials, upstream, needs_grad_x, *ctx.saved_tensors
        )
        return None, None, grad_x, None, None, *grad_weights


class Convolve(torch.autograd.Function):
    """`convolution.convolve`. `formula` gives the same from the same tensors, for the gradients that it cannot."""

    @staticmethod
    def forward(ctx: Any, formula: Any, polynomials: Polynomials, form: Any, *tensors: Tensor) -> Tensor:
        ctx.formula, ctx.polynomials, ctx.form = formula, polynomials, form
        ctx.save_for_backward(*tensors)
        return convolution.convolve(polynomials, form, None, False, *tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if _needs_plain_backward(upstream):
            return None, None, None, *_plain_gradients(ctx.formula, ctx.saved_tensors, upstream)
        _, _, _, needs_grad_x, *_ = ctx.needs_input_grad
        grad_x, grad_table = convolution.convolve(ctx.polynomials, ctx.form, upstream, needs_grad_x, *ctx.saved_tensors)
        return None, None, None, grad_x, None, None, grad_table


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
        ctx.grid_size, ctx.polynomials = grid_size, polynomials
        ctx.save_for_backward(x, grid, scaling)
        expanded = x.new_empty(*x.shape, grid_size + len(polynomials))
        calls.expand(polynomials, expanded, None, x, grid, scaling)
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
        calls.expand(ctx.polynomials, upstream, grad_x, x, grid, scaling)
        return grad_x, None, None, None, None
