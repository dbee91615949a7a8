"""Carries networks to pykan and back.

pykan applies SiLU to a layer's inputs as they come, but it can scale and shift each layer's outputs. So a layer's
scaling here is the previous layer's affine map there.
"""

from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from torch.random import fork_rng
lazy import kan
lazy from kan.spline import coef2curve
lazy from scipy.interpolate import make_lsq_spline

from pfs_lib.kan.linear import KANLinear

LINE_REACH = 2**30  # in radii: how far the straight lines of a scaling layer go
TRAINABLE = {"coefficients": "coef", "spline_weight": "scale_sp", "base_weight": "scale_base"}  # ours: theirs


@torch.no_grad()
def to_pykan(layers: Sequence[KANLinear]) -> Any:
    centre, radius = layers[0].scaling
    scaled = bool(centre.any() or (radius != 1).any())
    shapes = [(layer.out_features, layer.grid_size, layer.spline_order) for layer in layers]
    widths, sizes, orders = map(list, zip(*[(len(centre), 2, 1)] * scaled, *shapes, strict=True))
    sizes, orders = (each if len(set(each)) > 1 else each[0] for each in (sizes, orders))
    # pykan's constructor reseeds Python, NumPy and every device. It may draw on the CPU, but not reseed.
    with patch("torch.manual_seed"), patch("numpy.random.seed"), patch("random.seed"), fork_rng(devices=[]):
        twin = kan.KAN([len(centre), *widths], grid=sizes, k=orders, auto_save=False)
    if layers[0].grid.dtype == torch.float64:
        twin.double()
    if scaled:
        _write_scaling(twin.act_fun[0], layers[0].scaling)
    for depth, layer in enumerate(layers, scaled):
        theirs, (centre, radius) = twin.act_fun[depth], layer.scaling.cpu().double()
        if layer is not layers[0]:
            twin.node_scale[depth - 1].copy_(1 / radius)
            twin.node_bias[depth - 1].copy_(-centre / radius)
        if layer.bias is not None:
            twin.subnode_bias[depth].copy_(layer.bias).requires_grad_(layer.bias.requires_grad)
        theirs.grid.copy_(_knots((layer.grid.cpu().double() - centre) / radius, layer.grid_size, layer.spline_order))
        for name, their_name in TRAINABLE.items():
            weight = getattr(layer, name)
            getattr(theirs, their_name).copy_(weight.movedim(1, -1)).requires_grad_(weight.requires_grad)
    return twin


@torch.no_grad()
def from_pykan(model: Any, tolerance: float) -> tuple[list[KANLinear], float]:
    """The layers, and the largest error of a refit."""
    _check_convertible(model)
    dtype, states, errors = model.act_fun[0].coef.dtype, [], [0.0]
    scaling = _read_scaling(model)
    start = 0 if scaling is None else 1
    centre, radius = (0, 1) if scaling is None else scaling
    for depth in range(start, model.depth):
        theirs, (gain, shift) = model.act_fun[depth], _output_map(model, depth)
        knots, coefficients = theirs.grid.cpu().double(), theirs.coef.cpu().double()
        weights = gain * theirs.mask.cpu()
        spline_weight, base_weight = weights * theirs.scale_sp.cpu(), weights * theirs.scale_base.cpu()
        if not _is_uniform(knots):
            knots, coefficients, error = _refit(knots, coefficients, spline_weight, tolerance)
            errors.append(error)
        ends = knots[:, [theirs.k, -theirs.k - 1]].T
        states.append(
            {
                "coefficients": coefficients.mT,
                "spline_weight": spline_weight,
                "base_weight": base_weight * (model.base_fun_name != "zero"),
                "grid": centre + radius * ends,
                "scaling": torch.stack([torch.zeros(len(knots)).double() + value for value in (centre, radius)]),
                "order": torch.tensor(theirs.k),
            }
        )
        centre, radius = -shift, 1  # the next layer makes up the shift
    if shift.any():  # no layer follows the last. As in `KAN(bias=True)`, all get a bias
        for state in states:
            state["bias"] = shift if state is states[-1] else torch.zeros(state["base_weight"].shape[1])
    layers = []
    for state, theirs in zip(states, model.act_fun[start:], strict=True):
        owned = {name: value.to(dtype, copy=True).contiguous() for name, value in state.items()}
        layers.append(KANLinear.from_state(owned).train(model.training))
        for name, their_name in TRAINABLE.items():
            getattr(layers[-1], name).requires_grad = getattr(theirs, their_name).requires_grad
    return layers, max(errors)


def _check_convertible(model: Any) -> None:
    if not hasattr(model, "act_fun"):
        raise TypeError(f"expected a pykan model, kan.KAN; got {type(model).__name__}")
    if any(products for _, products in model.width):
        raise ValueError(f"a KAN has only sums, but this model has multiplication nodes: its width is {model.width}")
    for depth, layer in enumerate(model.symbolic_fun):
        for j, i in layer.mask.nonzero().tolist():
            raise ValueError(f"a KAN holds no symbolic edges. Call model.unfix_symbolic({depth}, {i}, {j}), and so on")
    if model.base_fun_name != "zero" and not all(isinstance(layer.base_fun, nn.SiLU) for layer in model.act_fun):
        raise ValueError(f"expected the base function 'silu' or 'zero'; got {model.base_fun_name!r}")
    if (kept := model.input_id.tolist()) != list(range(len(kept))):
        raise ValueError(
            f"this model reads only the columns {kept}. Set model.input_id = torch.arange({len(kept)}), "
            "and pass just those columns from then on"
        )


def _output_map(model: Any, depth: int) -> tuple[Tensor, Tensor]:
    """The gain and the shift that pykan applies to a layer's sums."""
    parts = model.subnode_scale, model.subnode_bias, model.node_scale, model.node_bias
    inner_gain, inner_shift, gain, shift = (part[depth].cpu().double() for part in parts)
    return gain * inner_gain, gain * inner_shift + shift


def _write_scaling(layer: Any, scaling: Tensor) -> None:
    """Make a square pykan layer of order 1, on two cells, compute (x − centre) / radius."""
    centre, radius = scaling.cpu().double().unsqueeze(-1)
    layer.grid.copy_(centre + radius * LINE_REACH * torch.arange(-2, 3))
    layer.coef.copy_(((layer.grid[:, 1:-1] - centre) / radius).unsqueeze(1))
    layer.mask.copy_(torch.eye(len(centre)))
    layer.scale_sp.fill_(1)
    layer.scale_base.zero_()
    layer.requires_grad_(False)


def _read_scaling(model: Any) -> Tensor | None:
    """The inverse of `_write_scaling`, if the model starts with such a layer."""
    layer, (gain, shift) = model.act_fun[0], _output_map(model, 0)
    mask, knots = layer.mask.cpu().double(), layer.grid.cpu().double()[:, 1:-1]
    diagonal = torch.equal(mask, torch.eye(len(mask)).double())
    if model.depth == 1 or layer.k != 1 or layer.scale_base.any() or not diagonal:
        return None
    heights = (layer.coef * layer.scale_sp.unsqueeze(-1)).cpu().diagonal().T * gain[:, None] + shift[:, None]
    slopes, middle = heights.diff() / knots.diff(), knots.shape[1] // 2  # (inputs, cells)
    if not ((slopes > 0).all() and torch.allclose(slopes, slopes[:, :1], rtol=1e-3, atol=0)):
        return None
    radius = 1 / slopes.mean(1)
    return torch.stack([knots[:, middle] - radius * heights[:, middle], radius])


def _knots(ends: Tensor, size: int, order: int) -> Tensor:
    """(2, inputs) -> (inputs, G + 2k + 1)."""
    low, high = ends.unsqueeze(-1)
    return low + (high - low) / size * torch.arange(-order, size + order + 1)


def _is_uniform(knots: Tensor) -> bool:
    even = _knots(knots[:, [0, -1]].T, knots.shape[1] - 1, 0)
    rounding = torch.minimum(1e-6 * knots.abs().amax(1), 1e-3 * even.diff().amin(1))
    return bool(((knots - even).abs().amax(1) < rounding).all())


def _refit(knots: Tensor, coefficients: Tensor, weights: Tensor, tolerance: float) -> tuple[Tensor, Tensor, float]:
    """Uniform knots and their coefficients, in pykan's layout, and the root-mean-square change of the edges."""
    order = knots.shape[1] - coefficients.shape[2] - 1
    # The new grid spans the outer cells too, where the splines fade. A constant input leaves pykan's grid no width.
    ends = knots[:, [0, -1]].T + torch.tensor([[-1], [1]]) * (knots[:, 0] == knots[:, -1])
    # pykan's inner cells hold equal shares of the data, so points spread over each of them stand for the data.
    inner = knots[:, order : knots.shape[1] - order].unsqueeze(-1)
    typical = torch.lerp(inner[:, :-1], inner[:, 1:], (torch.arange(16).double() + 0.5) / 16).flatten(1)
    for size in ((knots.shape[1] - 1) * 2**doublings for doublings in range(7)):
        new_knots, fits, change, total = _knots(ends, size, order), [], 0.0, 0.0
        even = _knots(ends, 4 * (order + 1) * size, 0).unfold(1, 2, 1).mean(2)
        for i, weight in enumerate(weights.numpy()):
            points, sources = torch.cat([typical[i], even[i]]).sort()
            values = coef2curve(points[:, None], knots[[i]], coefficients[[i]], order)[:, 0].numpy()
            fit = make_lsq_spline(points.numpy(), values, new_knots[i].numpy(), order, method="norm-eq")
            fits.append(torch.from_numpy(fit.c.T))
            wanted = values[sources.numpy() < typical.shape[1]]
            change += np.mean((weight * (fit(typical[i].sort().values.numpy()) - wanted)) ** 2)
            total += np.mean((weight * wanted) ** 2)
        if change <= tolerance**2 * total:
            break
    return new_knots, torch.stack(fits), float(np.sqrt(change / len(knots)))
