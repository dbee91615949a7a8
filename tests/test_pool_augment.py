import numpy as np
import pytest
from scipy import ndimage

from pfs_lib.pixels.augment import Augment


@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 1), (9, 14, 3)])
def test_no_setting_changes_nothing(shape):
    images = np.random.default_rng(0).integers(0, 256, (5, *shape), np.uint8)
    np.testing.assert_array_equal(Augment()(images, np.random.default_rng(0)), images)


def test_shifts_and_flips_are_exact_and_all_occur():
    image = np.random.default_rng(0).integers(0, 256, (10, 20, 3), np.uint8)
    padded = np.pad(image, [(1, 1), (2, 2), (0, 0)], "edge")
    allowed = {
        padded[y : y + 10, x : x + 20][:, ::side].tobytes() for y in range(3) for x in range(5) for side in (1, -1)
    }
    moved = Augment(shift=0.1, flip=True)(np.repeat(image[None], 500, axis=0), np.random.default_rng(0))
    assert {view.tobytes() for view in moved} == allowed


def test_rotation_turns_about_the_centre_within_its_limit():
    images = np.zeros((200, 41, 61), np.uint8)
    images[:, 19:22, 44:47] = 255  # 15 pixels right of the centre
    moved = Augment(rotation=30)(images, np.random.default_rng(0))
    y, x = (np.array([ndimage.center_of_mass(view) for view in moved]) - (20, 30)).T
    np.testing.assert_allclose(np.hypot(y, x), 15, atol=0.2)
    assert 28 < abs(np.degrees(np.arctan2(y, x))).max() < 30.5


def test_chance_leaves_the_rest_untouched():
    images = np.random.default_rng(0).integers(0, 256, (1000, 12, 12), np.uint8)
    moved = Augment(rotation=90, chance=0.3)(images, np.random.default_rng(0))
    assert (moved != images).any(axis=(1, 2)).mean() == pytest.approx(0.3, abs=0.05)


def test_the_generator_decides():
    images = np.random.default_rng(0).integers(0, 256, (4, 12, 12), np.uint8)
    first, again, other = (Augment(0.1, 10, 10, 0.1)(images, np.random.default_rng(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_a_shift_in_pixels_is_refused():
    with pytest.raises(ValueError, match="shift to be a number from 0"):
        Augment(shift=4)
