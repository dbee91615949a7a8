"""Calls the kernels on tensors. They check no bounds, so every shape is checked here."""

import struct
import threading
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfs_lib.kan.kernels import bases, edges
from pfs_lib.kan.kernels.edges import NORMS, OUTPUTS, STRONGEST
from pfs_lib.kan.kernels.job import Job
from pfs_lib.kan.splines import Polynomials
from pfs_lib.threads import count_parts, run_callback

_pack = struct.Struct(f"{len(Job._fields)}q").pack
_NO_GRADIENTS = 0, 0, 0, 0
_address = Tensor.data_ptr


@cache
def compiled(factory: Any, polynomials: Polynomials, *variant: int) -> tuple[Any, Tensor]:
    """With the polynomials that it is to be given."""
    powers = torch.from_numpy(np.array(polynomials, np.float32))
    return factory(*variant, (0,) * len(polynomials)), powers


class _Scratch(threading.local):
    """Each Python thread keeps the largest workspace that it has needed: allocating one would slow small calls."""

    size = address = 0

    def __call__(self, size: int) -> int:
        if size > self.size:
            self.memory = torch.empty(size, dtype=torch.float32, device="cpu")
            self.size, self.address = size, self.memory.data_ptr()
        return self.address


workspace = _Scratch()


def misfit(*tensors: Tensor) -> ValueError:
    """Anyone can assign to a layer's parameters."""
    shapes = [tuple(tensor.shape) for tensor in tensors]
    return ValueError(f"the shapes of input, grid and weights do not fit together: {shapes}")


def _sizes(*tensors: Tensor) -> tuple[int, int, int, int]:
    """Rows, inputs, bases and outputs."""
    x, grid, scaling, coefficients, spline_weight, base_weight = tensors
    (n_rows, n_in), (inputs, n_bases, n_out) = x.shape, coefficients.shape
    grids_fit = grid.shape == scaling.shape == (2, inputs)
    if not (grids_fit and inputs == n_in and spline_weight.shape == base_weight.shape == (n_in, n_out)):
        raise misfit(*tensors)
    return n_rows, n_in, n_bases, n_out


def reduce_edges(mode: int, polynomials: Polynomials, *tensors: Tensor) -> Tensor:
    """`tensors` are x, the grid, the scaling and the three weights."""
    held = [*map(Tensor.contiguous, tensors)]
    n_rows, n_in, n_bases, n_out = sizes = _sizes(*held)
    parts = count_parts(n_rows * n_in * (1 + n_out / 16))
    # With few rows the weights dominate, so threads share out the inputs, each summing into a copy of its own.
    by_inputs = mode != OUTPUTS or n_rows < bases.TILE * parts
    copied = parts > 1 and by_inputs and mode == OUTPUTS
    shape = n_in if mode == NORMS else n_rows, n_in if mode == STRONGEST else n_out
    kernel, powers = compiled(edges.forward, polynomials, mode)
    size = edges.work_size(n_bases, len(polynomials))
    allocate, work = powers.new_empty if mode == OUTPUTS else powers.new_zeros, workspace(parts * size)
    out = allocate(parts, *shape) if copied else allocate(*shape)
    job = _pack(work, size, _address(powers), by_inputs, *sizes, _address(out), *map(_address, held), *_NO_GRADIENTS)
    run_callback(kernel, parts, job)
    return out.sum(0) if copied else out


def edge_gradients(
    mode: int, polynomials: Polynomials, upstream: Tensor, needs_grad_x: bool, *tensors: Tensor
) -> list[Any]:
    """Those of x, or None, and of the three weights."""
    upstream, x, _, _, *weights = held = [*map(Tensor.contiguous, (upstream, *tensors))]
    n_rows, n_in, n_bases, n_out = sizes = _sizes(*held[1:])
    if upstream.shape != (n_in if mode == NORMS else n_rows, n_out):
        raise misfit(*held)
    parts = count_parts(2 * (n_rows + 4) * n_in * (1 + n_out / 16))
    # With few inputs and many rows, threads share out the rows, each with a copy of the weights' gradients.
    copied = parts > 1 and n_in < bases.BLOCK * parts and n_rows >= bases.TILE * parts
    allocate = x.new_empty if n_rows else x.new_zeros  # with no rows, the kernel writes nothing
    grad_x = allocate(x.shape) if needs_grad_x else None
    grads = [allocate((parts, *weight.shape) if copied else weight.shape) for weight in weights]
    (kernel, powers), size = compiled(edges.backward, polynomials, mode), edges.work_size(n_bases, len(polynomials))
    targets = 0 if grad_x is None else _address(grad_x), *map(_address, grads)
    job = _pack(workspace(parts * size), size, _address(powers), not copied, *sizes, *map(_address, held), *targets)
    run_callback(kernel, parts, job)
    return [grad_x, *(grad.sum(0) if copied else grad for grad in grads)]


def expand(polynomials: Polynomials, expanded: Tensor, grad_x: Tensor | None, *tensors: Tensor) -> None:
    """Fill `expanded` from x, the grid and the scaling; or fill `grad_x` from the gradient in `expanded`."""
    expanded, x, grid, scaling = held = [*map(Tensor.contiguous, (expanded, *tensors))]
    n_in, parts = x.shape[-1], count_parts(5 * x.numel())
    if not (grid.shape == scaling.shape == (2, n_in) and expanded.shape[:-1] == x.shape):
        raise misfit(*held)
    (kernel, powers), size = compiled(bases.expand, polynomials), 2 * bases.planes_size(len(polynomials))
    sizes, target = (x.numel() // n_in, n_in, expanded.shape[-1] - 1, 0), 0 if grad_x is None else _address(grad_x)
    job = _pack(
        workspace(parts * size), size, _address(powers), False, *sizes, *map(_address, held), 0, 0, 0, target, 0, 0, 0
    )
    run_callback(kernel, parts, job)
