"""The regulariser and pruning."""

import pickle

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from torch import nn
from torch.testing import assert_close

from pfs_lib import KAN, KANConv2d, KANLinear
from pfs_lib.kan.recording import layer_inputs
from tests.kan_reference import misplaced, scipy_activations, scrambled


def test_the_regulariser_is_l1_and_entropy_of_the_activations_in_all_layers():
    net, x = scrambled(KAN([3, 4, 2])), torch.randn(40, 3)
    norms = [
        np.abs(scipy_activations(*pair)).mean(0).ravel() for pair in zip(net.layers, (x, net.layers[0](x)), strict=True)
    ]
    expected = sum(2 * layer.sum() + 3 * entropy(layer) for layer in norms)
    assert net.regularization_loss(x, l1=2, entropy=3).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("zeroed", [0, slice(None)], ids=["edge", "layer"])
def test_the_regulariser_is_finite_at_zero(dtype, zeroed):
    for layer, x in ((KANLinear(3, 2), torch.randn(9, 3)), (KANConv2d(2, 2, 2), torch.randn(2, 2, 4, 4))):
        layer.base_weight.data[zeroed, zeroed] = layer.spline_weight.data[zeroed, zeroed] = 0
        loss = layer.to(dtype).regularization_loss(x.to(dtype))
        loss.backward()
        assert loss.isfinite() and all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_pruning_drops_nodes_with_no_way_in_or_out():
    net, x = scrambled(KAN([3, 5, 4, 2])), torch.randn(50, 3)
    net.update_grid(x)
    net.layers[1].refine(10)
    first, second, third = net.layers
    for weights in (first.base_weight.data[:, 1], first.spline_weight.data[:, 1], second.spline_weight.data[1]):
        weights.zero_()
    for layer, node in ((second, 3), (third, 0)):
        layer.base_weight.data[node] = layer.spline_weight.data[node] = 0
    with layer_inputs(net):
        pruned = pickle.loads(pickle.dumps(net.prune(x)))
    assert (pruned.widths, net.widths) == ([3, 3, 3, 2], [3, 5, 4, 2])
    assert_close(pruned(x), net(x), atol=1e-4, rtol=1e-4)
    assert net.prune(x, threshold=1e9).widths == [3, 1, 1, 2]


def test_train_prune_refine_and_train_again():
    x = 2 * torch.rand(256, 2) - 1
    target = torch.sin(3 * x[:, :1]) + x[:, 1:] ** 2

    def train(net, weight):
        optimizer = torch.optim.Adam(net.parameters(), 0.02)
        for _ in range(300):
            optimizer.zero_grad()
            error = (net(x) - target).square().mean()
            (error + weight * net.regularization_loss(x)).backward()
            optimizer.step()
        return error.item()

    net = KAN([2, 8, 1])
    regularised_error = train(net, 0.01)
    pruned = net.prune(x, threshold=0.05)
    pruned.refine(10)
    assert pruned.widths[1] < 8
    assert train(pruned, 0) < min(regularised_error, 1e-2)


@pytest.mark.parametrize("training", [False, True])
def test_pruning_keeps_the_mode_the_frozen_weights_the_biases_and_the_scaling(training):
    net, x = scrambled(KAN([2, 3, 2], bias=True)).train(training), torch.randn(50, 2)
    misplaced(net.layers[0]).requires_grad_(False)
    misplaced(net.layers[1]).spline_weight.requires_grad = False
    generator = torch.get_rng_state()
    pruned = net.prune(x)
    assert torch.equal(torch.get_rng_state(), generator)
    assert {module.training for module in pruned.modules()} == {training}
    assert [p.requires_grad for p in pruned.parameters()] == [p.requires_grad for p in net.parameters()]
    assert torch.equal(pruned(x), net(x))
    scrambled(pruned, 0)
    assert all(parameter.all() for parameter in net.parameters())


def test_layer_inputs_reaches_into_any_model():
    model, x = nn.Sequential(KANConv2d(1, 2, 3), nn.Flatten(), KANLinear(8, 1)), torch.randn(3, 1, 4, 4)
    with layer_inputs(model) as seen:
        model(x)
        model[0](x=x)
    assert_close(seen[model[2]], model[:2](x))
    model(2 * x)
    assert seen[model[0]] is x


def test_a_layer_that_is_used_twice_is_regularised_on_both_its_inputs():
    net, x = KAN([2, 2, 2]), torch.rand(9, 2)
    layer = net.layers[1] = net.layers[0]
    assert_close(net.regularization_loss(x), layer.regularization_loss(x) + layer.regularization_loss(layer(x)))
