"""Grid updates and refinement."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import optim
from torch.testing import assert_close

from pfs_lib import KAN, KANConv1d, KANConv2d, KANConv3d, KANLinear
from tests.kan_reference import run_python, scipy_activations, scipy_bases, scrambled

LAYERS = {
    "linear": (partial(KANLinear, 3, 4), (200, 3)),
    "conv": (partial(KANConv2d, 4, 6, (2, 3), padding=1, groups=2), (5, 4, 6, 7)),
    "signal": (partial(KANConv1d, 2, 3, 4), (5, 2, 40)),
    "volume": (partial(KANConv3d, 2, 3, (2, 1, 2)), (3, 2, 4, 4, 4)),
}
every_layer = pytest.mark.parametrize(("build", "shape"), LAYERS.values(), ids=LAYERS)


@pytest.mark.parametrize("scale", [1, 30])
def test_the_refit_is_the_least_squares_optimum_and_reports_its_error(scale):
    layer, x = scrambled(KANLinear(3, 4), scale), torch.randn(400, 3) * torch.tensor([2, 0.1, 1])
    before = scipy_activations(layer, x)
    silu = torch.nn.functional.silu(x.double())[:, None] * layer.base_weight.detach().T
    error = layer.update_grid(x)
    assert layer.grid_size == 5
    assert_close(layer.grid, torch.stack([x.amin(0).clamp_max(-1), x.amax(0).clamp_min(1)]))
    residuals = []
    for i in range(3):
        bases, spline = (
            scipy_bases(x[:, i].double().numpy(), *layer.grid[:, i].tolist(), 5, 3),
            (before - silu.numpy())[..., i],
        )
        residuals.append(bases @ np.linalg.lstsq(bases, spline)[0] - spline)
    assert error == pytest.approx(np.sqrt(np.mean(np.square(residuals))), rel=1e-4)
    assert error == pytest.approx(np.sqrt(np.mean((scipy_activations(layer, x) - before) ** 2)), rel=1e-4)


@every_layer
def test_inputs_within_the_grid_change_nothing(build, shape):
    layer = scrambled(build(), 100)
    before = copy.deepcopy(layer.state_dict())
    assert layer.update_grid(torch.rand(shape)) == layer.update_grid(torch.rand(0, *shape[1:])) == 0
    assert_close(layer.state_dict(), before, rtol=0, atol=0)


def test_a_convolution_widens_only_the_channel_that_left_its_range():
    conv, x = scrambled(KANConv2d(2, 2, 3, groups=2)), torch.rand(8, 2, 9, 9)
    x[:, 1] *= 1.1
    before = conv(x)
    assert 0 < conv.update_grid(x) < 0.05
    assert conv.grid.tolist() == [[-1, -1], [1, x.max()]]
    assert torch.equal(conv(x)[:, 0], before[:, 0])
    assert_close(conv(x), before, atol=0.5, rtol=0)


@pytest.mark.parametrize(
    "x",
    [torch.full((50, 2), -1.5), torch.tensor([[0.0, -3], [2, 3]]).repeat(25, 1), torch.tensor([[1.7, -2], [0.3, 1e6]])],
    ids=["constant", "binary", "fewer rows than bases"],
)
def test_degenerate_inputs_give_a_finite_tame_and_repeatable_refit(x):
    first, second = scrambled(KANLinear(2, 3)), scrambled(KANLinear(2, 3))
    before, size = first(x), first.coefficients.abs().max()
    assert first.update_grid(x) == second.update_grid(x) < 0.01
    assert torch.equal(first.coefficients, second.coefficients)
    assert first.coefficients.abs().max() < 20 * size
    assert_close(first(x), before, atol=0.01, rtol=1e-5)


def test_a_small_batch_does_not_make_the_splines_swing():
    layer, across = scrambled(KANLinear(200, 4, grid_size=10)), torch.linspace(0, 1, 99)[:, None]
    before = copy.deepcopy(layer)
    layer.update_grid(torch.randn(16, 200))
    x = torch.lerp(*layer.grid, across)
    assert layer.strongest_edges(x).max() < 5 * before.strongest_edges(x).max()


def test_keep_shape_protects_what_the_batch_does_not_reach():
    x, elsewhere, changes = torch.linspace(0, 1.3, 200)[:, None], torch.linspace(-1, -0.3, 50)[:, None], []
    for keep_shape in (0, 1):
        layer = scrambled(KANLinear(1, 8))
        before = layer(elsewhere)
        layer.update_grid(x, keep_shape=keep_shape)
        changes.append((layer(elsewhere) - before).abs().max())
    assert changes[1] < changes[0] / 10


def test_a_nan_input_leaves_the_layer_whole():
    layer = KANLinear(1, 1)
    with pytest.raises(ValueError, match="finite"):
        layer.update_grid(torch.tensor([[3.0], [torch.nan]]))
    assert layer.grid.tolist() == [[-1], [1]]


@every_layer
@pytest.mark.parametrize("order", [1, 3, 5])
@pytest.mark.parametrize("grid_size", [10, 40])
def test_refining_to_a_multiple_keeps_the_function(build, shape, order, grid_size):
    layer, x = scrambled(build(spline_order=order, dtype=torch.float64)), 3 * torch.rand(shape).double() - 1
    layer.update_grid(x)
    before = layer(x)
    assert layer.refine(grid_size) < 1e-5
    assert layer.coefficients.shape[1] == grid_size + order
    assert_close(layer(x), before, atol=1e-6, rtol=0)
    assert_close(layer.float()(x.float()), before.float(), atol=1e-4, rtol=0)


def test_refining_to_another_size_reports_its_error():
    layer, x = scrambled(KANLinear(1, 8)), torch.linspace(-1, 1, 4001)[:, None]
    before = layer(x)
    error = layer.refine(7)
    assert error == pytest.approx((layer(x) - before).square().mean().sqrt().item(), rel=0.02)


@pytest.mark.parametrize(("build", "shape"), [LAYERS["linear"], LAYERS["conv"]], ids=["linear", "conv"])
@pytest.mark.parametrize(
    "optimizer",
    [
        partial(optim.AdamW, lr=0.01, fused=True),
        partial(optim.Adam, lr=0.01, amsgrad=True),
        partial(optim.SGD, lr=0.1, momentum=0.9),
        partial(optim.Adafactor, lr=0.05),
        partial(optim.Adagrad, lr=0.05),
        partial(optim.LBFGS, max_iter=2, line_search_fn="strong_wolfe"),
    ],
    ids=lambda build: build.func.__name__,
)
def test_training_carries_on_through_both(build, shape, optimizer):
    layer, x = build(), torch.randn(shape)
    target, optimizer = scrambled(build(), 0.3)(x).detach(), optimizer(layer.parameters())

    def loss():
        optimizer.zero_grad()
        value = (layer(x) - target).square().mean()
        value.backward()
        return value

    for change in (None, partial(layer.update_grid, x), partial(layer.refine, 10)):
        if change:
            change(optimizer=optimizer)
        before = layer.coefficients.detach().clone()
        losses = [optimizer.step(loss) for _ in range(15)]  # keeps the last graph alive, as a loop does
        assert not torch.equal(layer.coefficients, before)
        assert losses[-1] < losses[0]
    optimizer.load_state_dict(optimizer.state_dict())


def test_moments_follow_their_control_points():
    layer = KANLinear(1, 1)
    optimizer = optim.Adam(layer.parameters())
    layer(torch.tensor([[0.9]])).backward()
    optimizer.step()
    layer.update_grid(torch.tensor([[9.0]]), optimizer)  # 0.9 was in the last cell and is now in the first
    state = optimizer.state[layer.coefficients]
    assert state["step"] == 1
    assert (state["exp_avg_sq"].flatten() > 0).tolist() == [False, False, *[True] * 6]


def test_a_network_updates_each_layer_on_its_own_inputs():
    net, x = scrambled(KAN([2, 3, 1])), 2 * torch.randn(100, 2)
    assert net.update_grid(x) > 0
    hidden = net.layers[0](x)
    assert (net.layers[1].grid[0] <= hidden).all() and (hidden <= net.layers[1].grid[1]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_refitting_a_fine_grid_takes_little_memory():
    code = """
import torch
from pfs_lib import KANLinear
def megabytes(field): return int(open("/proc/self/status").read().split(field)[1].split()[0]) / 1024
layer, x = KANLinear(256, 64, grid_size=200), torch.randn(256, 256)
before = megabytes("VmRSS:")
layer.update_grid(x)
print(megabytes("VmHWM:") - before)"""
    assert float(run_python(code)) < 200
