"""Eq. 1 and the pixel list, against worked examples and the per-image OpenCV loop."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.base import clone
from sklearn.datasets import load_sample_image
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.opencv_loop import extract, pixel_list
from pfs_lib.pixels.controls import AllPixels
from pfs_lib.pixels.edges import SobelEdges
from pfs_lib.pixels.encoding import PADDING, Downsample, EncodedPixels, RawPixels, encode_pixels
from pfs_lib.pixels.pixel_list import PixelList

PHOTO = load_sample_image("china.jpg")
CROPS = PHOTO[:416].reshape(13, 32, 16, 40, 3).swapaxes(1, 2).reshape(-1, 32, 40, 3)
BUSY = CROPS[100]
FEATURES = [
    PixelList(),
    PixelList(30, SobelEdges(), "random", "contour", "global", 3),
    PixelList(method="peripheral", order="angular"),
    PixelList(order="column"),
    EncodedPixels(SobelEdges()),
    RawPixels(),
    Downsample(50),
]


def bright(images):
    return images > 0


@pytest.mark.parametrize("images", [CROPS, CROPS[..., 1], PHOTO[None, :384, :512]], ids=["colour", "grey", "large"])
@pytest.mark.parametrize("n_pixels", [1, 142])
def test_the_list_has_the_same_bits_as_the_loop(images, n_pixels):
    assert np.array_equal(PixelList(n_pixels).fit_transform(images), extract(images, n_pixels))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(1, 300), st.integers(0, 99))
def test_any_mask_is_rescaled_as_opencv_does(height, width, channels, n_pixels, seed):
    rng = np.random.default_rng(seed)
    images = rng.integers(256, size=(5, height, width, channels), dtype=np.uint8)
    masks = rng.random((5, height, width)) < np.reshape([0, 0.01, 0.2, 0.6, 1], (5, 1, 1))
    expected = [pixel_list(image, mask, n_pixels) for image, mask in zip(images, masks, strict=True)]
    assert np.array_equal(PixelList(n_pixels, lambda _: masks).transform(images), expected)


@pytest.mark.parametrize("where", [(0, 0), (200, 300), (383, 511)])
def test_one_pixel_of_a_large_image_is_enlarged_to_fill_most_of_the_list(where):
    image = np.zeros((384, 512), np.uint8)
    image[where] = 200
    features = PixelList(122, bright).transform(image[None])[0]
    assert np.array_equal(features, pixel_list(image, image > 0, 122))
    assert (features != PADDING).mean() > 0.5


@pytest.mark.parametrize("method", ["rescale", "random", "peripheral"])
@pytest.mark.parametrize("order", ["raster", "column", "contour", "angular"])
def test_an_empty_mask_gives_all_padding(method, order):
    features = PixelList(5, method=method, order=order).transform(np.full((2, 6, 4, 3), 80, np.uint8))
    assert np.array_equal(features, np.full((2, 30), PADDING, np.float32))


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("raster", [1, 2, 3, 4, 5, 6, 7, 8, 9]),
        ("column", [1, 4, 7, 2, 5, 8, 3, 6, 9]),
        ("angular", [1, 2, 3, 5, 6, 9, 8, 7, 4]),
        ("contour", [1, 4, 7, 8, 9, 6, 3, 2, 5]),
    ],
)
def test_orders_on_a_keypad_with_padding_last(order, expected):
    image = np.pad(np.arange(1, 10, dtype=np.uint8).reshape(3, 3), 1)
    features = PixelList(11, bright, "random", order)
    assert image[*features.steps(image).points.T].tolist() == expected
    listed, encoded = features.transform(image[None]).reshape(11, 2), encode_pixels(image[None]).reshape(5, 5, 2)
    assert np.array_equal(listed[:9], [encoded[image == key][0] for key in expected])
    assert (listed[9:] == PADDING).all()


@pytest.mark.parametrize("order", ["column", "contour", "angular"])
def test_an_order_only_permutes_the_list(order):
    raster, other = (PixelList(order=o).steps(BUSY).points.tolist() for o in ("raster", order))
    assert other != raster == sorted(other)


def test_peripheral_removal_keeps_the_pixels_nearest_the_centre():
    points = PixelList(5, AllPixels(), "peripheral").steps(np.zeros((5, 9), np.uint8)).points
    assert points.tolist() == [[1, 4], [2, 3], [2, 4], [2, 5], [3, 4]]


def test_random_removal_keeps_key_pixels_and_follows_the_seed():
    first, second = (PixelList(40, method="random", random_state=seed).steps(BUSY) for seed in (0, 1))
    assert np.array_equal(first.rescaled_image, BUSY)
    assert len(np.unique(first.points, axis=0)) == first.mask[*first.points.T].sum() == 40
    assert not np.array_equal(first.points, second.points)


@pytest.mark.parametrize("scaling", ["image", "global"])
def test_steps_show_what_the_list_holds(scaling):
    image, features = BUSY // 2 + 20, PixelList(100, SobelEdges(100), scaling=scaling)
    mask, rescaled, rescaled_mask, points = features.steps(image)
    size = np.array(rescaled_mask.shape)
    assert size.tolist() == [round(side * (100 / mask.sum()) ** 0.5) for side in mask.shape]
    bilinear = ndimage.zoom(mask * 1.0, size / mask.shape, order=1, mode="nearest", grid_mode=True)
    assert rescaled_mask[bilinear > 0.505].all() and not rescaled_mask[bilinear < 0.495].any()
    assert rescaled_mask[*points.T].sum() == min(100, rescaled_mask.sum())
    low, high = (int(image.min()), int(image.max())) if scaling == "image" else (0, 255)
    expected = (rescaled[*points.T, :, None] * 1.0 - low) / (high - low) + (points / (size - 1))[:, None, ::-1] - 1
    np.testing.assert_allclose(features.transform(image[None])[0, : expected.size], expected.ravel(), atol=1e-6)


def test_equation_1_on_worked_examples():
    grey = np.array([[[10, 20, 30], [50, 10, 10]]], np.uint8)
    assert encode_pixels(grey).tolist() == [[-1, -1, -0.25, -0.75, 0.5, -0.5, 0, 1, -0.5, 0, 0, 0]]
    colour = np.array([[[[0, 50, 100], [200, 200, 0]]]], np.uint8)
    assert encode_pixels(colour).tolist() == [[-1, -1, -0.75, -0.75, -0.5, -0.5, 1, 0, 1, 0, 0, -1]]
    assert encode_pixels(np.full((1, 1, 2), 7, np.uint8)).tolist() == [[-1, -1, 0, -1]]


def test_unselected_pixels_become_padding():
    expected = np.where(SobelEdges()(CROPS).reshape(len(CROPS), -1).repeat(6, 1), encode_pixels(CROPS), PADDING)
    assert np.array_equal(EncodedPixels(SobelEdges()).transform(CROPS), expected)


def test_raw_and_downsampled_pixels():
    raw = CROPS.transpose(0, 3, 1, 2) / 255 * 2 - 1
    np.testing.assert_allclose(RawPixels().transform(CROPS), raw, atol=1e-6)
    block_means = raw.reshape(-1, 3, 8, 4, 10, 4).mean((3, 5)).reshape(-1, 240)
    np.testing.assert_allclose(Downsample(80).transform(CROPS), block_means, atol=1.01 / 255)
    assert Downsample(122).transform(CROPS[:2, :28, :28, 0]).shape == (2, 121)
    assert Downsample(122).transform(CROPS[:2, :3, :2, 0]).shape == (2, 6)


@pytest.mark.parametrize("features", FEATURES, ids=lambda features: type(features).__name__)
def test_features_ignore_the_batch_and_the_memory_layout(features):
    whole = features.fit_transform(CROPS)
    assert whole.dtype == np.float32 and np.abs(whole).max() <= 1
    assert np.array_equal(features.transform(CROPS[::-3]), whole[::-3])
    assert np.array_equal(features.transform(np.asfortranarray(CROPS[100:101])), whole[100:101])
    assert np.array_equal(features.transform(CROPS[..., :1]), features.transform(CROPS[..., 0].copy()))
    assert features.fit_transform(CROPS[:0]).shape == (0, *whole.shape[1:])
    assert np.array_equal(pickle.loads(pickle.dumps(clone(features))).transform(CROPS), whole)
    with pytest.raises(ValueError, match="Expected uint8"):
        features.fit(CROPS / 255)


def test_the_list_works_in_a_pipeline():
    images, labels = CROPS[130:136], list("abcdef")
    pipeline = make_pipeline(PixelList(), KNeighborsClassifier(1)).set_params(pixellist__n_pixels=20)
    assert pipeline.fit(images, labels).predict(images[::-1]).tolist() == labels[::-1]
    assert pipeline[:1].transform(images).shape == (6, 120)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (PixelList(0), "n_pixels"),
        (PixelList(12.5), "n_pixels"),
        (PixelList(method="resize"), "method"),
        (PixelList(order="row"), "order"),
        (PixelList(scaling=None), "scaling"),
        (PixelList(random_state=None), "random_state"),
        (PixelList(selector="sobel"), "a selector"),
        (PixelList(selector=SobelEdges), "a selector"),
        (PixelList(selector=bright), "bool masks"),
        (EncodedPixels(lambda images: images[..., 0]), "bool masks"),
        (Downsample(-1), "n_pixels"),
    ],
)
def test_invalid_settings_are_named(features, message):
    with pytest.raises(ValueError, match=message):
        features.fit(CROPS)
