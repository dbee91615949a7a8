import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from torch import nn

from pfs_lib import KAN, KANConv1d, KANConv2d, KANConv3d, KANLinear, plot_edges
from tests.kan_reference import gas, scipy_edges, scrambled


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


def test_a_small_kan_is_a_network_with_each_function_on_its_edge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, (x, _) = KAN([2, 3, 1]), gas()
    net.fit_grid(x)
    first = scrambled(net).layers[0]
    (axes,) = plot_edges(net, x).axes
    lines = [box.lines[0] for box in axes.child_axes]
    assert len(lines) == 9 and not list(tmp_path.iterdir())
    for line, (i, j) in zip(lines, np.ndindex(2, 3), strict=False):
        np.testing.assert_allclose(line.get_ydata(), scipy_edges(first, i, line.get_xdata())[:, j], atol=1e-4)
    assert (
        np.argsort([line.get_alpha() for line in lines[:6]]).tolist()
        == first.edge_norms(x).T.flatten().argsort().tolist()
    )


def test_a_large_kan_shows_each_layers_strongest_edges():
    figure = plot_edges(KAN([40, 10, 2]), torch.rand(50, 40))
    assert [part.get_suptitle() for part in figure.subfigs] == ["layers.0: KANLinear", "layers.1: KANLinear"]
    assert [len(part.axes) for part in figure.subfigs] == [3, 3]


@pytest.mark.parametrize(
    ("build", "kernel", "layout"),
    [(KANConv1d, (5,), (1, 5)), (KANConv2d, (2, 3), (2, 3)), (KANConv3d, (2, 2, 2), (2, 4))],
)
def test_a_convolution_is_laid_out_as_its_strongest_kernel(build, kernel, layout):
    conv = build(4, 4, kernel, groups=2)
    conv.base_weight.data.view(4, -1, 2)[3] = 10
    figure = plot_edges(conv, torch.rand(2, 4, *[6] * len(kernel)))
    assert figure.axes[0].get_subplotspec().get_geometry()[:2] == layout
    assert all("channel 3" in axes.get_xlabel() and list(curves(axes)) == [2, 3] for axes in figure.axes)


def test_any_model_is_drawn_and_left_as_it_was():
    model = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(5), KANConv1d(5, 2, 3), nn.Flatten(), KANLinear(4, 2))
    model[4].eval()
    figure = plot_edges(model, torch.randint(9, (20, 5)))
    assert [part.get_suptitle() for part in figure.subfigs] == ["2: KANConv1d", "4: KANLinear"]
    assert model[1].training and not model[4].training and model[1].num_batches_tracked == 0
    with pytest.raises(ValueError, match="Linear has none"):
        plot_edges(nn.Linear(2, 2), torch.zeros(1, 2))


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
