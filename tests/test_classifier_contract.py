"""scikit-learn's own checks, sample weights and calibration."""

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from pfs_lib import PFSKANClassifier
from pfs_lib.classifier.calibration import fit_temperature
from pfs_lib.pixels.encoding import RawPixels

NOISE = np.random.default_rng(0).integers(256, size=(60, 10, 10), dtype=np.uint8)


class OnTables(PFSKANClassifier):
    """The checks pass tables, so each row becomes an image one pixel high. All else is the classifier's own."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(validate_data(self, X)[:, None, :, None], y, sample_weight)

    def _sources(self, X):
        check_is_fitted(self, "classes_")
        return super()._sources(validate_data(self, X, reset=False)[:, None, :, None])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = BaseEstimator().__sklearn_tags__().input_tags
        return tags


@parametrize_with_checks(
    [OnTables(RawPixels(), epochs=10, hidden=(4,), augment=None, calibrate=False)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeating an image changes the batches; weighing it does not"
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def quick(**settings):
    return PFSKANClassifier(**{"epochs": 10, "hidden": (8,), "augment": None} | settings)


def test_an_image_of_weight_zero_is_left_out():
    labels, used = np.arange(60) % 2, np.arange(60) < 40
    weighted, cut = quick(epochs=2).fit(NOISE, labels, used), quick(epochs=2).fit(NOISE[used], labels[used])
    np.testing.assert_array_equal(weighted.predict_proba(NOISE), cut.predict_proba(NOISE))


def test_weights_set_the_odds_of_images_that_look_alike():
    labels = np.arange(200) % 2
    classifier = quick().fit(NOISE[[0] * 200], labels, sample_weight=1 + 3 * labels)
    assert classifier.predict_proba(NOISE[:1])[0, 1] == pytest.approx(0.8, abs=0.07)


def test_copies_do_not_make_a_model_of_noise_confident():
    images, labels = np.concatenate([NOISE[:40]] * 3), np.arange(120) % 2
    raw, calibrated = (quick(calibrate=calibrate).fit(images, labels) for calibrate in (False, True))
    assert calibrated.predict_proba(NOISE[40:]).max(1).mean() < 0.65 < raw.predict_proba(NOISE[40:]).max(1).mean()
    np.testing.assert_array_equal(calibrated.predict(NOISE), raw.predict(NOISE))


def test_a_known_temperature_is_recovered():
    logits = 2 * torch.randn(10_000, 4)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0].numpy()
    found = fit_temperature(lambda held: 3 * logits[held], targets, np.ones(10_000), np.arange(10_000), 0)
    assert found == pytest.approx(3, rel=0.1)


def test_a_class_of_one_image_fits():
    assert quick(epochs=1).fit(NOISE, ["a", "b"] * 29 + ["a", "c"]).predict_proba(NOISE).shape == (60, 3)
