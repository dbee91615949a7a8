"""What all KAN layers share: a matrix of learnable edge functions, their grids and their regulariser."""

import math
import warnings
from numbers import Integral
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pfs_lib.kan import dispatch, grids, holders, splines
from pfs_lib.kan.dispatch import NORMS, OUTPUTS
from pfs_lib.kan.grids import Grid

Device = torch.device | str | None

WEIGHTS = "coefficients", "spline_weight", "base_weight"
LARGEST_SILU = 10  # a larger value would swamp the gradients of the splines
REFIT_CHUNK = 2**11  # channels × bases refitted at once
KEPT_A_STRAY_FUNCTION = (
    "fit_grid is keeping this layer's function, though an input lay far beyond its grid, and training may not recover "
    "from that. To start afresh, as after an initialisation of your own, pass keep_function=False"
)


def _check_count(name: str, value: int, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        hint = ". For a bias, pass bias=True by name" if isinstance(value, bool) else ""
        raise ValueError(f"expected {name} to be a whole number ≥ {least}; got {value!r}{hint}")


class SplineLayer(nn.Module):
    """Edges φ(x) = base_weight · silu(x) + spline_weight · Σ coefficients[n] · B_n(x)  (Convolutional KANs Eq. 1).

    `coefficients` is (inputs, G + k, outputs) and both weights are (inputs, outputs). `grid` is (2, channels): the
    low and high end for each channel. `scaling` holds the centre and radius of what SiLU sees: 0 and 1 until
    `fit_grid`. In a convolution a channel feeds adjacent inputs, one for each kernel tap.
    """

    grid: Tensor
    scaling: Tensor
    order: Tensor
    bias: Tensor | None
    replicated = True  # under `torch.distributed`, whether every rank has this layer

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
        if min(channels, outputs) < 1:
            raise ValueError(f"expected at least one input and one output; got {channels} and {outputs}")
        _check_count("grid_size", grid_size, least=1)
        _check_count("spline_order", spline_order, least=0)
        if len(grid_range) != 2 or not -math.inf < grid_range[0] < grid_range[1] < math.inf:
            raise ValueError(f"expected grid_range=(low, high), finite and with low < high; got {grid_range}")
        self.spline_order, self.polynomials = spline_order, splines.cell_polynomials(spline_order)
        self._taps, self._fan_in, self._first_range = taps, fan_in, grid_range
        self.identity, self.copied_from = uuid4(), None
        where: dict[str, Any] = {"device": device, "dtype": dtype}
        self.coefficients = nn.Parameter(torch.empty(channels * taps, grid_size + spline_order, outputs, **where))
        self.spline_weight = nn.Parameter(torch.empty(channels * taps, outputs, **where))
        self.base_weight = nn.Parameter(torch.empty(channels * taps, outputs, **where))
        self.register_buffer("grid", torch.empty(2, channels, **where))
        self.register_buffer("scaling", torch.empty(2, channels, **where))
        # Saved because G + k coefficients alone do not say which order they belong to. A float survives averaging.
        self.register_buffer("order", torch.empty((), **where))
        self.reset_parameters()
        holders.LAYERS.add(self)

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
        self.scaling[0], self.scaling[1] = 0, 1
        self.order.fill_(self.spline_order)
        if (bias := getattr(self, "bias", None)) is not None:
            bias.zero_()

    def channel_values(self, x: Tensor) -> Tensor:
        """The layer's input as (samples, channels)."""
        raise NotImplementedError

    def edge_inputs(self, x: Tensor) -> Tensor:
        """What the edges are applied to: (samples, inputs)."""
        return self.channel_values(x)

    def input_grid(self) -> Tensor:
        """`grid` with a column for each input."""
        return self._for_each_tap(self.grid, 1)

    def edge_functions(self, index: int, points: Tensor) -> Tensor:
        """φ from input `index` to each output, at `points`: (points, outputs)."""
        grid, scaling = self.input_grid()[:, [index]], self._for_each_tap(self.scaling, 1)[:, [index]]
        weights = (getattr(self, name)[[index]] for name in WEIGHTS)
        return dispatch.plain_reduce_edges(OUTPUTS, self.polynomials, points.unsqueeze(1), grid, scaling, *weights)

    def edge_norms(self, x: Tensor) -> Tensor:
        """Each edge's mean absolute activation, |φ|₁ in PFSKANs Eq. 8: (outputs, inputs)."""
        rows = self.edge_inputs(x).to(self.grid.dtype)  # x may have been recorded under autocast
        return (self._reduce(NORMS, rows).T / max(len(rows), 1)).to(rows.dtype)

    def regularization_loss(self, x: Tensor, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
        """μ₁·|Φ|₁ + μ₂·S(Φ): one layer's part of PFSKANs Eq. 5, 7 and 8 (Convolutional KANs Eq. 7–8)."""
        norms = self.edge_norms(x)
        norms = norms.to(torch.promote_types(norms.dtype, torch.float32))
        total = norms.sum()
        # Both guards keep gradients finite with an edge or layer at zero.
        shares = norms / total.where(total > 1e-12, 1)
        return l1 * total - entropy * (shares * shares.clamp_min(1e-30).log()).sum()

    def is_untrained(self) -> bool:
        """Whether the weights can still be those that `reset_parameters` drew."""
        first_weight = torch.full_like(self.spline_weight, self._fan_in**-0.5)
        frozen = not self.spline_weight.requires_grad
        if frozen and not self.coefficients.requires_grad and self.base_weight.requires_grad:
            return False  # training would have left no trace
        # Any training moves a weight that is not frozen, so its coefficients have room for what a refit does.
        flat = self.coefficients.abs().max() <= (0.15 / self.grid_size if frozen else 0.25)
        small = (self.base_weight.abs() <= first_weight).all()
        return bool(flat & small) and torch.equal(self.spline_weight.float(), first_weight.float())

    @torch.no_grad()
    def fit_grid(self, x: Tensor, optimizer: Optimizer | None = None, *, keep_function: bool | None = None) -> float:
        """Place each channel's grid on the bulk of x, whatever its units, and scale SiLU's input to match.

        An untrained layer's functions move with the grid, as if x had been scaled to (−1, 1). A trained layer's are
        refitted, and their root-mean-square change on x is returned. `keep_function` overrules that choice.
        """
        samples = self._samples(x)
        if not len(samples):
            raise ValueError("fit_grid needs at least one input")
        new = grids.placed_on(samples, self.grid_size)
        new = Grid(new.ends.to(self.grid), new.size, new.scaling.to(self.grid))
        if keep_function is None:
            keep_function = not self.is_untrained()
        if keep_function:  # the splines can only approximate a change of SiLU, so it stays wherever it copes
            copes = splines.silu(samples.amax(0), self.scaling) < LARGEST_SILU
            if (~copes & (samples.amin(0) > self.grid[1])).any():
                warnings.warn(KEPT_A_STRAY_FUNCTION, stacklevel=3)
            new = new._replace(scaling=self.scaling.where(copes, new.scaling))
        return self._move_to(new, optimizer, samples, refit=keep_function)

    @torch.no_grad()
    def update_grid(self, x: Tensor, optimizer: Optimizer | None = None, *, keep_shape: float = 0.0) -> float:
        """Widen each channel's range to cover x, with as many control points (Convolutional KANs §4.2).

        Returns the root-mean-square change of the edges on x, which the least-squares refit minimises. When x is
        only one batch, `keep_shape=1` makes the rest of the range count as much as x does.
        """
        samples = self._samples(x)
        reach = torch.cat([self.grid, samples])
        wider = torch.stack([reach.amin(0), reach.amax(0)])
        return self._move_to(Grid(wider, self.grid_size, self.scaling), optimizer, samples, keep_shape)

    @torch.no_grad()
    def refine(self, grid_size: int, optimizer: Optimizer | None = None) -> float:
        """Refit on `grid_size` cells over the same range (Convolutional KANs Eq. 5); exact there for a multiple.

        Returns the root-mean-square change of the edges over the range.
        """
        _check_count("grid_size", grid_size, least=1)
        return self._move_to(Grid(self.grid, grid_size, self.scaling), optimizer)

    def _samples(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a tensor, as from torch.tensor(values); got {type(x).__name__}")
        samples = self.channel_values(x).detach().to(self.grid)
        if self.replicated:
            samples = holders.from_all_ranks(samples)
        if not samples.isfinite().all():
            raise ValueError("a grid needs finite inputs; got NaN or infinity")
        return samples

    def _move_to(
        self,
        new: Grid,
        optimizer: Optimizer | None,
        samples: Tensor | None = None,
        keep_shape: float = 0.0,
        refit: bool = True,
    ) -> float:
        """Every change of grid goes through here. Without `refit` the coefficients stay, and the functions stretch."""
        holders.check_free_to_move(self)
        old, error = Grid(self.grid, self.grid_size, self.scaling), 0.0
        moved = (new.ends.cpu() != old.ends.cpu()) | (new.scaling.cpu() != old.scaling.cpu())
        channels = (moved.any(0) | (new.size != old.size)).nonzero()[:, 0]
        if not len(channels):
            return error
        for copy in holders.averaged_copies(self):  # a refit is linear, so it commutes with averaging
            copy._move_to(new, None, samples, keep_shape, refit)
        if refit:
            coefficients, error = self._refitted(old, new, channels, samples, keep_shape)
            nearest = self._for_each_tap(grids.nearest_control_points(old, new, self.spline_order), 0)
            holders.overwrite(self.coefficients, coefficients, nearest, optimizer)
        self.grid.copy_(new.ends)
        self.scaling.copy_(new.scaling)
        return error

    def _refitted(
        self, old: Grid, new: Grid, channels: Tensor, samples: Tensor | None, keep_shape: float
    ) -> tuple[Tensor, float]:
        """The coefficients for `new`, which differs from `old` in `channels`, and the edges' RMS change."""
        (n_in, _, n_out), n_bases = self.coefficients.shape, new.size + self.spline_order
        after = self.coefficients.clone() if new.size == old.size else self.coefficients.new_empty(n_in, n_bases, n_out)
        inputs_of = torch.arange(n_in).view(self.grid.shape[1], -1)  # (channels, taps)
        squared_change = 0.0
        for some in channels.split(max(1, REFIT_CHUNK // n_bases)):
            inputs = inputs_of[some]
            spline_weight = self.spline_weight[inputs].cpu().double()  # (channels, taps, outputs)
            silu_share = (self.base_weight[inputs].cpu() / spline_weight).nan_to_num(0, 0, 0)
            table = torch.cat([self.coefficients[inputs].cpu().double(), silu_share.unsqueeze(2)], 2)
            table = table.transpose(1, 2).flatten(2)  # (channels, old bases + 1, taps × outputs)
            seen = None if samples is None else samples[:, some]
            fitted, changes = grids.refit(old.of(some), new.of(some), self.polynomials, table, seen, keep_shape)
            after[inputs] = fitted.unflatten(2, (-1, n_out)).transpose(1, 2).to(after)
            squared_change += float((changes * spline_weight.flatten(1).square()).sum())
        return after, math.sqrt(max(squared_change, 0) / (n_in * n_out))

    def _for_each_tap(self, per_channel: Tensor, dim: int) -> Tensor:
        return per_channel if self._taps == 1 else per_channel.repeat_interleave(self._taps, dim)

    def _reduce(self, mode: int, rows: Tensor) -> Tensor:
        # A module's attributes are slow to reach: these five would take a seventh of a call on one row.
        buffers: Any = self._buffers
        own: Any = self._parameters
        grid, scaling = buffers["grid"], buffers["scaling"]
        if self._taps > 1:
            grid, scaling = self._for_each_tap(grid, 1), self._for_each_tap(scaling, 1)
        weights = [own[name] if name in own else getattr(self, name) for name in WEIGHTS]  # a mask replaces a parameter
        return dispatch.reduce_edges(mode, self.polynomials, rows, grid, scaling, *weights)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"identity": uuid4(), "copied_from": state["identity"]})
        holders.LAYERS.add(self)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Takes on the saved grid size, so that a refined layer loads into a freshly built one."""
        order = round(float(state_dict.get(f"{prefix}order", self.spline_order)))
        if order != self.spline_order:
            raise ValueError(f"the saved layer has spline_order={order}, but this one has {self.spline_order}")
        if (grid := state_dict.get(f"{prefix}grid")) is not None:  # 0.1.0 saved no scaling
            state_dict.setdefault(f"{prefix}scaling", grid.new_tensor([[0], [1]]).repeat(1, grid.shape[1]))
        saved, own = state_dict.get(f"{prefix}coefficients"), self.coefficients
        if saved is not None and saved.shape != own.shape and saved.shape[::2] == own.shape[::2]:
            nearest = torch.linspace(0, own.shape[1] - 1, saved.shape[1]).round().long().unsqueeze(0)
            holders.overwrite(own, saved.to(own), nearest, None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
