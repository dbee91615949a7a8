"""Runs where torch finds a CUDA device, and needs neither OpenCV, pykan nor Jupyter."""

import copy

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torch.testing import assert_close

from pfs_lib import KAN, KANConv2d, KANLinear, build_model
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
