import pickle

import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import BSpline
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from pfs_lib.pixels.controls import AllPixels
from pfs_lib.pixels.fields import FIELDS
from pfs_lib.pixels.spline_pool import SplinePool

EVERY_FIELD = dict(zip(FIELDS, [8, 5, 4, 3, 2, 6, 1, 7, 12], strict=False))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def odd_pixels(images):
    return (images if images.ndim == 3 else images[..., 0]) % 2 == 1


def plain_vectors(image):
    """Each field as a complex image, written out from its definition."""
    image = np.pad(np.atleast_3d(image).astype(float), [(3, 3), (3, 3), (0, 0)], "edge")
    r, g, b = np.broadcast_to(image, (*image.shape[:2], 3)).transpose(2, 0, 1)
    luma, u, v = (77 * r + 150 * g + 29 * b) / 256 - 127.5, r - g, (r + g) / 2 - b

    def at(plane, y, x):
        return np.roll(plane, (-y, -x), (0, 1))[3:-3, 3:-3]

    def smooth(plane):
        return ndimage.correlate(plane, np.outer([1, 2, 1], [1, 2, 1]) / 16)

    def gradient(p, s):
        return at(p, 0, s) - at(p, 0, -s) + 1j * (at(p, s, 0) - at(p, -s, 0))

    def bend(p, s):
        cross = at(p, s, s) + at(p, -s, -s) - at(p, s, -s) - at(p, -s, s)
        return at(p, 0, s) + at(p, 0, -s) - at(p, s, 0) - at(p, -s, 0) + 0.5j * cross

    def peak(p, s):
        return 4 * at(p, 0, 0) - at(p, 0, s) - at(p, 0, -s) - at(p, s, 0) - at(p, -s, 0)

    vectors = {
        "edge": gradient(luma, 1),
        "wide_edge": gradient(smooth(luma), 2),
        "line": bend(luma, 1),
        "wide_line": bend(smooth(luma), 2),
        "spot": peak(luma, 1) + 1j * peak(smooth(luma), 2),
        "shade": at(luma, 0, 0) + 0.5j * peak(smooth(luma), 2),
    }
    if image.shape[2] == 3:
        vectors["red_green_edge"], vectors["yellow_blue_edge"] = gradient(smooth(u), 1), gradient(smooth(v), 1)
        vectors["hue"] = at(u + 1j * v, 0, 0)
    return vectors


def plain_votes(image, cells):
    """(H, W, cells, cells, K): what each pixel adds to each feature."""
    channels = []
    for name, vector in plain_vectors(image).items():
        bins = EVERY_FIELD[name]
        position = np.angle(vector) / (2 * np.pi) % 1 * bins
        for k in range(bins):
            channels.append(abs(vector) * sum(np.maximum(1 - abs(position - k - lap), 0) for lap in (0, bins)))
    spline = BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    rows, columns = (
        np.nan_to_num(spline((np.arange(n)[:, None] + 0.5) / n * cells - np.arange(cells) - 0.5)) * cells / n
        for n in image.shape[:2]
    )
    return np.einsum("kyx,yx,yi,xj->yxijk", channels, odd_pixels(image[None])[0], rows, columns)


@pytest.mark.parametrize("shape", [(28, 28), (9, 17, 3), (40, 7, 1), (1, 1), (2, 3, 3)])
@pytest.mark.parametrize("cells", [3, 7])
def test_histograms_follow_the_plain_formula(shape, cells):
    images = noise(3, *shape)
    expected = [plain_votes(image, cells).sum(axis=(0, 1)) for image in images]
    found = SplinePool(odd_pixels, cells, EVERY_FIELD).histograms(images)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.max(expected))


@pytest.mark.parametrize("shape", [(14, 14), (9, 17, 3)])
def test_attribution_is_in_proportion_to_the_votes(shape):
    images = noise(2, *shape)
    pool = SplinePool(odd_pixels, 3, EVERY_FIELD).fit(images)
    sums = pool.histograms(images)
    weights = np.random.default_rng(1).normal(size=sums.shape) * (sums > 0.1)
    maps = pool.attribute(images, weights.reshape(2, -1))
    for image, weight, found in zip(images, weights, maps, strict=True):
        votes = plain_votes(image, 3)
        expected = np.einsum("yxijk,ijk->yx", votes, weight / (votes.sum(axis=(0, 1)) + 1e-30))
        np.testing.assert_allclose(found, expected, atol=5e-3)
    assert not maps[~odd_pixels(images)].any()
    np.testing.assert_allclose(maps.sum(axis=(1, 2)), weights.sum(axis=(1, 2, 3)), atol=1e-3)


def test_features_are_standardised_roots_of_the_histograms():
    images = noise(20, 12, 12)
    pool = SplinePool(odd_pixels, 4, {"edge": 8, "line": 4})
    fields = np.split(pool.histograms(images).astype(float), [8], axis=3)
    roots = np.sqrt(np.concatenate([f / np.sqrt(f.sum(axis=(1, 2, 3), keepdims=True) + 1) for f in fields], axis=3))
    expected = (roots - roots.mean(axis=(0, 1, 2))) / (3 * roots.std(axis=(0, 1, 2)))
    np.testing.assert_allclose(pool.fit_transform(images), expected.reshape(20, -1), atol=1e-5)


def test_features_depend_on_the_image_alone():
    images = noise(7, 500, 400, 3)  # more than one chunk
    pool = SplinePool().fit(images)
    np.testing.assert_array_equal(pool.transform(images), [pool.transform(image[None])[0] for image in images])
    assert pool.transform(images[:0]).shape == (0, pool.transform(images[:1, :20, :30]).shape[1])


def test_blank_and_grey_images_give_finite_features():
    blank, grey = np.zeros((3, 8, 8, 3), np.uint8), noise(3, 8, 8, 1).repeat(3, axis=3)
    for fitted_on in (blank, grey):
        pool = SplinePool(AllPixels()).fit(fitted_on)
        assert np.isfinite(pool.transform(np.concatenate([blank, grey, noise(3, 8, 8, 3)]))).all()
    assert not SplinePool(AllPixels(), directions={"hue": 4, "red_green_edge": 4}).histograms(grey).any()


def test_clone_pickle_and_strided_input():
    images = noise(4, 10, 12, 3)
    pool = SplinePool(AllPixels(), 4, {"hue": 3, "edge": 5}).fit(images)
    expected = pool.transform(images)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pool)).transform(np.asfortranarray(images)), expected)
    reordered = clone(pool).set_params(directions={"edge": 5, "hue": 3})
    np.testing.assert_array_equal(reordered.fit_transform(images), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cells": 2}, "at least 3"),
        ({"directions": {"edge": 8, "edges": 8}}, "edges"),
        ({"directions": {"edge": 0}}, "positive"),
        ({"directions": {"hue": 4}}, "some of"),
        ({"selector": lambda images: images[:, :4] > 0}, "bool masks of shape"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        SplinePool(**settings).fit(noise(2, 8, 8))


def test_bad_input_is_named():
    images = noise(2, 8, 8)
    with pytest.raises(NotFittedError):
        SplinePool().transform(images)
    with pytest.raises(ValueError, match="at least one image"):
        SplinePool().fit(images[:0])
    pool = SplinePool().fit(images)
    with pytest.raises(ValueError, match="received colour"):
        pool.transform(noise(2, 8, 8, 3))
    with pytest.raises(ValueError, match="uint8"):
        pool.transform(images / 255)
    with pytest.raises(ValueError, match="feature weights of shape"):
        pool.attribute(images, np.ones((2, 5)))
