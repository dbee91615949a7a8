"""Key pixels on large images, against plain loops; and the classifier that chooses to use them."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from pfs_lib import PFSKANClassifier, SplinePool, load_dataset
from pfs_lib.classifier.defaults import default_pool
from pfs_lib.classifier.mirrors import harmless_mirrors
from pfs_lib.pixels import textures
from pfs_lib.pixels.blocks import Lattice, StrongestEdges
from pfs_lib.pixels.controls import AllPixels
from pfs_lib.pixels.encoding import RawPixels
from pfs_lib.training.loop import _views
from pfs_lib.training.recipe import Recipe


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(24, 36), (48, 12)])
def test_each_block_gives_its_strongest_gradient(shape):
    image = noise(*shape)
    strength = sum(np.abs(ndimage.sobel(image.astype(int), axis, mode="mirror")) for axis in (0, 1))
    mask = StrongestEdges(budget=image.size // 36)(image[None])[0]
    blocks = (shape[0] // 6, 6, shape[1] // 6, 6)
    assert (mask.reshape(blocks).sum((1, 3)) == 1).all()
    np.testing.assert_array_equal((strength * mask).reshape(blocks).max((1, 3)), strength.reshape(blocks).max((1, 3)))


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3), (166, 222), (9, 9)])
def test_a_budget_is_kept_and_the_lattice_matches_it(shape):
    images = noise(2, *shape, 3)
    counts = StrongestEdges(50)(images).sum((1, 2))
    assert (counts > 0).all() and (counts <= 50).all()
    np.testing.assert_array_equal(Lattice(50)(images).sum((1, 2)), counts)


@pytest.mark.parametrize(("colours", "count"), [(1, 5), (3, 70)])
def test_texture_sums_match_a_plain_loop(colours, count):
    images, masks = noise(2, 13, 17, colours), noise(2, 13, 17, seed=1) < 60
    filters = textures.learn_filters(images, masks, count)
    for number, found in enumerate(textures.texture_sums(images, masks, filters)):
        responses, strengths = [], []
        for y, x in np.argwhere(masks[number]):
            top, left = np.clip(y - 2, 0, 8), np.clip(x - 2, 0, 12)
            patch = images[number, top : top + 5, left : left + 5].astype(float)
            normalised = (patch - patch.mean()) / np.hypot(patch.std(), 0.1 * patch.mean() + 3)
            responses.append(normalised.ravel() @ filters[:-1] + filters[-1])
            strengths.append(patch[..., colours // 2].std() ** 3)
        signed = np.maximum(np.stack([responses, np.negative(responses)], 1), 0)  # (pixels, signs, filters)
        votes = np.maximum(signed - 1, 0)
        expected = votes.mean(0), np.tensordot(strengths, votes, 1) / (sum(strengths) + 1), (signed**8).mean(0)
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


def test_each_level_is_the_one_level_pool_of_a_halved_image():
    images, selector = noise(2, 41, 50, 3), StrongestEdges(20)
    halved = np.stack([cv2.resize(image[:40], (25, 20), interpolation=cv2.INTER_AREA) for image in images])
    expected = np.concatenate([SplinePool(selector, 3).histograms(each) for each in (images, halved)], axis=3)
    np.testing.assert_allclose(SplinePool(selector, 3, levels=2).histograms(images), expected, rtol=1e-5)


def test_sparse_and_dense_filtering_agree():
    images = noise(1, 40, 40, 3)
    few = StrongestEdges(9)(images)
    parts = [SplinePool(lambda _, mask=mask: mask).histograms(images) for mask in (few, ~few)]
    np.testing.assert_allclose(sum(parts), SplinePool(AllPixels()).histograms(images), rtol=1e-4)
    assert parts[0].sum() > parts[1].sum() / 1000


def test_attribution_passes_on_the_weight_of_every_feature_that_got_a_vote():
    images = noise(3, 64, 70)
    pool = SplinePool(AllPixels(), 3, {"edge": 4}, levels=3, filters=4).fit(images)
    weights = np.random.default_rng(0).random(pool.transform(images).shape)
    np.testing.assert_allclose(pool.attribute(images, weights).sum((1, 2)), weights.sum(1), rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "levels"),
    [((28, 28), 1), ((64, 64, 3), 1), ((96, 96), 3), ((166, 222, 3), 4), ((12, 900), 1), ((2, 2), 1)],
)
def test_the_levels_follow_the_size(shape, levels):
    assert default_pool(shape).levels == levels


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="at least 40 pixels a side"):
        SplinePool(levels=4, filters=2).fit(noise(2, 32, 32))


@pytest.fixture(scope="module")
def scratched():
    """Photograph-sized images, of which half have a faint line, one pixel wide, that shrinking would erase."""
    rng = np.random.default_rng(0)
    images, places = rng.normal(120, 3, (60, 300, 400)).astype(np.uint8), rng.integers(40, 240, (60, 2))
    for image, (y, x) in zip(images[::2], places[::2], strict=True):
        image[y : y + 30, x] += 60
    labels = np.resize(["scratched", "clean"], 60)
    return PFSKANClassifier(epochs=15).fit(list(images[:40]), labels[:40]), images[40:], labels[40:], places[40:]


def test_the_default_finds_a_fine_scratch_and_points_at_it(scratched):
    classifier, images, labels, places = scratched
    assert classifier.features_.levels == 4 and classifier.score(images, labels) >= 0.95
    for parts, (y, x) in zip(classifier.explain(images[::2], target="scratched"), places[::2], strict=True):
        row, column = np.unravel_index(parts.argmax(), parts.shape)
        assert parts.shape == (300, 400) and y - 10 <= row <= y + 40 and abs(column - x) <= 10  # a patch


def test_a_pyramid_is_saved_whole(scratched, tmp_path):
    classifier, images, *_ = scratched
    classifier.save(tmp_path / "model.safetensors")
    loaded = PFSKANClassifier.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))


def test_one_setting_of_the_default_features_leaves_the_others_to_the_images():
    classifier = PFSKANClassifier(epochs=1, calibrate=False).set_params(features__cells=4)
    features = classifier.fit(noise(4, 96, 96), [0, 1, 0, 1]).features_
    assert (features.cells, features.levels, features.selector) == (4, 3, StrongestEdges())


def test_small_colour_images_get_convolutions_which_are_saved(tmp_path):
    images = noise(6, 20, 20, 3)
    classifier = PFSKANClassifier(epochs=2, calibrate=False).fit(images, [0, 1] * 3)
    classifier.save(tmp_path / "model.safetensors")
    loaded = PFSKANClassifier.load(tmp_path / "model.safetensors")
    assert len(loaded.convolutions_) > 0
    np.testing.assert_array_equal(loaded.predict_proba(images), classifier.predict_proba(images))
    np.testing.assert_allclose(loaded.predict_proba(images[:1]), classifier.predict_proba(images)[:1], atol=1e-5)


def test_mirrors_are_used_only_where_they_keep_every_class():
    data = load_dataset("mnist_sample").subset(1000)
    images, labels = data.train_images, data.train_labels

    def mirrors(images, labels):
        return harmless_mirrors(SplinePool().fit(images), images, labels, np.ones(len(labels)), None)

    assert mirrors(images[:300], labels[:300]) == ()
    either_way, kinds = images[labels < 4][:300].copy(), labels[labels < 4][:300]
    either_way[::2] = either_way[::2, :, ::-1]
    assert 1 in mirrors(either_way, kinds)
    assert mirrors(either_way[:50], kinds[:50]) == ()
    sevens = images[labels == 7][:12]  # two rare classes that are each other's mirror
    with_pair = np.concatenate([either_way, sevens[:6], sevens[6:, :, ::-1]])
    assert 1 not in mirrors(with_pair, np.r_[kinds, [4] * 6, [5] * 6])


def test_epochs_take_turns_through_the_mirrors():
    images, features = noise(3, 4, 5, 3), RawPixels()
    views = _views(features, images, np.arange(3), Recipe(5, mirrors=(0, 1)), 0, "cpu")
    for expected in (images, images[:, ::-1], images[:, :, ::-1], images[:, ::-1, ::-1], images):
        np.testing.assert_array_equal(next(views), features.transform(expected))
