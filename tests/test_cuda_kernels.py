"""What runs on CUDA alone: the Triton kernels against the plain formula, and replayed steps against ordinary ones."""

import copy
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torch import nn
from torch.testing import assert_close

from pfs_lib import KAN, KANConv1d, KANConv2d, KANConv3d, KANLinear, build_model
from pfs_lib.kan import dispatch, splines
from pfs_lib.training.loop import fit
from pfs_lib.training.recipe import Recipe
from tests.kan_reference import misplaced, scipy_activations, scrambled
from tests.test_cuda import HEAD

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CUDA = "cuda"


@pytest.fixture(autouse=True)
def _exact_and_seeded():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def assert_agrees_with_float64(layer, x, compute, tolerance=2e-5):
    """`compute(layer, x)` returns tensors. On the CPU in float64 it runs the plain formula."""
    results = [
        compute(copy.deepcopy(layer).to(device, dtype), x.to(device, dtype, copy=True).requires_grad_())
        for device, dtype in ((CUDA, torch.float32), ("cpu", torch.float64))
    ]
    for ours, expected in zip(*results, strict=True):
        assert_close(ours.cpu().double(), expected, rtol=0, atol=tolerance * expected.abs().max().item())


def with_gradients(y, layer, x):
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], upstream)]


@pytest.mark.parametrize(
    ("rows", "n_in", "n_out", "grid_size", "order"),
    [
        (1, 1, 1, 5, 3),
        (65, 37, 17, 5, 3),
        (3000, 3, 5, 5, 3),
        (300, 130, 70, 5, 3),
        (7, 5000, 10, 5, 3),
        (40, 9, 10, 2, 2),
        (40, 9, 10, 7, 1),
        (40, 9, 10, 26, 5),
        (40, 9, 10, 40, 3),  # too fine for a tile
    ],
)
def test_a_layer_agrees_with_the_plain_formula(rows, n_in, n_out, grid_size, order):
    def compute(layer, x):
        first_layer = torch.autograd.grad(layer(x.detach()).square().sum(), layer.parameters())
        return [*with_gradients(layer(x), layer, x), *first_layer, layer.edge_norms(x), layer.strongest_edges(x)]

    layer = misplaced(scrambled(KANLinear(n_in, n_out, grid_size, order)))
    assert_agrees_with_float64(layer, 1.5 * torch.randn(rows, n_in), compute)


@pytest.mark.parametrize(("rows", "n_in", "n_out"), [(16, 21, 10), (300, 4, 70), (16, 244, 24)])
def test_the_regulariser_agrees_with_the_plain_formula(rows, n_in, n_out):
    layer, x = misplaced(scrambled(KANLinear(n_in, n_out))), torch.randn(rows, n_in)
    layer.spline_weight.data[0, 0] = layer.base_weight.data[0, 0] = 0
    assert_agrees_with_float64(
        layer, x, lambda layer, x: with_gradients(layer.regularization_loss(x, 0.5, 30), layer, x)
    )


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (partial(KANConv1d, 4, 6, 3, groups=2, grid_size=40), (4, 4, 9)),
        (partial(KANConv2d, 3, 4, (3, 2), padding=1, bias=True), (4, 3, 18, 19)),
        (partial(KANConv3d, 2, 3, 2, stride=2, spline_order=2), (3, 2, 4, 4, 5)),
    ],
)
def test_a_convolution_agrees_with_the_plain_formula(build, shape):
    layer, x = misplaced(scrambled(build())), 1.5 * torch.randn(shape)
    assert_agrees_with_float64(layer, x, lambda layer, x: with_gradients(layer(x), layer, x))


def test_second_derivatives_agree_with_the_plain_formula():
    def compute(net, x):
        (slopes,) = torch.autograd.grad(net(x).sum() + net.regularization_loss(x), x, create_graph=True)
        return with_gradients(slopes, net, x)

    assert_agrees_with_float64(scrambled(KAN([2, 5, 1]), 0.5), torch.randn(50, 2), compute, 1e-4)


@pytest.mark.parametrize("order", [0, 3])
def test_huge_values_follow_the_formula_and_nan_spoils_only_its_row(order):
    layer = scrambled(KANLinear(1, 2, spline_order=order))
    x = torch.tensor([[0, 1e-40, 0.3, 2.2, 2.6, 5, 79, 200, 1e10, 1e30, torch.nan]]).T
    x = torch.cat([x, -x])
    expected, layer, x = scipy_activations(layer, x)[..., 0], layer.to(CUDA), x.to(CUDA)
    np.testing.assert_allclose(layer(x).detach().cpu(), expected, atol=1e-5, rtol=2e-6)
    assert torch.equal(layer.strongest_edges(x).isnan(), x.isnan())


def test_float32_takes_the_kernels_and_gives_the_same_bits_each_time():
    net, x = KAN([300, 70, 2], device=CUDA), torch.randn(300, 2000, device=CUDA).T
    if not dispatch.kernels_for(x):
        pytest.skip("Triton cannot run here")
    with patch.object(splines, "local_bases", None):
        first, again = (torch.autograd.grad(net(x).sum() + net.regularization_loss(x), net.parameters()) for _ in "12")
    assert_close(first, again, atol=0, rtol=0)


def test_the_layers_live_with_the_rest_of_torch():
    model = nn.Sequential(KANConv2d(2, 3, 3), nn.Flatten(), KANLinear(12, 4), nn.ReLU(inplace=True)).to(CUDA)
    x = torch.randn(5, 2, 4, 4, device=CUDA)
    y = model(x)
    y.sum().backward()
    assert model[2](x.new_empty(0, 12)).shape == (0, 4)
    assert_close(torch.vmap(model)(x[:, None])[:, 0], y)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), y)
    with torch.inference_mode():
        assert_close(model(x), y)
    with torch.autocast(CUDA):
        rounded = model(x)
    rounded.sum().backward()
    assert_close(rounded.float(), y, atol=0.01, rtol=0)
    with patch.object(dispatch, "_kernels_on", lambda device: None):  # as on Windows, or on an older card
        assert_close(model(x), y)


@pytest.mark.parametrize(
    ("build", "shape", "settings"),
    [
        (partial(KAN, [6, 5, 2]), (6,), {"regularization": 1e-3, "grid_updates": ("layers",), "grid_update_every": 7}),
        (partial(build_model, "KKAN (Small)", (12, 12)), (1, 12, 12), {"grid_updates": ("conv2",), "balanced": True}),
        (partial(HEAD.on_features, 48, 2), (48,), {"schedule": "one_cycle", "label_smoothing": 0.1}),
    ],
)
def test_replayed_steps_train_as_ordinary_ones_do(build, shape, settings):
    x, labels = np.random.default_rng(0).normal(size=(100, *shape)).astype(np.float32), np.arange(100) % 2
    replayed, calls = build().to(CUDA), []
    ordinary = copy.deepcopy(replayed)
    ordinary.register_forward_hook(lambda *_: calls.append(1))  # a user's hook must see every step
    earlier = replayed(torch.tensor(x, device=CUDA)), ordinary(torch.tensor(x, device=CUDA))  # their graphs stay alive
    recipe, replay = Recipe(3, batch_size=9, **settings), torch.cuda.CUDAGraph.replay
    with patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays:
        curves = [
            fit(model, FunctionTransformer(), x, labels, recipe, device=CUDA).curve for model in (replayed, ordinary)
        ]
    assert (replays.call_count, len(calls), len(earlier)) == (36 - 4, 36 + 1, 2)  # two batch sizes warm up twice each
    assert_close(*curves, atol=1e-5, rtol=1e-4)
    assert_close(replayed.state_dict(), ordinary.state_dict(), atol=1e-4, rtol=1e-3)
