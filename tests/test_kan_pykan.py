"""Networks carried to pykan and back."""

import random

import kan
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pfs_lib import KAN
from tests.kan_reference import gas, scrambled, train

pytestmark = pytest.mark.filterwarnings("error:pykan's adaptive")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def theirs(widths, **settings):
    return kan.KAN(widths, **{"grid": 5, "noise_scale": 3, "auto_save": False} | settings)


@pytest.mark.parametrize("order", [1, 3])
def test_agrees_with_pykan_and_leaves_no_trace(order, tmp_path, capsys):
    net, x = scrambled(KAN([3, 5, 2], spline_order=order), 0.4), 1.5 * torch.randn(200, 3)
    net.update_grid(x[:20])
    net.layers[0].refine(10)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    twin = net.to_pykan()
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out
    assert_close(twin(x), net(x), atol=1e-5, rtol=0)
    twin(x).sum().backward()
    net(x).sum().backward()
    assert_close(twin.act_fun[0].coef.grad.mT, net.layers[0].coefficients.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"k": 1, "grid_range": [0, 3]}, {"base_fun": "zero"}])
def test_uniform_grids_arrive_exactly_with_masks_and_affine_maps(settings):
    model, x = theirs([3, 4, 2], **settings), 1.5 * torch.randn(200, 3)
    model.act_fun[0].mask[1, 2] = 0
    for maps in (model.node_scale, model.node_bias, model.subnode_scale, model.subnode_bias):
        for values in maps:
            values.data += 0.3 * torch.randn_like(values)
    net = KAN.from_pykan(model)
    assert net.widths == [3, 4, 2] and net.refit_error == 0
    assert_close(net(x), model(x), atol=1e-5, rtol=1e-5)
    before = model(x)
    train(net, x, x[:, :2], steps=2)
    assert torch.equal(model(x), before)


def test_adaptive_grids_are_refitted_and_the_error_is_told():
    model, x = theirs([2, 1]), torch.randn(2000, 2) * torch.tensor([1, 3])
    model.update_grid(x)
    model.act_fun[0].coef.data.normal_()
    errors = []
    for tolerance in (0.1, 1e-3):
        with pytest.warns(UserWarning, match="RMS error"):
            net = KAN.from_pykan(model, tolerance)
        change = (net(x) - model(x)).square().mean().sqrt().item()
        assert net.refit_error == pytest.approx(change / 2**0.5, rel=0.5)  # an output sums two edges
        errors.append(change / model(x).std())
    assert errors[1] < 1e-3 < errors[0] < 0.1


def test_a_model_that_pykan_trained_and_pruned_arrives():
    model, x = theirs([3, 4, 1], noise_scale=0.3), torch.rand(300, 3)
    x[:, 2] = x[:, 2].round()
    y = x[:, :1] * x[:, 1:2] + x[:, 2:]
    model.fit({"train_input": x, "train_label": y, "test_input": x, "test_label": y}, steps=2)
    model = model.prune_node(active_neurons_id=[[0, 1, 3]], log_history=False)
    with pytest.warns(UserWarning, match="refitted"):
        net = KAN.from_pykan(model)
    assert net.widths == [3, 3, 1]
    assert_close(net(x), model(x), atol=2e-3, rtol=0)


def test_what_a_kan_cannot_hold_is_refused():
    symbolic = theirs([2, 1])
    symbolic.fix_symbolic(0, 1, 0, "sin", fit_params_bool=False, verbose=False)
    refusals = {
        r"unfix_symbolic\(0, 1, 0\)": symbolic,
        "multiplication": theirs([2, [1, 1], 1]),
        "base function": theirs([2, 1], base_fun="identity"),
    }
    for message, model in refusals.items():
        with pytest.raises(ValueError, match=message):
            KAN.from_pykan(model)
    with pytest.raises(TypeError, match="pykan model"):
        KAN.from_pykan(KAN([2, 1]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-6)])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_round_trip_keeps_the_function_the_shape_and_the_flags(fitted, dtype, tolerance):
    net, x = KAN([2, 3, 2], bias=True, dtype=dtype), (gas()[0] if fitted else torch.randn(400, 2)).to(dtype)
    if fitted:
        net.fit_grid(x[:5])  # so that the other rows reach beyond the grids
    scrambled(net, 0.3).eval().layers[0].base_weight.requires_grad = False
    twin = net.to_pykan()
    back = KAN.from_pykan(twin)
    assert_close(twin(x), net(x), atol=tolerance, rtol=tolerance)
    assert_close(back(x), net(x), atol=tolerance, rtol=tolerance)
    assert back.widths == net.widths and not back.training
    assert [p.requires_grad for p in back.parameters()] == [p.requires_grad for p in net.parameters()]


def test_pykan_finds_a_formula_in_the_users_units():
    net, x = KAN([1, 1]), torch.linspace(290, 310, 100)[:, None]
    net.fit_grid(x)
    train(net, x, torch.sin((x - 300) / 5))
    twin = net.to_pykan()
    twin(x)
    twin.fix_symbolic(0, 0, 0, "x", verbose=False)
    twin.fix_symbolic(1, 0, 0, "sin", verbose=False)
    (formula,), (kelvins,) = twin.symbolic_formula(["T"])
    for value in (293, 300, 306):
        assert float(formula.subs(kelvins, value)) == pytest.approx(np.sin((value - 300) / 5), abs=0.05)
