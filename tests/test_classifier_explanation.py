import copy

import numpy as np
import pytest
import torch

from pfs_lib import EdgeFuseTrim, PFSKANClassifier, PixelList, load_dataset
from pfs_lib.pixels.encoding import Downsample


@pytest.fixture(scope="module", params=["mnist_sample", "colour_sample"])
def case(request):
    data = load_dataset(request.param).validation().subset(400, 60)
    return PFSKANClassifier(epochs=10, calibrate=False).fit(data.train_images, data.train_labels), data.test_images


@pytest.fixture(scope="module")
def digits():
    return load_dataset("mnist_sample").validation().subset(300, 30)


def probabilities_from(classifier, images, masks):
    """As if the selector had chosen `masks`."""
    changed, rows = copy.deepcopy(classifier), []
    for image, mask in zip(images[:, None], masks[:, None], strict=True):
        changed.features_.selector = lambda _, mask=mask: mask
        rows.append(changed.predict_proba(image)[0])
    return np.array(rows)


def best_rated(ratings, masks, share):
    ranks = np.where(masks, -ratings, np.inf).reshape(len(masks), -1).argsort().argsort().reshape(masks.shape)
    return ranks < share * masks.sum((1, 2), keepdims=True)


def test_maps_cover_the_key_pixels_only(case):
    classifier, images = case
    maps, masks = classifier.explain(images), classifier.features_.selector(images)
    assert maps.shape == images.shape[:3]
    assert (~masks).any()
    assert not maps[~masks].any()
    assert np.mean(maps[masks] != 0) > 0.99


def without_votes(classifier, images, masks, removed):
    return probabilities_from(classifier, images, masks & ~removed)


def painted_over(classifier, images, masks, removed):
    """With the colour of the image's first row."""
    images = images.reshape(*masks.shape, -1)
    paint = np.median(images[:, :1], axis=2, keepdims=True).astype(np.uint8)
    return classifier.predict_proba(np.where(removed[..., None], paint, images))


@pytest.mark.parametrize("remove", [without_votes, painted_over])
def test_removing_the_top_pixels_hurts_more_than_removing_random_ones(case, remove):
    classifier, images = case
    maps, masks = classifier.explain(images), classifier.features_.selector(images)
    before = classifier.predict_proba(images)

    def lost(ratings):
        after = remove(classifier, images, masks, best_rated(ratings, masks, 0.2))
        return (before - after)[np.arange(len(images)), before.argmax(1)]

    top, chance, bottom = lost(maps), lost(np.random.default_rng(0).random(maps.shape)), lost(-maps)
    assert top.mean() > max(chance.mean(), bottom.mean()) + 0.1
    assert np.mean(top > chance) > 0.75


def test_the_map_points_at_what_tells_the_classes_apart():
    """Every image has the same bright square; a dimmer bar in one corner, flat or upright, is the class."""
    images, labels = np.zeros((40, 24, 24), np.uint8), np.arange(40) % 2
    images[:, 14:21, 14:21], images[::2, 5:7, 2:10], images[1::2, 2:10, 5:7] = 255, 150, 150
    maps = PFSKANClassifier(epochs=20, calibrate=False).fit(images, labels).explain(images[:2])
    assert (maps[:, :12, :12].sum((1, 2)) > 3 * np.abs(maps[:, 12:, 12:].sum((1, 2)))).all()


def gain_in_log_odds(classifier, images):
    """Of the predicted class, over an image with no key pixels."""
    full = classifier.predict_proba(images)
    blank = probabilities_from(classifier, images, np.zeros(images.shape[:3], bool))
    full, blank = (p[np.arange(len(p)), full.argmax(1)] for p in (full, blank))
    return np.log(full / (1 - full)) - np.log(blank / (1 - blank))


def test_a_map_sums_to_the_gain_in_log_odds(case):
    classifier, images = case
    np.testing.assert_allclose(classifier.explain(images).sum((1, 2)), gain_in_log_odds(classifier, images), atol=0.5)


def test_a_map_depends_on_its_image_alone_and_changes_nothing(case):
    classifier, images = case
    whole = classifier.explain(images)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            np.testing.assert_allclose(classifier.explain(images[5:6])[0], whole[5], atol=1e-4)
    assert all(parameter.grad is None for parameter in classifier.network_.parameters())


@pytest.mark.parametrize("method", ["rescale", "random"])
def test_a_pixel_list_is_explained_on_its_key_pixels(digits, method):
    features = PixelList(method=method, order="column")
    classifier = PFSKANClassifier(features, epochs=5).fit(digits.train_images, digits.train_labels)
    images = np.concatenate([digits.test_images, np.zeros((1, 28, 28), np.uint8)])
    maps = classifier.explain(images)
    assert not maps[~EdgeFuseTrim()(images)].any()
    np.testing.assert_allclose(maps.sum((1, 2)), gain_in_log_odds(classifier, images), atol=0.3)


def test_a_list_entry_is_credited_to_its_own_pixel(digits):
    features, image = PixelList(method="random", order="column"), digits.test_images[0]
    classifier = PFSKANClassifier(features, epochs=1).fit(digits.train_images, digits.train_labels)
    with torch.no_grad():  # leave only the two inputs of the list's entry 7
        for weight in classifier.network_.layers[0].parameters():
            weight[:14] = weight[16:] = 0
    assert np.argwhere(classifier.explain(image[None])[0]).tolist() == [features.steps(image).points[7].tolist()]


def test_features_without_key_pixels_are_refused(digits):
    classifier = PFSKANClassifier(Downsample(49), epochs=1).fit(digits.train_images, digits.train_labels)
    with pytest.raises(ValueError, match=r"SplinePool or PixelList.*Downsample"):
        classifier.explain(digits.test_images)
