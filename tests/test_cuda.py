"""The device path: on a stand-in everywhere, and on CUDA where there is one. Needs no conftest, OpenCV or pykan."""

import copy
import warnings
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer
from torch.testing import assert_close

import pfs_lib
from pfs_lib import KAN, KANConv1d, KANConv2d, KANConv3d, KANLinear, build_model
from pfs_lib.kan import splines
from pfs_lib.models.pooled import PooledHead, SmallCNN
from pfs_lib.training.loop import fit
from pfs_lib.training.recipe import Recipe
from tests.stand_in import DEVICE, stand_in

HEAD = PooledHead(4, (("conv", 4, 2), ("max", 2, 1)), (5,))
MODELS = {
    "KAN": (partial(KAN, [6, 5, 2]), (6,)),
    "KKAN": (partial(build_model, "KKAN (Small)"), (1, 28, 28)),
    "pooled KAN": (partial(HEAD.on_features, 48, 2), (48,)),
    "pooled CNN": (partial(replace(HEAD, kan=False).on_features, 48, 2), (48,)),
    "CNN": (partial(SmallCNN(2000).on_images, (8, 8, 3), 2), (3, 8, 8)),
}


class Accelerator(NamedTuple):
    device: torch.device
    waits: list  # grows each time that the host waits for the device


@pytest.fixture(params=["stand-in", "cuda"])
def accelerator(request):
    torch.manual_seed(0)
    if request.param == "stand-in":
        with stand_in() as mode:
            yield Accelerator(DEVICE, mode.waits)
        return
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    with warnings.catch_warnings(record=True) as waits, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", ".*synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        yield Accelerator(torch.device("cuda"), waits)
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (partial(KANLinear, 20, 7, bias=True), (50, 20)),
        (partial(KAN, [4, 3, 2]), (50, 4)),
        (partial(KANConv1d, 4, 4, 3, groups=2), (4, 4, 9)),
        (partial(KANConv2d, 3, 4, 3, padding=1), (4, 3, 8, 9)),
        (partial(KANConv3d, 2, 3, 2, stride=2), (3, 2, 4, 4, 5)),
    ],
)
def test_layers_and_grids_agree_with_the_cpu(accelerator, build, shape):
    layer, x, results = build(), 1.5 * torch.randn(shape), []
    x[:, 0] = 2  # a constant input, on which a least-squares solver that assumes full rank gives NaN
    for device in (torch.device("cpu"), accelerator.device):
        moved, inputs = copy.deepcopy(layer).to(device), x.to(device, copy=True).requires_grad_()
        optimizer = torch.optim.SGD(moved.parameters(), 0.01, momentum=0.9)
        moved.fit_grid(inputs)
        moved(inputs).square().mean().backward()
        optimizer.step()
        moved.update_grid(2 * inputs, optimizer)
        moved.fit_grid(inputs, optimizer)
        moved.refine(10, optimizer)
        loss = moved(inputs).square().mean() + moved.regularization_loss(inputs)
        assert loss.device.type == device.type
        results.append([part.cpu() for part in (loss, *torch.autograd.grad(loss, [inputs, *moved.parameters()]))])
    assert_close(*results, atol=1e-3, rtol=1e-3)


def waits_for_more_steps(accelerator, name):
    """How many more times an epoch of four steps waits than an epoch of one."""
    (build, shape), counts = MODELS[name], []
    x, labels = np.random.default_rng(0).random((8, *shape), np.float32), np.arange(8) % 2
    for batch_size in (8, 8, 2):  # the first warms up
        model, before = build(), len(accelerator.waits)
        recipe = Recipe(1, batch_size=batch_size, regularization=1e-3 if "KAN" in name else 0, balanced=True)
        fit(model, FunctionTransformer(), x, labels, recipe, 0, accelerator.device, (x, labels), progress=False)
        counts.append(len(accelerator.waits) - before)
    return counts[2] - counts[1]


@pytest.mark.parametrize("name", MODELS)
def test_a_step_never_waits_for_the_device(accelerator, name):
    assert waits_for_more_steps(accelerator, name) == 0


@pytest.mark.parametrize(
    "fault", [lambda y: y * y.max().item(), lambda y: y * torch.ones(1).to(y), lambda y: y + 0 * y[y > 0].sum()]
)
def test_a_planted_wait_is_caught(accelerator, fault, monkeypatch):
    silu = splines.silu
    monkeypatch.setattr(splines, "silu", lambda *args: fault(silu(*args)))
    assert waits_for_more_steps(accelerator, "KAN") > 0


def test_a_planted_cpu_tensor_is_caught(accelerator, monkeypatch):
    monkeypatch.setattr(splines, "silu", lambda x, scaling: x * torch.ones(x.shape[-1]))
    with pytest.raises(RuntimeError, match="device"):
        waits_for_more_steps(accelerator, "KAN")


def test_the_loop_trains_with_grid_updates_and_the_result_prunes(accelerator):
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4)).astype(np.float32)
    labels, net = (x[:, 0] ** 2 > 0.25).astype(int), KAN([4, 6, 2])
    recipe = Recipe(8, learning_rate=0.05, regularization=1e-4, grid_updates=("layers",), grid_update_every=20)
    history = fit(net, FunctionTransformer(), x, labels, recipe, device=accelerator.device, monitor=(x, labels))
    assert history.curve[-1]["accuracy"] > 90
    inputs = torch.tensor(x, device=accelerator.device)
    assert net.prune(inputs)(inputs).device.type == accelerator.device.type


def test_scores_agree_with_the_cpu(accelerator):
    pytest.importorskip("cv2")
    net, images = KAN([72, 5, 2]), np.random.default_rng(0).integers(256, size=(5, 6, 6), dtype=np.uint8)
    expected = pfs_lib.contribution_scores(net, images)
    np.testing.assert_allclose(pfs_lib.contribution_scores(net.to(accelerator.device), images), expected, atol=1e-5)


def test_the_classifier_trains_there_and_comes_back_to_the_cpu(accelerator):
    pytest.importorskip("cv2")
    images, labels = np.zeros((40, 12, 12), np.uint8), np.arange(40) % 2
    images[::2, 5:7, 2:10] = images[1::2, 2:10, 5:7] = 200
    classifier = pfs_lib.PFSKANClassifier(hidden=(8,), epochs=6, device=accelerator.device).fit(images, labels)
    assert accelerator.waits and all(parameter.is_cpu for parameter in classifier.network_.parameters())
    assert classifier.score(images, labels) == 1
