import pickle
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from pfs_lib import EdgeFuseTrim, PFSKANClassifier, PixelList, SplinePool, load_dataset
from pfs_lib.classifier import estimator
from pfs_lib.pixels.encoding import RawPixels


def bars(n, seed=0, shape=(12, 16)):
    """Flat or upright bars at random places, on noise."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(30, size=(n, *shape), dtype=np.uint8), np.resize(["upright", "flat"], n)
    for image, label, (y, x) in zip(images, labels, rng.integers(2, 5, (n, 2)), strict=True):
        image[y : y + (2 if label == "flat" else 7), x : x + (7 if label == "flat" else 2)] = 220
    return images, labels


IMAGES, LABELS = bars(40)
UNSEEN, TRUTH = bars(30, seed=1)


def quick(**settings):
    return PFSKANClassifier(**{"epochs": 6, "hidden": (8,), "device": "cpu", "calibrate": False} | settings)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(IMAGES, LABELS)


@pytest.fixture(scope="module")
def digits():
    return load_dataset("mnist_sample").validation()


def test_string_labels_come_back_and_probabilities_follow_classes(fitted):
    probabilities = fitted.predict_proba(UNSEEN)
    assert is_classifier(fitted)
    assert fitted.classes_.tolist() == ["flat", "upright"]
    assert fitted.predict(UNSEEN).tolist() == TRUTH.tolist() == fitted.classes_[probabilities.argmax(1)].tolist()
    np.testing.assert_allclose(probabilities.sum(1), 1)


def test_lists_columns_series_and_a_channel_axis_change_nothing(fitted):
    expected = fitted.predict_proba(UNSEEN)
    for images, labels in [
        (list(IMAGES), list(LABELS)),
        (IMAGES[..., None], pd.Series(LABELS, index=range(100, 140), dtype="category")),
        (np.asfortranarray(IMAGES), LABELS[:, None]),
    ]:
        np.testing.assert_array_equal(quick().fit(images, labels).predict_proba(UNSEEN), expected)
    np.testing.assert_array_equal(fitted.predict_proba(UNSEEN[..., None]), expected)


def test_a_prediction_does_not_depend_on_the_batch(fitted, monkeypatch):
    whole = fitted.predict_proba(UNSEEN)
    np.testing.assert_allclose([fitted.predict_proba(image[None])[0] for image in UNSEEN], whole, atol=1e-6)
    monkeypatch.setattr(estimator, "CHUNK_IMAGES", 7)
    np.testing.assert_allclose(fitted.predict_proba(UNSEEN[::-1]), whole[::-1], atol=1e-6)


def test_no_images_give_no_predictions(fitted):
    assert fitted.predict(UNSEEN[:0]).shape == (0,)
    assert fitted.predict_proba(UNSEEN[:0]).shape == (0, 2)
    assert fitted.explain(UNSEEN[:0]).shape == (0, 12, 16)


def test_prediction_memory_does_not_grow_with_the_batch(fitted):
    def peak(n):
        images = np.resize(UNSEEN, (n, 12, 16))
        tracemalloc.start()
        fitted.predict_proba(images)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(5 * estimator.CHUNK_IMAGES) < 1.5 * peak(estimator.CHUNK_IMAGES)


def test_clone_and_pickle(fitted):
    assert clone(fitted).get_params() == fitted.get_params()
    assert not hasattr(clone(fitted), "classes_")
    again = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(again.predict_proba(UNSEEN), fitted.predict_proba(UNSEEN))


def test_cross_validation_of_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.reshape(-1, 12, 16)), quick())
    assert cross_val_score(pipeline, IMAGES.reshape(40, -1), LABELS, cv=2, scoring="roc_auc").min() > 0.9


@pytest.mark.parametrize("features", [None, SplinePool()])
def test_grid_search_reaches_into_the_features(features):
    sees_nothing = EdgeFuseTrim(sobel_threshold=10_000)
    grid = {"features__selector": [sees_nothing, EdgeFuseTrim()], "features__cells": [4]}
    search = GridSearchCV(quick(features=features), grid, cv=2, error_score="raise").fit(IMAGES, LABELS)
    assert search.cv_results_["mean_test_score"][0] == 0.5
    assert search.best_estimator_.features_.selector == EdgeFuseTrim()
    assert search.best_estimator_.features_.cells == 4
    assert search.estimator.features is features


def test_fit_leaves_its_arguments_alone():
    features, images = SplinePool(), IMAGES.copy()
    quick(features=features).fit(images, LABELS)
    assert vars(features) == vars(SplinePool())
    np.testing.assert_array_equal(images, IMAGES)


def test_a_refit_starts_afresh_and_a_failed_one_changes_nothing(fitted):
    other = np.stack([bars(9, shape=(20, 20))[0]] * 3, axis=-1)
    classifier = quick().fit(other, np.arange(9) % 3).fit(IMAGES, LABELS)
    with pytest.raises(ValueError, match="cells"):
        classifier.set_params(features__cells=0).fit(other, np.arange(9) % 3)
    np.testing.assert_array_equal(classifier.predict_proba(UNSEEN), fitted.predict_proba(UNSEEN))


def test_random_state():
    def result(state):
        return quick(random_state=state, epochs=1).fit(IMAGES, LABELS).predict_proba(UNSEEN).tobytes()

    assert result(3) == result(np.int64(3)) != result(4)
    assert result(None) != result(None)
    assert result(np.random.RandomState(1)) == result(np.random.RandomState(1))


def test_global_generators_are_untouched_and_nothing_is_printed(tmp_path, capfd):
    def states():
        return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()

    before = states()
    quick(verbose=False, calibrate=True).fit(IMAGES, LABELS).save(tmp_path / "model")
    PFSKANClassifier.load(tmp_path / "model").explain(UNSEEN)
    assert states() == before
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize(
    "features", [PixelList(30), RawPixels(), FunctionTransformer(lambda images: images[:, ::-1] / 255)]
)
def test_other_features(features):
    assert quick(features=features, epochs=20).fit(IMAGES, LABELS).score(UNSEEN, TRUTH) >= 0.9


@pytest.mark.parametrize("method", ["predict", "predict_proba", "explain"])
def test_unfitted_and_malformed_images_are_refused(fitted, method):
    with pytest.raises(NotFittedError):
        getattr(quick(), method)(UNSEEN)
    for images, message in [
        (UNSEEN.reshape(30, -1), "flattened"),
        (np.zeros((2, 28, 28, 28), np.uint8), "volumes"),
        (np.zeros((2, 3, 12, 16), np.uint8), "channels last"),
        ([UNSEEN[0], None], "image 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(fitted, method)(images)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "each of 40 images"),
        (np.ones((40, 3), int), r"one label.*\(40, 3\)"),
        (None, "one label"),
        (["cat"] * 40, "two classes.*cat"),
        (np.linspace(0, 1, 40), "continuous"),
        (np.resize([0, 1, np.nan], 40), "missing"),
        (["cat", "dog", None, "dog"] * 10, "missing"),
        (["cat", "dog", np.nan, "dog"] * 10, "missing"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(IMAGES, labels)


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden": 8},
        {"hidden": (0,)},
        {"epochs": 2.5},
        {"augment": True},
        {"size": 8},
        {"framing": "zoom"},
        {"features": EdgeFuseTrim()},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        quick(**setting).fit(IMAGES, LABELS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_training_on_a_gpu_leaves_a_model_on_the_cpu():
    classifier = quick(device="cuda").fit(IMAGES, LABELS)
    assert all(parameter.is_cpu for parameter in classifier.network_.parameters())
    assert classifier.score(UNSEEN, TRUTH) == 1


def test_the_device_reaches_the_training_loop():
    with pytest.raises(RuntimeError, match="abacus"):
        quick(device="abacus").fit(IMAGES, LABELS)


def test_defaults_learn_200_faint_digits(digits):
    few, rng = digits.subset(200), np.random.default_rng(0)
    train, test = ((x / 16 + rng.normal(110, 1, x.shape)).astype(np.uint8) for x in (few.train_images, few.test_images))
    assert not EdgeFuseTrim()(train).any()
    assert PFSKANClassifier(calibrate=False).fit(train, few.train_labels).score(test, few.test_labels) > 0.93


def test_defaults_tell_mirror_images_apart(digits):
    def both_ways(images):
        return np.concatenate([images, images[:, :, ::-1]]), np.repeat(["as written", "mirrored"], len(images))

    threes = digits.train_images[digits.train_labels == 3]
    assert PFSKANClassifier(calibrate=False).fit(*both_ways(threes[:15])).score(*both_ways(threes[15:])) > 0.97


@pytest.mark.parametrize("subject", ["flat", "noisy", "square"])
@pytest.mark.parametrize("inks", [[[90], [120]], [[200, 70, 70], [70, 136, 70]]], ids=["brightness", "hue"])
def test_defaults_learn_classes_that_differ_in_ink_alone(subject, inks):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    ink = (np.array(inks)[labels] + rng.integers(-5, 6, (200, 1)))[:, None, None]
    images = np.full((200, 20, 14, ink.shape[-1]), 30)
    images[np.s_[:, 6:14, 3:11] if subject == "square" else np.s_[:]] = ink
    images = (images + rng.normal(0, 4 * (subject == "noisy"), images.shape)).astype(np.uint8)
    assert (
        PFSKANClassifier(epochs=20, calibrate=False).fit(images[:100], labels[:100]).score(images[100:], labels[100:])
        > 0.95
    )


def test_defaults_see_a_mark_in_the_border_that_the_paper_trims():
    images, labels = np.zeros((40, 40, 40), np.uint8), np.arange(40) % 2
    images[:, 15:25, 15:25] = images[::2, 2:5, 2:5] = 255
    assert np.array_equal(*EdgeFuseTrim()(images[:2]))
    assert PFSKANClassifier(epochs=10, calibrate=False).fit(images, labels).score(images, labels) == 1


def test_a_rare_class_is_found_without_losing_the_common_one(digits):
    fours, nines = (digits.train_images[digits.train_labels == digit] for digit in (4, 9))
    images, labels = np.concatenate([fours[:300], nines[:4]]), [4] * 300 + [9] * 4
    shown = np.isin(digits.test_labels, (4, 9))
    predicted = PFSKANClassifier(epochs=20, calibrate=False).fit(images, labels).predict(digits.test_images[shown])
    common, rare = recall_score(digits.test_labels[shown], predicted, average=None)
    assert common > 0.95
    assert rare > 0.5


def test_balancing_gives_images_that_look_alike_even_odds():
    images, labels = IMAGES[[0] * 200], [0] * 160 + [1] * 40
    for balanced, expected in ((True, 0.5), (False, 0.8)):
        classifier = quick(balanced=balanced, augment=None, epochs=20).fit(images, labels)
        assert classifier.predict_proba(images[:1])[0, 0] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 2, 3)])
def test_one_tiny_image_of_each_class(shape):
    images = np.stack([np.full(shape, 40, np.uint8), np.full(shape, 200, np.uint8)])
    assert quick(epochs=20).fit(images, ["dark", "light"]).predict(images).tolist() == ["dark", "light"]
