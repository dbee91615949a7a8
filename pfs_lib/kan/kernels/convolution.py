"""Calls the kernels of `planes.py` on tensors, and says when they are the faster choice."""

import math
import struct
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfs_lib.kan.kernels import bases, planes
from pfs_lib.kan.kernels.calls import compiled, misfit, workspace
from pfs_lib.kan.splines import Polynomials
from pfs_lib.threads import count_parts, run_callback

Sizes = tuple[int, ...]
Form = tuple[Sizes, Sizes, int]  # a convolution's kernel size, dilation and groups
MOST_OUTPUTS = 64  # in a group: measured with AVX-512 and with AVX2
MOST_VALUES = 2**22  # of a thread's planes
CACHED_VALUES = 100_000  # of a convolution's planes: they should stay in a core's second-level cache


class Geometry:
    """What `planes.convolve` needs to know of a convolution's shapes, for one group's channels."""

    def __init__(self, sides: Sizes, kernel_size: Sizes, dilation: Sizes, n_in: int, height: int, n_out: int) -> None:
        entries = np.indices(kernel_size).reshape(len(sides), -1) * np.array(dilation)[:, None]
        distances = np.ravel_multi_index(tuple(entries), sides)
        self.places = tuple((np.array(sides) - entries[:, -1]).tolist())
        self.n_entries, self.reach = len(distances), _rounded_up(int(distances[-1]), bases.BLOCK)
        self.n_planes = n_in * height + n_out
        self.tile = _rounded_up(max(min(CACHED_VALUES // self.n_planes, 1000), 200, self.reach), planes.SPAN)
        self.pitch = (_rounded_up(self.tile + self.reach + bases.BLOCK, 16) // 16 | 1) * 16  # an odd number of lines

        channel, basis, entry = np.indices((n_in, height, self.n_entries)).reshape(3, -1)
        weights = ((channel * self.n_entries + entry) * height + basis) * n_out
        self.terms = _integers((channel * height + basis) * self.pitch + distances[entry], weights)
        output, entry = np.indices((n_out, self.n_entries)).reshape(2, -1)
        self.back_terms = _integers(
            output * self.pitch + self.reach - distances[entry], entry * height * n_out + output
        )

        starts = np.full(sides[:-1], -1)
        rows = np.arange(math.prod(self.places[:-1])).reshape(self.places[:-1])
        starts[tuple(map(slice, self.places[:-1]))] = rows * self.places[-1]
        self.starts = _integers(np.append(starts, 0))


_geometry = lru_cache(64)(Geometry)


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _integers(*columns: np.ndarray) -> Tensor:
    return torch.from_numpy(np.stack(columns, 1).astype(np.int32))


def is_faster(form: Form, x: Tensor, table: Tensor) -> bool:
    """torch's is faster with many outputs, or where we would drop most sums. Autocast asks for torch's precision."""
    (kernel_size, dilation, groups), (_, n_in, *sides), (_, height, n_out) = form, x.shape, table.shape
    axes = zip(sides, kernel_size, dilation, strict=True)
    kept = math.prod(max(side - gap * (size - 1), 0) / max(side, 1) for side, size, gap in axes)
    if n_out > MOST_OUTPUTS * kept**2 or torch.is_autocast_enabled("cpu"):
        return False
    shapes = _geometry(tuple(sides), kernel_size, dilation, n_in // groups, height, n_out)
    return shapes.n_planes * shapes.pitch < MOST_VALUES


def convolve(
    polynomials: Polynomials,
    form: Form,
    upstream: Tensor | None,
    needs_grad_x: bool,
    *tensors: Tensor,
) -> Any:
    """Of x, the grid, the scaling and the folded weights; or, given `upstream`, the gradients of the first and last.

    There is no padding or stride.
    """
    x, grid, scaling, table = held = [*map(Tensor.contiguous, tensors)]
    (kernel_size, dilation, groups), (n_images, n_in, *sides), (inputs, height, n_out) = form, x.shape, table.shape
    shapes = _geometry(tuple(sides), kernel_size, dilation, n_in // groups, height, n_out)
    shape, image = (n_images, groups * n_out, *shapes.places), math.prod(sides)
    out = x.new_empty(shape) if upstream is None else upstream.contiguous()
    if not (grid.shape == scaling.shape == (2, n_in) and inputs == n_in * shapes.n_entries and out.shape == shape):
        raise misfit(*held)
    parts = count_parts(n_images * image * (n_in + table.numel() / 64))
    grad_x = torch.empty_like(x) if needs_grad_x else None
    grad_table = None if upstream is None else x.new_zeros(parts, *table.shape)
    kernel, powers = compiled(planes.convolve, polynomials, upstream is not None)
    size = planes.work_size(len(polynomials), shapes.pitch, shapes.n_planes)
    job = planes.Convolution(
        work=workspace(parts * size),
        work_size=size,
        polynomials=powers.data_ptr(),
        groups=groups,
        n_in=n_in,
        n_out=groups * n_out,
        n_bases=height - 1,
        n_entries=shapes.n_entries,
        n_pixels=n_images * image,
        tile=shapes.tile,
        reach=shapes.reach,
        pitch=shapes.pitch,
        terms=shapes.terms.data_ptr(),
        back_terms=shapes.back_terms.data_ptr(),
        image=image,
        row=sides[-1],
        kept=shapes.places[-1],
        starts=shapes.starts.data_ptr(),
        out_size=math.prod(shapes.places),
        out=out.data_ptr(),
        x=x.data_ptr(),
        grid=grid.data_ptr(),
        scaling=scaling.data_ptr(),
        table=table.data_ptr(),
        grad_x=0 if grad_x is None else grad_x.data_ptr(),
        grad_table=0 if grad_table is None else grad_table.data_ptr(),
    )
    run_callback(kernel, parts, struct.pack(f"{len(job)}q", *job))
    return out if grad_table is None else (grad_x, grad_table.sum(0))
