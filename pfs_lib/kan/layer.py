"""What `KANLinear` and `KANConv2d` share: a matrix of learnable edge functions, their grids and their regulariser."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pfs_lib.kan import dispatch, grids, splines
from pfs_lib.kan.dispatch import NORMS
from pfs_lib.kan.grids import Grid

Device = torch.device | str | None


class SplineLayer(nn.Module):
    """Edges φ(x) = base_weight · silu(x) + spline_weight · Σ coefficients[n] · B_n(x)  (Convolutional KANs Eq. 1).

    `coefficients` is (inputs, G + k, outputs) and both weights are (inputs, outputs). `grid` is (2, channels): the
    low and high end for each channel. In a convolution a channel feeds adjacent inputs, one for each kernel tap.
    """

    grid: Tensor
    order: Tensor

    def __init__(
        self,
        channels: int,
        taps: int,
        outputs: int,
        fan_in: int,
        grid_size: int,
        spline_order: int,
        grid_range: tuple[float, float],
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        if min(channels, outputs, grid_size) < 1 or spline_order < 0:
            raise ValueError(
                "expected at least one input, output and grid cell, and spline_order ≥ 0; "
                f"got {channels} inputs, {outputs} outputs, {grid_size=} and {spline_order=}"
            )
        if len(grid_range) != 2 or not -math.inf < grid_range[0] < grid_range[1] < math.inf:
            raise ValueError(f"expected grid_range=(low, high), finite and with low < high; got {grid_range}")
        self.spline_order, self.polynomials = spline_order, splines.cell_polynomials(spline_order)
        self._fan_in, self._first_range = fan_in, grid_range
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        self.coefficients = nn.Parameter(torch.empty(channels * taps, grid_size + spline_order, outputs, **where))
        self.spline_weight = nn.Parameter(torch.empty(channels * taps, outputs, **where))
        self.base_weight = nn.Parameter(torch.empty(channels * taps, outputs, **where))
        self.register_buffer("grid", torch.empty(2, channels, **where))
        # Saved because G + k coefficients alone do not say which order they belong to. A float survives averaging.
        self.register_buffer("order", torch.empty((), **where))
        self.reset_parameters()

    @property
    def grid_size(self) -> int:
        return self.coefficients.shape[1] - self.spline_order

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """pykan's scales: a random SiLU layer with nearly flat splines."""
        self.coefficients.uniform_(-0.15 / self.grid_size, 0.15 / self.grid_size)
        self.spline_weight.fill_(self._fan_in**-0.5)
        self.base_weight.uniform_(-(self._fan_in**-0.5), self._fan_in**-0.5)
        self.grid[0], self.grid[1] = self._first_range
        self.order.fill_(self.spline_order)

    def channel_values(self, x: Tensor) -> Tensor:
        """The layer's input as (samples, channels)."""
        raise NotImplementedError

    def edge_inputs(self, x: Tensor) -> Tensor:
        """What the edges are applied to: (samples, inputs)."""
        return self.channel_values(x)

    def input_grid(self) -> Tensor:
        """`grid` with a column for each input."""
        return self._for_each_tap(self.grid, 1)

    def edge_norms(self, x: Tensor) -> Tensor:
        """Each edge's mean absolute activation, |φ|₁ in PFSKANs Eq. 8: (outputs, inputs)."""
        rows = self.edge_inputs(x).to(self.grid.dtype)  # x may have been recorded under autocast
        return (self._reduce(NORMS, rows, self.input_grid()).T / max(len(rows), 1)).to(rows.dtype)

    def regularization_loss(self, x: Tensor, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
        """μ₁·|Φ|₁ + μ₂·S(Φ): one layer's part of PFSKANs Eq. 5, 7 and 8 (Convolutional KANs Eq. 7–8)."""
        norms = self.edge_norms(x)
        norms = norms.to(torch.promote_types(norms.dtype, torch.float32))
        total = norms.sum()
        # Both guards keep gradients finite with an edge or layer at zero.
        shares = norms / total.where(total > 1e-12, 1)
        return l1 * total - entropy * (shares * shares.clamp_min(1e-30).log()).sum()

    @torch.no_grad()
    def update_grid(
        self, x: Tensor, optimizer: torch.optim.Optimizer | None = None, *, keep_shape: float = 0.0
    ) -> float:
        """Widen each channel's range to cover x, with as many control points (Convolutional KANs §4.2).

        Returns the root-mean-square change of the edges on x, which the least-squares refit minimises. When x is
        only one batch, `keep_shape=1` makes the rest of the range count as much as x does.
        """
        samples = self.channel_values(x).to(self.grid.dtype)
        if not samples.isfinite().all():
            raise ValueError("update_grid needs finite inputs; got NaN or infinity")
        reach = torch.cat([self.grid, samples])
        wider = torch.stack([reach.amin(0), reach.amax(0)])
        moved = (wider != self.grid).any(0)
        if not moved.any():
            return 0.0
        return self._move_to(Grid(wider, self.grid_size), moved, optimizer, samples[:, moved], keep_shape)

    @torch.no_grad()
    def refine(self, grid_size: int, optimizer: torch.optim.Optimizer | None = None) -> float:
        """Refit on `grid_size` cells over the same range (Convolutional KANs Eq. 5); exact there for a multiple.

        Returns the root-mean-square change of the edges over the range. `coefficients` becomes a new parameter, so
        pass the optimizer that is training the layer.
        """
        if grid_size < 1:
            raise ValueError(f"expected grid_size ≥ 1; got {grid_size}")
        if grid_size == self.grid_size:
            return 0.0
        return self._move_to(Grid(self.grid, grid_size), torch.ones_like(self.grid[0], dtype=torch.bool), optimizer)

    def _move_to(
        self,
        new: Grid,
        moved: Tensor,
        optimizer: torch.optim.Optimizer | None,
        samples: Tensor | None = None,
        keep_shape: float = 0.0,
    ) -> float:
        (ends, size), before = new, self.coefficients
        fit = grids.refit(
            Grid(self.grid[:, moved], self.grid_size), Grid(ends[:, moved], size), self.polynomials, samples, keep_shape
        )
        transfer, squared_change = (self._for_each_tap(matrix, 0) for matrix in fit)
        nearest = grids.nearest_control_points(Grid(self.grid, self.grid_size), new, self.spline_order)
        inputs = self._for_each_tap(moved, 0)
        old = before[inputs].cpu().double()
        weighted = old * self.spline_weight[inputs].cpu().double().unsqueeze(1)
        error = (weighted * (squared_change @ weighted)).sum().clamp_min(0) / self.spline_weight.numel()
        if size != self.grid_size:  # a new parameter, since the last step's graph may still hold the old shape
            self.coefficients = nn.Parameter(
                before.new_empty(len(before), transfer.shape[1], before.shape[2]), before.requires_grad
            )
        self.coefficients[inputs] = (transfer @ old).to(before)
        self.grid.copy_(ends)
        if optimizer is not None:
            grids.carry_state(optimizer, before, self.coefficients, self._for_each_tap(nearest, 0))
        return math.sqrt(error)

    def _for_each_tap(self, per_channel: Tensor, dim: int) -> Tensor:
        return per_channel.repeat_interleave(len(self.coefficients) // self.grid.shape[1], dim)

    def _reduce(self, mode: int, rows: Tensor, grid: Tensor) -> Tensor:
        weights = self.coefficients, self.spline_weight, self.base_weight
        return dispatch.reduce_edges(mode, self.polynomials, rows, grid, *weights)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Takes on the saved grid size, so that a refined layer loads into a freshly built one."""
        order = round(float(state_dict.get(f"{prefix}order", self.spline_order)))
        if order != self.spline_order:
            raise ValueError(f"the saved layer has spline_order={order}, but this one has {self.spline_order}")
        saved = state_dict.get(f"{prefix}coefficients")
        own = self.coefficients
        if saved is not None and saved.shape != own.shape and saved.shape[::2] == own.shape[::2]:
            own.data, own.grad = own.new_empty(saved.shape), None  # the same parameter, which an optimizer may hold
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
