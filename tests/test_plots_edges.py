import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

from pfs_lib.kan.conv import KANConv2d
from pfs_lib.kan.linear import KANLinear
from pfs_lib.plots.edges import plot_edges


@pytest.fixture(autouse=True)
def _seeded_and_closed():
    torch.manual_seed(0)
    yield
    plt.close("all")


def curves(axes):
    return {int(line.get_label()): line.get_xydata() for line in axes.lines if line.get_label().isdigit()}


def test_curves_are_the_layers_edges_outside_the_grid_too():
    layer = KANLinear(2, 3)
    layer.coefficients.data.normal_()
    layer.update_grid(torch.tensor([[0.0, 2.0]]))
    figure = plot_edges(layer, np.random.default_rng(0).uniform(-1, 1, (50, 2)), span=(-4, 4))
    expected = layer.edge_activations(torch.linspace(-4, 4, 200).unsqueeze(1).expand(-1, 2)).detach()
    assert [[line.get_xdata()[0] for line in axes.lines[:2]] for axes in figure.axes] == [[-1, 1], [-1, 2]]
    for i, axes in enumerate(figure.axes):
        drawn = np.stack([curves(axes)[j][:, 1] for j in range(3)], 1)
        np.testing.assert_allclose(drawn, expected[:, :, i], atol=1e-5)


def test_a_convolutions_curves_sum_to_its_output_on_a_flat_image():
    layer = KANConv2d(2, 3, (1, 2))
    figure = plot_edges(layer, torch.rand(4, 2, 5, 6), span=(-1, 0.5))
    assert figure.axes[-1].get_xlabel() == "x: channel 1, kernel entry (0, 1)"
    sums = [sum(curves(axes)[j][-1, 1] for axes in figure.axes) for j in range(3)]
    np.testing.assert_allclose(sums, layer(torch.full((2, 1, 2), 0.5)).detach().flatten(), atol=1e-5)


def test_a_wide_layer_shows_only_its_strongest_edges():
    layer = KANLinear(1568, 128)
    layer.base_weight.data[1000, 77] = layer.base_weight.data[3, 5] = 10
    figure = plot_edges(layer, torch.rand(2000, 1568), n_inputs=2, n_edges=1)
    shown = {axes.get_xlabel(): list(curves(axes)) for axes in figure.axes}
    assert shown == {"x: input 3": [5], "x: input 1000": [77]}


def test_the_default_range_covers_the_grid_and_the_data():
    (axes,) = plot_edges(KANLinear(1, 1), torch.tensor([[0.0], [3.0]])).axes
    assert curves(axes)[0][[0, -1], 0].tolist() == [-1, 3]


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (torch.zeros(0, 2), {}, "at least one input"),
        (torch.full((1, 2), torch.nan), {}, "finite"),
        (torch.zeros(1, 3), {}, "shape"),
        (torch.zeros(1, 2, dtype=torch.uint8), {}, "floats"),
        (torch.zeros(1, 2), {"span": (1, 1)}, "low < high"),
        (torch.zeros(1, 2), {"n_edges": 0}, "≥ 1"),
    ],
)
def test_bad_input_is_named(x, settings, message):
    with pytest.raises(ValueError, match=message):
        plot_edges(KANLinear(2, 2), x, **settings)
