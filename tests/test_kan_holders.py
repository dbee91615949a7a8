"""A change of grid leaves every holder of the parameters right, or raises."""

import copy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn, optim
from torch.nn.utils import parametrize, prune
from torch.optim import swa_utils
from torch.testing import assert_close

from pfs_lib import KAN, KANLinear
from tests.kan_reference import scrambled, train

CHANGES = {
    "fit_grid": lambda net, x, **given: net.fit_grid(x, **given),
    "update_grid": lambda net, x, **given: net.update_grid(x, **given),
    "refine": lambda net, x, **given: net.refine(10, **given),
}
every_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@pytest.fixture
def x():
    return 3 * torch.rand(100, 2) - 1.5


@every_change
@pytest.mark.parametrize(
    "build", [partial(optim.AdamW, lr=0.01, fused=True), partial(optim.LBFGS, max_iter=2)], ids=["AdamW", "L-BFGS"]
)
def test_an_optimizer_that_is_not_given_goes_on_as_one_that_is(change, build, x):
    def run(given):
        net = scrambled(KAN([2, 1]), 0.3)
        optimizer = build(net.parameters())

        def loss():
            optimizer.zero_grad()
            value = (net(x) - x[:, :1].sin()).square().mean()
            value.backward()
            return value

        held = optimizer.step(loss)  # keeps its graph alive, as a loop does
        change(net, x, optimizer=optimizer if given else None)
        before = net.layers[0].coefficients.detach().clone()
        optimizer.step(loss)
        assert loss() < held and not torch.equal(net.layers[0].coefficients, before)
        return net.state_dict()

    assert_close(run(given=False), run(given=True), atol=0, rtol=0)


def test_each_layers_own_optimizer_follows_a_refinement_or_a_refined_checkpoint(x):
    net = KAN([2, 3, 1])
    optimizers = [optim.Adam(layer.parameters(), fused=True) for layer in net.layers]
    for change in (lambda: net.refine(10, optimizers[0]), lambda: net.load_state_dict(KAN([2, 3, 1], 7).state_dict())):
        for optimizer in optimizers:
            train(net, x, x[:, :1], 1, optimizer)
        change()
        for layer, optimizer in zip(net.layers, optimizers, strict=True):
            assert optimizer.state[layer.coefficients]["exp_avg"].shape == layer.coefficients.shape


def test_a_list_of_parameters_and_a_hook_stay_valid(x):
    layer, shapes = KANLinear(2, 1), []
    held = list(layer.parameters())
    layer.coefficients.register_hook(lambda grad: shapes.append(grad.shape))
    layer.refine(10)
    layer(x).sum().backward()
    assert shapes == [(2, 13, 1)] and all(parameter.grad.any() for parameter in held)


@every_change
def test_a_backward_pass_from_before_the_change_raises(change, x):
    layer = scrambled(KANLinear(2, 1))
    loss = layer(x).sum()
    change(layer, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_change
@pytest.mark.parametrize("use_buffers", [False, True])
def test_an_average_follows_and_a_plain_copy_does_not(change, use_buffers, x):
    net = scrambled(KAN([2, 1]))
    average, snapshot = swa_utils.AveragedModel(net, use_buffers=use_buffers), copy.deepcopy(net)
    average.update_parameters(net)
    before = net(x)
    change(net, x)
    average.update_parameters(net)
    assert_close(average(x), net(x))
    assert torch.equal(snapshot(x), before)


def test_a_compiled_model_follows(x):
    net = scrambled(KAN([2, 1]))
    compiled = torch.compile(net, backend="aot_eager")
    compiled(x)
    net.update_grid(x)
    net.refine(10)
    assert_close(compiled(x), net(x))


@every_change
@pytest.mark.parametrize("holder", ["mask", "parametrisation", "tie"])
def test_coefficients_that_cannot_follow_are_refused(change, holder, x):
    layer, other = scrambled(KANLinear(2, 2)), KANLinear(2, 2)
    if holder == "mask":
        prune.l1_unstructured(layer, "coefficients", 0.5)
    elif holder == "parametrisation":
        parametrize.register_parametrization(layer, "coefficients", nn.Tanh())
    else:
        other.coefficients = layer.coefficients
    before = layer(x)
    with pytest.raises(RuntimeError, match="Share the whole layer" if holder == "tie" else "before you apply"):
        change(layer, x)
    assert torch.equal(layer(x), before)


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_ranks_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-m", "tests.kan_ranks", (tmp_path / "meeting").as_uri()]
    start = partial(subprocess.Popen, cwd=Path(__file__).parents[1], stderr=subprocess.PIPE, text=True)
    ranks = [start([*command, rank]) for rank in "01"]
    try:
        errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)


@every_change
def test_training_goes_on_after_a_change_in_inference_mode(change, x):
    net, y = KAN([2, 3, 1]), x[:, :1].sin()
    optimizer = optim.Adam(net.parameters(), 0.03)
    before = train(net, x, y, 3, optimizer)
    with torch.inference_mode():
        change(net, x)
    assert train(net, x, y, 20, optimizer) < before
