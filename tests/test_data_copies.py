"""Copies stay on one side of every split, and distinct pictures stay apart."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from pfs_lib import Dataset, find_images, load_dataset, split_images
from pfs_lib.data.copies import find_copies
from pfs_lib.data.dataset import grouped_folds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def scene(seed):
    noise = np.random.default_rng(seed).normal(size=(120, 150))
    return Image.fromarray(np.uint8((gaussian_filter(noise, 4) * 500 + 128).clip(0, 255)))


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


EDITS = {
    "copy": lambda image: image,
    "resized": lambda image: image.resize((90, 60)),
    "recompressed": recompressed,
    "darker": lambda image: image.point(lambda level: 100 * (level / 255) ** 1.4),
    "overexposed": lambda image: image.point(lambda level: min(255, 1.4 * level)),
    "reframed": lambda image: image.crop((4, 0, 150, 116)),
}


def write(root, images):
    for name, image in images.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name)
    return root


def scenes_of(part):
    return {path.stem.split()[0] for path in part.path}


@pytest.mark.parametrize("n_scenes", [2, 40])
@pytest.mark.parametrize("edit", EDITS)
def test_each_kind_of_copy_joins_its_original_and_no_other(edit, n_scenes):
    originals = [scene(seed) for seed in range(n_scenes)]
    assert find_copies([*originals, *map(EDITS[edit], originals)]).groups.tolist() == [*range(n_scenes)] * 2


def test_a_burst_larger_than_the_search_is_one_group():
    noise = np.random.default_rng(0).integers(3, size=(60, 120, 150), dtype=np.uint8)
    assert not find_copies(np.asarray(scene(0)) // 2 + noise).groups.any()


def test_digits_forms_and_one_scene_with_different_marks_stay_apart():
    rng, forms, marked = np.random.default_rng(0), [], []
    for number in range(30):
        forms.append(Image.new("L", (300, 400), 255))
        pen = ImageDraw.Draw(forms[-1])
        pen.rectangle((20, 20, 280, 60), fill=0)
        for top in range(90, 380, 20):
            pen.text((20, top), " ".join(map(str, rng.integers(10**5, size=rng.integers(3, 8)))), fill=0)
        marked.append(scene(0).point(lambda level: level // 2))
        marked[-1].paste(255, (left := 15 + 20 * (number % 6), top := 15 + 20 * (number // 6), left + 8, top + 8))
    for images in (forms, marked, load_dataset("mnist_sample").test_images[:400]):
        assert find_copies(images).groups.tolist() == [*range(len(images))]


def test_no_split_or_validation_cut_parts_copies(tmp_path):
    edits = [(name, EDITS[name]) for name in ("copy", "darker", "reframed")]
    write(tmp_path, {f"{n % 2}/{n} {name}.png": edit(scene(n)) for n in range(30) for name, edit in edits})
    with pytest.warns(UserWarning, match="90 of 90 images are copies.*30 groups"):
        train, test = split_images(tmp_path)
    assert (len(scenes_of(train)), len(scenes_of(test)), test.label.value_counts().tolist()) == (24, 6, [9, 9])
    with pytest.warns(UserWarning, match="30 groups"):
        data = load_dataset(tmp_path, (64, 64))
    by_hand = Dataset("a", data.train_images, data.train_labels, data.test_images, data.test_labels, ("0", "1"))
    for cut in (data, data.validation(), data.subset(60).validation(), by_hand.validation()):
        groups = find_copies(np.concatenate([cut.train_images, cut.test_images])).groups
        assert not set(groups[: len(cut.train_labels)]) & set(groups[len(cut.train_labels) :])


def test_a_given_split_loses_the_training_images_that_it_tests_on(tmp_path):
    images = {f"train/{n % 2}/{n}.png": scene(n) for n in range(10)}
    images |= {f"test/{n % 2}/{n} again.png": EDITS["darker"](scene(n)) for n in range(7, 12)}
    with pytest.warns(UserWarning, match="3 are left out of training"):
        train, test = split_images(write(tmp_path / "folder", images))
    assert (scenes_of(train), len(test)) == (set("0123456"), 5)
    stack, labels = np.stack(list(images.values())), np.arange(15) % 2
    arrays = {"train_images": stack[:10], "test_images": stack[10:]}
    np.savez(tmp_path / "a.npz", train_labels=labels[:10], test_labels=labels[10:], **arrays)
    with pytest.warns(UserWarning, match="3 are left out of training"):
        np.testing.assert_array_equal(load_dataset(tmp_path / "a.npz").train_images, stack[:7])
    assert len(load_dataset(tmp_path / "a.npz", copies=False).train_labels) == 10


def test_lookalikes_that_may_remain_are_counted(tmp_path):
    stained = np.array(scene(0))
    stained[50:60, 70:80] += 75
    images = {"train/a/0.png": scene(0), "train/b/1.png": scene(1), "test/a/0.png": Image.fromarray(stained)}
    with pytest.warns(UserWarning, match="1 test images still resemble"):
        split_images(write(tmp_path, images))


def test_own_groups_join_the_copies(tmp_path):
    write(tmp_path, {f"a/{name}.png": scene(seed) for name, seed in {"p1": 0, "p2": 1, "q1": 1, "r1": 2}.items()})
    assert find_images(tmp_path, groups=lambda path: path.name[0]).group.tolist() == [0, 0, 0, 1]
    assert find_images(tmp_path, groups=list("ppqr"), copies=False).group.tolist() == [0, 0, 1, 2]
    with pytest.raises(ValueError, match="one value for each of 4"):
        find_images(tmp_path, groups=[1, 2, None, 3])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1, max_size=60))
def test_folds_keep_groups_whole_and_every_class_in_training(rows):
    labels, groups = np.array(rows).T
    times_held = np.zeros(len(rows))
    for held in grouped_folds(labels, groups, 0.2):
        assert not set(groups[held]) & set(groups[~held])
        assert set(labels[~held]) == set(labels)
        times_held += held
    assert times_held.max() <= 1
