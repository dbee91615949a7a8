"""The study's own methods: the solver, the KKAN authors' grids, and the further readings of the pixel list."""

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from pfs_lib import EdgeFuseTrim, KANConv2d, KANLinear, PixelList
from pfs_lib.data.samples import embedded_digits
from pfs_lib.kan import splines
from pfs_lib.pixels.encoding import PADDING, encode_pixels
from study.authors import QuantileConv, initialise
from study.readings import EdgeMapList, KeyPixelsInPlace
from study.solving import Solver
from tests.kan_reference import scrambled


@pytest.mark.parametrize("penalty", [1e-2, 1e-4])
def test_the_solver_finds_scikit_learns_minimum_to_within_its_gap(penalty):
    layer, x = KANLinear(6, 3), 2 * torch.rand(400, 6) - 1
    labels = (x[:, :3].sin() + x[:, 3:] ** 2 + 0.2 * torch.randn(400, 3)).argmax(1)
    solved = Solver(penalty).solve(layer, x, labels)
    bases = splines.expand(x.double(), layer.grid, layer.scaling, 5, layer.polynomials).flatten(1)
    theirs = LogisticRegression(alpha=penalty * len(x), fit_intercept=False, tol=1e-10, max_iter=5000).fit(
        bases, labels
    )

    def loss(table):
        return float(functional.cross_entropy(bases @ table, labels) + penalty / 2 * table.square().sum())

    ours = splines.fold(layer.coefficients, layer.spline_weight, layer.base_weight).detach().flatten(0, 1).double()
    assert -1e-7 <= loss(ours) - loss(torch.from_numpy(theirs.coef_.T)) <= solved["gap"] < 1e-3


def test_the_authors_grid_moves_only_beyond_its_outer_knots_and_then_to_quantiles():
    start = scrambled(KANConv2d(1, 5, 3, grid_size=10))
    conv, x = QuantileConv(start), 3 * torch.rand(8, 1, 9, 9) ** 2 - 1.5
    even = conv.knots.clone()
    torch.testing.assert_close(conv(x), start(x), atol=1e-4, rtol=0)
    conv.eval()(2 * x)
    assert torch.equal(conv.knots, even)

    y, patches = conv.train()(2 * x), functional.unfold(2 * x, 3).transpose(0, 1).flatten(1)
    shares_below = (patches.unsqueeze(1) < conv.knots[:, 3:-3, None]).float().mean(2)
    assert (shares_below - torch.linspace(0, 1, 11)).abs().max() < 0.06
    expected = functional.silu(patches).T @ conv.base_weight
    for values, knots, coefficients, weight in zip(
        patches, conv.knots, conv.coefficients, conv.spline_weight, strict=True
    ):
        expected = expected + torch.from_numpy(BSpline(knots, coefficients.detach(), 3)(values)) * weight
    torch.testing.assert_close(y.movedim(1, -1).flatten(0, 2), expected.float(), atol=1e-3, rtol=0)


def test_the_authors_first_splines_are_small_at_the_knots():
    layer = KANLinear(50, 4, grid_size=10)
    initialise(layer, noise=0.1)
    values = (
        splines.bases(torch.linspace(-1, 1, 11)[:, None], layer.grid[:, :1], 10, layer.polynomials)[:, 0]
        @ layer.coefficients
    )
    assert 0.0049 < values.abs().max() < 0.00501 and layer.spline_weight.min() < 0 < layer.spline_weight.max()


def test_the_mask_as_intensity_keeps_the_lists_pixels():
    digits = embedded_digits()[0][:20]
    listed, bright = (kind(method="peripheral").transform(digits) for kind in (PixelList, EdgeMapList))
    real = listed[:, ::2] != np.float32(PADDING)
    np.testing.assert_allclose(*((each[:, ::2] - each[:, 1::2])[real] for each in (listed, bright)), atol=1e-6)  # x − y
    assert bright[:, ::2][real].min() >= 0


def test_key_pixels_in_place_at_full_size_are_the_masked_image():
    digits = embedded_digits()[0][:5]
    np.testing.assert_array_equal(
        KeyPixelsInPlace(784).transform(digits), encode_pixels(digits * EdgeFuseTrim()(digits))
    )
