"""Runs where torch finds a CUDA device, and needs neither OpenCV, pykan nor Jupyter."""

import copy

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torch.testing import assert_close

from pfs_lib import KAN, KANConv2d, KANLinear, build_model
from pfs_lib.kan import dispatch, splines
from pfs_lib.training import replay
from pfs_lib.training.loop import fit
from pfs_lib.training.recipe import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def _full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize(("layer", "shape"), [(KANLinear(20, 7), (50, 20)), (KANConv2d(3, 4, 3), (4, 3, 8, 9))])
def test_layers_and_grids_agree_with_the_cpu(layer, shape):
    x, results = 1.5 * torch.randn(shape), []
    x[:, 0] = 2  # a constant input, on which a least-squares solver that assumes full rank gives NaN
    for device in ("cpu", "cuda"):
        moved, inputs = copy.deepcopy(layer).to(device), x.to(device, copy=True).requires_grad_()
        moved.update_grid(inputs)
        moved.refine(10)
        loss = moved(inputs).square().mean() + moved.regularization_loss(inputs)
        results.append([loss, *torch.autograd.grad(loss, [inputs, *moved.parameters()])])
    assert_close(*results, check_device=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("grid_size", "order"), [(5, 3), (12, 3), (2, 2), (3, 1), (4, 0), (40, 5)])
def test_the_kernel_is_the_plain_formula(grid_size, order):
    torch.manual_seed(0)
    x = 3 * torch.randn(7, 301, 3, device="cuda").transpose(0, 1)
    x[0, :5, 0] = torch.tensor([-1, 0, 1, -1e20, 1e20])
    grid = torch.tensor([[-1, 0, -3.5], [1, 1, 2]], device="cuda")
    upstream, results = torch.randn(301, 7, 3, grid_size + order + 1, device="cuda"), []
    for expand in (dispatch.expand, splines.expand):
        expanded = expand(x.requires_grad_(), grid, grid_size, splines.cell_polynomials(order))
        results.append((expanded, *torch.autograd.grad(expanded, x, upstream)))
    assert_close(results[0][0], results[1][0], atol=1e-5, rtol=1e-5)
    assert_close(results[0][1], results[1][1], atol=1e-4 * grid_size, rtol=1e-4)


def test_no_rows_a_nan_and_second_derivatives():
    layer, x = KANLinear(3, 2), torch.randn(4, 3)
    results = []
    for device in ("cpu", "cuda"):
        inputs = x.to(device, copy=True).requires_grad_()
        (slope,) = torch.autograd.grad(layer.to(device)(inputs).sum(), inputs, create_graph=True)
        results.append([*torch.autograd.grad(slope.square().sum(), inputs), layer(inputs[:0]), layer(inputs * np.nan)])
    assert_close(*results, check_device=False, equal_nan=True)


@pytest.mark.parametrize("model", ["KKAN (Small)", "KAN Conv BN & 2 Layer MLP", "ConvKAN (S)"])
def test_replayed_steps_give_the_bits_of_ordinary_ones(model, monkeypatch):
    rng = np.random.default_rng(0)
    x, labels = rng.uniform(-1, 1, (500, 1, 28, 28)).astype(np.float32), rng.integers(10, size=500)
    settings = {"regularization": 1e-4, "grid_updates": ("",), "grid_update_every": 5, "balanced": True}
    recipe = Recipe(3, learning_rate=0.01, schedule="one_cycle", augment=lambda x, rng: x * rng.random(), **settings)
    first, results = build_model(model), []
    for warm_up in (replay.WARM_UP, np.inf):
        monkeypatch.setattr(replay, "WARM_UP", warm_up)
        net = copy.deepcopy(first)
        history = fit(net, FunctionTransformer(), x, labels, recipe, device="cuda", monitor=(x, labels))
        results.append((net.state_dict(), history.curve))
    assert_close(*results, rtol=0, atol=0)


def test_a_step_never_waits_for_the_device():
    model, x = build_model("KKAN (Small)").cuda(), torch.rand(8, 1, 28, 28, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (model(x).sum() + model.conv1.kernels.regularization_loss(x)).backward()
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_the_loop_trains_and_the_result_prunes():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 4)).astype(np.float32)
    labels, net = (x[:, 0] ** 2 > 0.25).astype(int), KAN([4, 6, 2])
    recipe = Recipe(15, learning_rate=0.05, regularization=1e-4)
    history = fit(net, FunctionTransformer(), x, labels, recipe, device="cuda", monitor=(x, labels))
    assert history.curve[-1]["accuracy"] > 90
    assert net.prune(torch.from_numpy(x).cuda()).layers[1].grid.is_cuda
