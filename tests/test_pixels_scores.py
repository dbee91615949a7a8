"""Contribution scores, against Eq. 9–11 written out on a layer's edge activations."""

import numpy as np
import pytest
import torch

from pfs_lib.kan.network import KAN
from pfs_lib.pixels import scores
from pfs_lib.pixels.encoding import encode_pixels
from pfs_lib.pixels.scores import ScoreThreshold, TopScores, contribution_scores
from tests.kan_reference import scrambled

IMAGES = np.random.default_rng(0).integers(256, size=(7, 4, 5, 3), dtype=np.uint8)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return KAN([IMAGES[0].size * 2, 6, 2])


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize("target", [torch.float32, torch.float64, CUDA], ids=str)
def test_a_score_is_the_strongest_edge_of_a_pixels_inputs(images, target):
    torch.manual_seed(0)
    net = KAN([images[0].size * 2, 6, 2])
    edges = net.layers[0].edge_activations(torch.from_numpy(encode_pixels(images))).detach().abs().numpy()
    result = contribution_scores(net.to(target), images)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, edges.reshape(7, 6, 4, 5, -1).max((1, 4)), atol=1e-6)


def test_scores_ignore_the_batch(net, monkeypatch):
    whole = contribution_scores(net, IMAGES)
    assert np.array_equal(contribution_scores(net, IMAGES[3:4]), whole[3:4])
    assert contribution_scores(net, IMAGES[:0]).shape == (0, 4, 5)
    monkeypatch.setattr(scores, "CHUNK_INPUTS", 250)
    assert np.array_equal(contribution_scores(net, IMAGES), whole)


def test_selectors_keep_the_highest_scores(net):
    values = contribution_scores(net, IMAGES)
    threshold = float(np.median(values))
    assert np.array_equal(ScoreThreshold(net, threshold)(IMAGES), values > threshold)
    for mask, value in zip(TopScores(net, 0.25)(IMAGES), values, strict=True):
        assert mask.sum() == 5
        assert value[mask].min() >= value[~mask].max()
    assert not TopScores(net, 0)(IMAGES).any()
    assert TopScores(net, 1)(IMAGES).all()


def test_a_net_of_the_wrong_width_and_bad_settings_are_named(net):
    with pytest.raises(ValueError, match=r"40 inputs.*one with 120"):
        contribution_scores(net, IMAGES[..., 0])
    with pytest.raises(ValueError, match="share"):
        TopScores(net, 15)
    with pytest.raises(ValueError, match="threshold"):
        ScoreThreshold(net, -1)


@pytest.mark.parametrize("baseline", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 3)])
def test_a_centred_score_is_the_largest_change_from_the_baseline(shape, baseline):
    images = np.random.default_rng(0).integers(256, size=(6, *shape), dtype=np.uint8)
    net = scrambled(KAN([2 * images[0].size, 7, 2]))
    before = [parameter.clone() for parameter in net.parameters()]
    plain = encode_pixels(np.zeros_like(images)) + baseline
    edges, at_baseline = (net.layers[0].edge_activations(torch.from_numpy(x)) for x in (encode_pixels(images), plain))
    expected = (edges - at_baseline).abs().amax(1).reshape(6, *shape[:2], -1).amax(-1).detach()
    np.testing.assert_allclose(contribution_scores(net, images, baseline), expected, atol=1e-5)
    assert all(map(torch.equal, before, net.parameters(), strict=True))


def test_centred_scores_refuse_a_grid_that_misses_some_inputs():
    with pytest.raises(ValueError, match=r"cover \[-1, 1\]"):
        contribution_scores(KAN([8, 2], grid_range=(0, 1)), np.zeros((1, 2, 2), np.uint8), baseline=0)
