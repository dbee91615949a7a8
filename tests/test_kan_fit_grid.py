"""`fit_grid` makes a network work on data in any units."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pfs_lib import KAN, KANConv1d, KANConv2d, KANConv3d, KANLinear
from tests.kan_reference import gas, scipy_activations, scrambled, train


def r_squared(net, x, y):
    return 1 - (net(x) - y).square().mean() / y.var()


@pytest.mark.parametrize("widths", [[2, 1], [2, 5, 1]])
@pytest.mark.parametrize("before", ["nothing", "update_grid", "training"])
def test_kelvins_and_pascals(widths, before):
    net, (x, y) = KAN(widths), gas()
    if before == "update_grid":
        net.update_grid(x)
    if before == "training":
        train(net, x, y)
    net.fit_grid(x, keep_function=False if before == "training" else None)
    train(net, x, y)
    assert r_squared(net, *gas()) > 0.99


def test_a_sine_beyond_the_default_grid():
    net, x = KAN([1, 1]), torch.linspace(-3, 3, 200)[:, None]
    net.fit_grid(x)
    assert train(net, x, x.sin()) < 0.01


@given(exponent=st.integers(-20, 20), offset=st.floats(-1e4, 1e4))
def test_an_untrained_network_computes_the_same_in_any_units(exponent, offset):
    torch.manual_seed(0)
    net, x = KAN([3, 4, 2], dtype=torch.float64), torch.randn(100, 3, dtype=torch.float64)
    twin, converted = copy.deepcopy(net), (x + offset) * 10.0**exponent
    net.fit_grid(x)
    twin.fit_grid(converted)
    assert_close(twin(converted), net(x))
    assert_close(twin.float()(converted.float()), net(x).float(), atol=0.02, rtol=0)


def test_each_layers_grid_narrows_or_widens_to_its_own_inputs():
    net, x = KAN([2, 3, 1]), torch.rand(100, 2) * torch.tensor([0.01, 50])
    net.fit_grid(x)
    for layer, inputs in zip(net.layers, (x, net.layers[0](x)), strict=True):
        assert_close(layer.grid, torch.stack(inputs.aminmax(dim=0)))


@pytest.mark.parametrize(("build", "shape"), [(KANConv1d, (30,)), (KANConv2d, (6, 6)), (KANConv3d, (4, 4, 4))])
def test_a_convolution_gets_a_grid_for_each_channel(build, shape):
    conv, x = build(2, 3, 2), torch.rand(8, 2, *shape)
    twin, raw = copy.deepcopy(conv), torch.stack([290 + 20 * x[:, 0], 0.001 * x[:, 1]], 1)
    conv.fit_grid(x)
    twin.fit_grid(raw)
    assert_close(twin(raw), conv(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("outlier", [-9999, 1e12])
@pytest.mark.parametrize("count", [1, 40])
def test_outliers_and_missing_codes_neither_stretch_the_grid_nor_swamp_training(outlier, count):
    net, (x, y) = KAN([2, 1]), gas()
    x[:count, 0], y[:count] = outlier, 0
    net.fit_grid(x)
    assert 290 <= net.layers[0].grid[0, 0] < net.layers[0].grid[1, 0] <= 310
    train(net, x, y)
    assert r_squared(net, *gas()) > 0.99


@pytest.mark.parametrize("value", [0, 1e-30, -7, 101_325, 6e23])
def test_constant_and_binary_columns_do_no_harm(value):
    net, (x, y) = KAN([4, 3, 1]), gas()
    flag = (torch.arange(400) < 8).float()[:, None]
    x, y = torch.cat([x, torch.full_like(flag, value), flag], 1), y + flag
    net.fit_grid(x)
    assert net.layers[0].grid[:, 3].tolist() == [0, 1]
    train(net, x, y)
    assert r_squared(net, x, y) > 0.99


@pytest.mark.parametrize(("frozen", "slope"), [(True, 0.5), (False, 2)])
def test_a_layer_that_trained_only_its_silu_branch_keeps_its_function(frozen, slope):
    layer, x = KANLinear(2, 1), 6 * torch.rand(300, 2) - 1
    layer.coefficients.requires_grad = layer.spline_weight.requires_grad = not frozen
    layer.base_weight.data.fill_(slope)
    before = layer(x)
    layer.fit_grid(x)
    assert_close(layer(x), before, atol=0.05, rtol=0)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_trained_network_keeps_its_function(frozen):
    net, x = KAN([2, 3, 1]), torch.rand(300, 2) / 2
    for layer in net.layers:
        layer.spline_weight.requires_grad = not frozen
    train(net, x, x.prod(1, keepdim=True), steps=20)
    before, stretched = net(x), copy.deepcopy(net)
    assert 0 < net.fit_grid(x) < 1e-3
    assert_close(net(x), before, atol=2e-3, rtol=0)
    stretched.fit_grid(x, keep_function=False)
    assert (stretched(x) - before).abs().max() > 0.05


def test_weights_of_ones_own_on_raw_data_get_a_warning_whose_advice_works():
    net, (x, y) = scrambled(KAN([2, 3, 1]), 0.3), gas()
    with pytest.warns(UserWarning, match="keep_function=False"):
        copy.deepcopy(net).fit_grid(x)
    net.fit_grid(x, keep_function=False)
    train(net, x, y)
    assert r_squared(net, x, y) > 0.99


def test_the_error_counts_what_a_new_scaling_does_to_silu():
    layer, x = scrambled(KANLinear(2, 3)), 30 * torch.randn(500, 2)
    before = scipy_activations(layer, x)
    error = layer.fit_grid(x)
    assert (layer.scaling[1] > 30).all()
    assert error == pytest.approx(((scipy_activations(layer, x) - before) ** 2).mean() ** 0.5, rel=1e-3)


def test_the_placement_is_saved_and_a_released_state_undoes_it():
    net, fresh, (x, _) = KAN([2, 1]), KAN([2, 1]), gas()
    before = net(x)
    released = {name: value.clone() for name, value in net.state_dict().items() if "scaling" not in name}
    net.fit_grid(x)
    fresh.load_state_dict(net.state_dict())
    assert torch.equal(fresh(x), net(x))
    fresh.load_state_dict(released)
    assert torch.equal(fresh(x), before)


@pytest.mark.parametrize(("x", "message"), [(torch.zeros(0, 2), "at least one"), (torch.ones(3, 2) / 0, "finite")])
def test_bad_input_is_named_and_changes_nothing(x, message):
    net = KAN([2, 3, 1])
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(ValueError, match=message):
        net.fit_grid(x)
    assert_close(net.state_dict(), before, atol=0, rtol=0)


def test_a_float32_network_takes_float64_measurements_and_names_an_array():
    net, (x, _) = KAN([2, 3, 1]), gas()
    twin = copy.deepcopy(net)
    net.fit_grid(x)
    twin.fit_grid(x.double())
    assert_close(twin.state_dict(), net.state_dict())
    with pytest.raises(TypeError, match="expected a tensor"):
        net.fit_grid(x.numpy())
