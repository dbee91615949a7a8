"""`KANLinear` computes the formula, on both of its paths."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from torch.testing import assert_close

from pfs_lib import KAN, KANLinear
from pfs_lib.kan import dispatch, splines
from tests.kan_reference import misplaced, scipy_activations, scrambled


@pytest.mark.parametrize("order", [0, 1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_agrees_with_scipy_inside_and_outside_the_grid(order, dtype):
    layer = scrambled(KANLinear(5, 3, grid_size=7, spline_order=order, grid_range=(-0.5, 2), dtype=dtype), 0.5)
    layer.scaling += torch.rand(2, 5)
    x = 0.7 + 2 * torch.randn(300, 5, dtype=dtype)
    expected, tolerance = scipy_activations(layer, x), 1e-5 if dtype == torch.float32 else 1e-12
    np.testing.assert_allclose(layer(x).detach(), expected.sum(-1), atol=tolerance, rtol=0)
    np.testing.assert_allclose(layer.edge_activations(x).detach(), expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(layer.edge_norms(x).detach(), np.abs(expected).mean(0), atol=tolerance, rtol=0)
    np.testing.assert_allclose(layer.strongest_edges(x), np.abs(expected).max(1), atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_end_points_knots_and_huge_values_follow_the_formula(dtype):
    layer = scrambled(KANLinear(1, 2, dtype=dtype))
    x = torch.tensor([[0, 1e-40, 0.2, 1, 2.2, 2.6, 5, 79, 81, 200, 1e10, 1e30]], dtype=dtype).T
    x = torch.cat([x, -x])
    np.testing.assert_allclose(layer(x).detach(), scipy_activations(layer, x)[..., 0], atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nan_spoils_its_own_row_and_nothing_else(dtype):
    layer, x = KANLinear(3, 2, dtype=dtype), torch.rand(4, 3, dtype=dtype)
    x[1, 0], x[2, 1], x[2, 2] = torch.nan, torch.inf, -torch.inf
    y = layer(x.requires_grad_())
    y.sum().backward()
    assert y[1].isnan().all() and not y[2].isfinite().any()
    assert_close(y[[0, 3]], layer(x[[0, 3]]))
    assert x.grad[[0, 3]].isfinite().all()
    assert layer.strongest_edges(x)[1].isnan().tolist() == [True, False, False]


@given(
    rows=st.sampled_from([0, 1, 2, 33, 513, 1030]),
    n_in=st.integers(1, 40),
    n_out=st.sampled_from([1, 10, 16, 17, 32, 33, 64, 70, 130]),
    grid_size=st.integers(1, 20),
    input_gradient=st.booleans(),
    threads=st.integers(1, 2),
)
def test_kernels_agree_with_the_plain_formula(rows, n_in, n_out, grid_size, input_gradient, threads):
    torch.manual_seed(rows + n_in)
    fast = scrambled(KANLinear(n_in, n_out, grid_size))
    misplaced(fast)
    plain, x, results = copy.deepcopy(fast).double(), 1.5 * torch.randn(rows, n_in), []
    upstream, previous = torch.randn(rows, n_out), torch.get_num_threads()
    torch.set_num_threads(threads)
    for layer in (fast, plain):
        inputs = x.to(layer.grid.dtype, copy=True).requires_grad_(input_gradient)
        y, wanted = layer(inputs), [*layer.parameters(), inputs][: 3 + input_gradient]
        gradients = torch.autograd.grad(y, wanted, upstream.to(y))
        results.append([y, layer.edge_norms(inputs), layer.strongest_edges(inputs), *gradients])
    torch.set_num_threads(previous)
    for ours, expected in zip(*results, strict=True):
        assert_close(ours.double(), expected, rtol=0, atol=1e-5 * max([1, *expected.abs().flatten().tolist()]))


@pytest.mark.parametrize("input_gradient", [False, True])
def test_kernel_gradients_of_the_regulariser_agree_with_the_plain_formula(input_gradient, two_threads):
    fast, x, results = misplaced(scrambled(KANLinear(21, 70))), torch.randn(300, 21), []
    for layer in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(layer.grid.dtype, copy=True).requires_grad_(input_gradient)
        results.append(
            torch.autograd.grad(layer.regularization_loss(inputs), [*layer.parameters(), inputs][: 3 + input_gradient])
        )
    assert_close(*results, check_dtype=False, atol=1e-5, rtol=1e-4)


def test_float32_on_the_cpu_takes_the_kernels(monkeypatch):
    monkeypatch.setattr(splines, "local_bases", None)
    net, x = KAN([4, 3, 2]), torch.rand(5, 4)
    (net(x).sum() + net.regularization_loss(x)).backward()
    assert all(parameter.grad.any() for parameter in net.parameters())


def test_the_plain_formula_gives_the_same_in_chunks(monkeypatch):
    layer, x = KANLinear(4, 3, dtype=torch.float64), torch.randn(50, 4, dtype=torch.float64)

    def results():
        gradients = torch.autograd.grad(layer(x).square().sum() + layer.regularization_loss(x), layer.parameters())
        return [layer(x), layer.edge_norms(x), layer.strongest_edges(x), *gradients]

    whole = results()
    monkeypatch.setattr(dispatch, "PLAIN_CHUNK", 300)
    assert_close(results(), whole)


def test_gradcheck_with_several_samples_in_one_cell():
    layer = scrambled(KANLinear(2, 2, dtype=torch.float64))
    x = torch.tensor([[0.01, 0.02], [0.03, 0.02], [0.05, -1.7], [3.0, 0.11]], dtype=torch.float64, requires_grad=True)

    def call(x, *weights):
        return torch.func.functional_call(layer, dict(zip(dict(layer.named_parameters()), weights, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x, *layer.parameters()))
    assert torch.autograd.gradgradcheck(call, (x, *layer.parameters()))


def test_second_derivatives_work_on_the_fast_path():
    fast, x, results = scrambled(KAN([2, 3, 1]), 0.5), torch.rand(6, 2), []
    for net in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(net.layers[0].grid.dtype, copy=True).requires_grad_()
        (slope,) = torch.autograd.grad(net(inputs).sum(), inputs, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), [inputs, *net.parameters()]))
    assert_close(*results, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_leading_dimensions_empty_batches_and_strided_input():
    layer, x = KANLinear(4, 3), torch.randn(4, 5, 2).permute(2, 1, 0)
    assert_close(layer(x), layer(x.reshape(10, 4)).reshape(2, 5, 3))
    assert_close(layer(x[0]), layer(x[0].contiguous()))
    assert_close(layer(x[1, 2]), layer(x)[1, 2])
    assert_close(layer.edge_activations(x).sum(-1), layer(x))
    assert layer(x[:0]).shape == (0, 5, 3)
    assert layer.edge_activations(x[:0]).shape == (0, 5, 3, 4)


def test_the_output_can_be_changed_in_place():
    layer = KANLinear(4, 3)
    layer(torch.randn(5, 4)).relu_().sum().backward()
    assert layer.coefficients.grad.any()


def test_scores_do_not_depend_on_the_batch(two_threads):
    layer, x = KANLinear(50, 70), torch.randn(1100, 50)
    chunks = [layer.strongest_edges(rows) for rows in x.split([1, 99, 1000])]
    assert torch.equal(torch.cat(chunks), layer.strongest_edges(x))


@pytest.mark.parametrize("x", [torch.zeros(2, 5), torch.zeros(()), torch.zeros(2, 4, dtype=torch.uint8)])
def test_a_wrong_input_is_named(x):
    with pytest.raises(ValueError, match=r"\(\.\.\., 4\); got torch"):
        KANLinear(4, 3)(x)


def test_weights_of_the_wrong_shape_never_reach_the_kernels():
    layer = KANLinear(4, 3)
    layer.base_weight = torch.nn.Parameter(torch.zeros(2, 3))
    with pytest.raises(ValueError, match="shapes"):
        layer(torch.zeros(1, 4))


@pytest.mark.parametrize(
    "settings", [{"grid_size": 0}, {"spline_order": -1}, {"grid_range": (1, 1)}, {"grid_range": (0, float("inf"))}]
)
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KANLinear(4, 3, **settings)


@pytest.mark.parametrize("build", [KANLinear, lambda *args: KAN(args[:2], *args[2:])])
@pytest.mark.parametrize("settings", [(True,), (False,), (5, True), (2.5,)])
def test_a_bias_flag_or_a_fraction_is_not_taken_for_a_spline_setting(build, settings):
    with pytest.raises(ValueError, match="bias=True" if isinstance(settings[-1], bool) else "whole number"):
        build(4, 4, *settings)


def test_a_bias_is_added_trained_and_reset():
    layer, x = scrambled(KANLinear(4, 3, bias=True)), torch.randn(2, 5, 4)
    assert_close(layer(x), layer.edge_activations(x).sum(-1) + layer.bias)
    layer(x).sum().backward()
    assert layer.bias.grad.tolist() == [10, 10, 10]
    layer.reset_parameters()
    assert not layer.bias.any() and KANLinear(4, 3).bias is None


@pytest.mark.parametrize("n_out", [1, 16, 17, 70])
def test_infinite_inputs_give_the_same_on_both_paths(n_out):
    fast, x = scrambled(KANLinear(3, n_out)), torch.tensor([[torch.inf, 0.5, -torch.inf], [0.1, 0.2, 0.3]])
    plain = copy.deepcopy(fast).double()
    assert fast.strongest_edges(x)[0, 0] == torch.inf
    for method, rows in (("strongest_edges", x), ("edge_norms", x), ("forward", x.clamp_min(0))):
        ours, expected = getattr(fast, method)(rows), getattr(plain, method)(rows.double())
        assert_close(ours, expected.float(), equal_nan=True)


@pytest.mark.parametrize("order", [0, 1, 3, 4])
def test_every_derivative_is_exact_on_the_knots_too(order):
    layer = scrambled(KANLinear(1, 1, grid_size=4, spline_order=order))
    layer.base_weight.data.zero_()
    x = torch.tensor([[-1.0], [-0.5], [0], [0.3], [0.5]])
    coefficients = (layer.coefficients * layer.spline_weight).detach().flatten().double()
    spline = BSpline(-1 + np.arange(-order, 5 + order) / 2, coefficients, order)
    for dtype in (torch.float32, torch.float64):
        inputs = x.to(dtype, copy=True).requires_grad_()
        y = layer.to(dtype)(inputs)
        for count in range(1, order + 2):
            (y,) = torch.autograd.grad(y.sum(), inputs, create_graph=True)
            np.testing.assert_allclose(y.detach(), spline(x, count), atol=1e-4, rtol=1e-5)


def test_second_derivatives_of_a_layer_that_is_applied_twice():
    fast, x, results = misplaced(scrambled(KANLinear(2, 2), 0.5)), torch.rand(6, 2), []
    for layer in (fast, copy.deepcopy(fast).double()):
        inputs = x.to(layer.grid.dtype, copy=True).requires_grad_()
        slopes = torch.autograd.grad(layer(layer(inputs)).sum(), [inputs, *layer.parameters()], create_graph=True)
        penalty = sum(slope.square().sum() for slope in slopes)
        results.append([*slopes, *torch.autograd.grad(penalty, [inputs, *layer.parameters()])])
    assert_close(*results, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_a_first_call_in_inference_mode_does_not_spoil_training():
    layer, x = KANLinear(2, 2, grid_size=37, dtype=torch.float64), torch.rand(3, 2, dtype=torch.float64)
    with torch.inference_mode():
        layer(x)
    layer(x.requires_grad_()).sum().backward()
    assert x.grad.all()


@pytest.mark.parametrize("n_out", [12, 20, 52])
def test_a_nan_input_spoils_only_its_own_weights_gradients(n_out):
    layer, x = KANLinear(40, n_out), torch.rand(3, 40)
    x[0, 0] = torch.nan
    layer(x).sum().backward()
    assert layer.base_weight.grad.isnan().any(1).tolist() == [True] + [False] * 39
