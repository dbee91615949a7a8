"""The study's own methods: the solver, and the further readings of the pixel list."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from pfs_lib import EdgeFuseTrim, KANLinear, PixelList
from pfs_lib.data.samples import embedded_digits
from pfs_lib.kan import splines
from pfs_lib.pixels.encoding import PADDING, encode_pixels
from study.readings import EdgeMapList, KeyPixelsInPlace
from study.solving import Solver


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
