"""Sends float32 work to a device's kernels, and everything else to the plain formulas that they are tested against."""

import shutil
import sysconfig
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pfs_lib.kan import splines
from pfs_lib.kan.kernels import cpu
from pfs_lib.kan.kernels.edges import NORMS, OUTPUTS, STRONGEST
from pfs_lib.kan.splines import Polynomials

__all__ = ["NORMS", "OUTPUTS", "STRONGEST", "expand", "penalty", "reduce_edges"]

PLAIN_CHUNK = 2**25  # values of the largest temporary that a plain formula makes at once; four times as many on CUDA


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    """Evaluate every edge and reduce by `mode`.

    `tensors` are x (rows, inputs), the grid, the scaling, and the three weights as `splines.fold` takes them.
    """
    x, grid, scaling, coefficients, spline_weight, base_weight = tensors
    if not (kernels := kernels_for(*tensors)):
        return plain_reduce_edges(mode, polynomials, *tensors)
    # The kernels check no bounds, and anyone can assign to a layer's parameters.
    n_in, _, n_out = coefficients.shape
    inputs_fit = grid.shape == scaling.shape == (2, x.shape[1]) == (2, n_in)
    if not (inputs_fit and spline_weight.shape == base_weight.shape == (n_in, n_out)):
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise ValueError(f"the shapes of input, grid and weights do not fit together: {shapes}")
    if not kernels.suits(x, coefficients):
        return plain_reduce_edges(mode, polynomials, *tensors)
    if torch.is_grad_enabled():
        return _ReduceEdges.apply(kernels, mode, polynomials, *tensors)
    return kernels.reduce_edges(mode, polynomials, *tensors)


def expand(x: Tensor, grid: Tensor, scaling: Tensor, grid_size: int, polynomials: Polynomials) -> Tensor:
    """`splines.expand`."""
    kernels = kernels_for(x, grid, scaling)
    function = partial(_Expand.apply, kernels) if kernels else splines.expand
    return function(x, grid, scaling, grid_size, polynomials)


def penalty(l1: float, entropy: float, norms: Tensor) -> Tensor:
    """`splines.penalty`, whose thirty small operations would be a third of a step on a GPU."""
    kernels = norms.is_cuda and not (torch.is_tensor(l1) or torch.is_tensor(entropy)) and kernels_for(norms)
    if kernels and norms.numel() <= kernels.MOST_NORMS:
        return _Penalty.apply(kernels, l1, entropy, norms)
    return splines.penalty(l1, entropy, norms)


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
    most = PLAIN_CHUNK * (4 if x.is_cuda else 1)
    if splines.transformed() or len(x) == 1 or len(x) * row_size <= most:  # a split would pin traced sizes
        return function(x)
    # Recomputed in the backward pass, or autograd would hold every chunk's temporaries at once.
    chunks = x.split(max(1, most // row_size))
    return join([checkpoint(function, rows, use_reentrant=False, preserve_rng_state=False) for rows in chunks])


def kernels_for(*tensors: Tensor) -> ModuleType | None:
    """`kernels.cpu` or `kernels.cuda`, if either can take these tensors."""
    # A dispatch mode, such as a FLOP counter, must see each operation. torch has no public test for one.
    if splines.transformed() or torch._C._len_torch_dispatch_stack():
        return None
    device = tensors[0].device
    for tensor in tensors:
        if tensor.dtype is not torch.float32 or tensor.device != device:
            return None
    return _kernels_on(device)


@cache
def _kernels_on(device: torch.device) -> ModuleType | None:
    if device.type == "cpu":
        return cpu
    # Triton comes with torch on Linux alone, wants NVIDIA's Ampere or later, and builds its launcher from C.
    compiles = any(map(shutil.which, ("gcc", "clang"))) and Path(sysconfig.get_path("include"), "Python.h").exists()
    installed = device.type == "cuda" and torch.version.cuda and find_spec("triton") and compiles
    runs = installed and torch.cuda.get_device_capability(device) >= (8, 0)
    return import_module("pfs_lib.kan.kernels.cuda") if runs else None


def _needs_plain_backward(upstream: Tensor) -> bool:
    """Under `create_graph=True`, or with a batch of gradients at once."""
    batched = torch._C._functorch.is_legacy_batchedtensor(upstream)  # torch has no public test for this
    return batched or torch.is_grad_enabled() or not kernels_for(upstream)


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
    def forward(ctx: Any, kernels: ModuleType, mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
        ctx.kernels, ctx.mode, ctx.polynomials = kernels, mode, polynomials
        ctx.save_for_backward(*tensors)
        return kernels.reduce_edges(mode, polynomials, *tensors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        if _needs_plain_backward(upstream):
            formula = partial(plain_reduce_edges, ctx.mode, ctx.polynomials)
            return None, None, None, *_plain_gradients(formula, ctx.saved_tensors, upstream)
        _, _, _, needs_grad_x, *_ = ctx.needs_input_grad
        grad_x, *grads = ctx.kernels.edge_gradients(
            ctx.mode, ctx.polynomials, upstream, needs_grad_x, *ctx.saved_tensors
        )
        return None, None, None, grad_x if needs_grad_x else None, None, None, *grads


class _Penalty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: ModuleType, l1: float, entropy: float, norms: Tensor) -> Tensor:
        value, slopes = kernels.penalty(l1, entropy, norms)
        ctx.formula = partial(splines.penalty, l1, entropy)
        ctx.save_for_backward(norms, slopes)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        norms, slopes = ctx.saved_tensors
        if _needs_plain_backward(upstream):
            return None, None, None, *_plain_gradients(ctx.formula, (norms,), upstream)
        return None, None, None, upstream * slopes


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: ModuleType,
        x: Tensor,
        grid: Tensor,
        scaling: Tensor,
        grid_size: int,
        polynomials: Polynomials,
    ) -> Tensor:
        ctx.kernels, ctx.grid_size, ctx.polynomials = kernels, grid_size, polynomials
        ctx.save_for_backward(x, grid, scaling)
        expanded = x.new_empty(*x.shape, grid_size + len(polynomials))
        kernels.expand(x, grid, scaling, polynomials, expanded)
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
            return None, through_bases + through_silu, None, None, None, None
        grad_x = x.new_empty(x.shape)
        ctx.kernels.expand(x, grid, scaling, ctx.polynomials, upstream, grad_x)
        return None, grad_x, None, None, None, None
