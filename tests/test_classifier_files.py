"""Files in, names out."""

import shutil

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy.special import logit
from sklearn.model_selection import GroupKFold, cross_val_score

from pfs_lib import PFSKANClassifier, PixelList, find_images, load_dataset, split_images
from pfs_lib.classifier import estimator
from pfs_lib.data.preparation import Preparation

NAMES = {0: "01", 1: "1", 7: r"$\seven$"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("digits"), load_dataset("mnist_sample").subset(400)
    for number, (image, label) in enumerate(zip(data.train_images, data.train_labels, strict=True)):
        if label in NAMES:
            (root / NAMES[label]).mkdir(exist_ok=True)
            Image.fromarray(image).resize((84, 84)).save(root / NAMES[label] / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def case(folder, tmp_path_factory):
    train, test = split_images(folder)
    path = tmp_path_factory.mktemp("model") / "model"
    PFSKANClassifier(epochs=8, hidden=(8,), calibrate=False).fit(train.path, train.label).save(path)
    return PFSKANClassifier.load(path), test


def test_every_way_of_passing_images_gives_the_same_answer(case, tmp_path):
    classifier, test = case
    paths = [shutil.copy(path, tmp_path / f"{number}.png") for number, path in enumerate(test.path[:5])]
    expected, images = classifier.predict_proba(test.path[:5]), [Image.open(path) for path in paths]
    colour = np.stack([image.convert("RGB") for image in images])
    for given in (tmp_path, map(str, paths), test[:5], images, colour, np.stack(images) / 255):
        np.testing.assert_allclose(classifier.predict_proba(given), expected, atol=1e-6)
    for given in (str(paths[0]), images[0], colour[0], np.asarray(images[0])):
        np.testing.assert_allclose(classifier.predict_proba(given), expected[:1], atol=1e-6)


def test_a_folder_that_lacks_a_class_is_scored_by_name(case):
    classifier, test = case
    rest = test[test.label != classifier.classes_[0]]
    assert classifier.classes_.tolist() == sorted(NAMES.values())
    assert classifier.score(rest.path, rest.label) > 0.9
    with pytest.raises(ValueError, match="not among the classes"):
        classifier.score(rest.path, np.ones(len(rest), int))


def test_wide_and_resized_photographs_are_not_distorted(case):
    classifier, test = case
    images = [np.asarray(Image.open(path)) for path in test.path]
    wide = [np.pad(image, ((0, 0), (35, 35))) for image in images]
    larger = [cv2.resize(image, (300, 300)) for image in images]
    for changed in (wide, larger):
        np.testing.assert_allclose(classifier.predict_proba(changed), classifier.predict_proba(images), atol=0.05)
    (parts,) = classifier.explain(wide[:1])
    assert parts.shape == (84, 154)
    assert parts[:, 35:-35].any() and not parts[:, :35].any()


def test_a_model_keeps_its_scale_and_background(tmp_path):
    deep = [np.full((8, 8), level, np.uint16) for level in (200, 4000)]
    drawing = np.dstack([np.full((8, 8), 250, np.uint8), 255 * np.eye(8, dtype=np.uint8)])
    PFSKANClassifier(epochs=1).fit([*deep, drawing], [0, 1, 1]).save(tmp_path / "model")
    preparation = PFSKANClassifier.load(tmp_path / "model").preparation_
    ((images, _),) = preparation.batches([deep[0], drawing // np.uint8([5, 1])], 2)
    assert images[:, 0, 1].tolist() == [12, 0]


def test_all_bad_files_are_named_before_training_and_across_batches(case, tmp_path, monkeypatch):
    classifier, test = case
    (tmp_path / "empty.jpg").touch()
    paths = [tmp_path / "empty.jpg", *test.path, tmp_path / "gone.jpg"]
    monkeypatch.setattr(estimator, "CHUNK_IMAGES", 3)
    monkeypatch.setattr(estimator, "fit", None)
    for call in (classifier.predict, lambda paths: PFSKANClassifier().fit(paths, np.arange(len(paths)) % 2)):
        with pytest.raises(ValueError, match=r"(?s)empty\.jpg.*gone\.jpg"):
            call(paths)


@pytest.mark.parametrize("framing", ["crop", "pad", "stretch"])
@pytest.mark.parametrize("shape", [(30, 90), (333, 200), (9, 7)])
def test_a_map_goes_back_to_where_it_came_from(framing, shape):
    original = np.zeros(shape, np.uint8)
    spot = np.s_[shape[0] * 4 // 9 : shape[0] * 5 // 9, shape[1] * 3 // 7 : shape[1] * 4 // 7]
    original[spot] = 255
    preparation = Preparation((128, 160), False, framing)
    ((prepared, _),) = preparation.batches([original], 1)
    restored = preparation.restore(prepared[0].astype(np.float32), shape)
    assert restored.sum() == pytest.approx(prepared.sum(), rel=1e-4)
    assert restored[spot].sum() > 0.55 * restored.sum()


def test_any_class_can_be_explained(case):
    classifier, test = case
    path, truth = test.path[0], classifier.predict(test.path[0])[0]
    np.testing.assert_array_equal(classifier.explain(path, target=truth), classifier.explain(path))
    log_odds = logit(classifier.predict_proba(test.path[:2]))
    for column, target in enumerate(classifier.classes_):
        sums = classifier.explain(test.path[:2], target).sum((1, 2))
        assert np.diff(sums) == pytest.approx(np.diff(log_odds[:, column]), abs=0.3)
    assert [parts.shape for parts in classifier.explain([path, np.zeros((5, 9))])] == [(84, 84), (5, 9)]
    with pytest.raises(ValueError, match="one of the classes"):
        classifier.explain(path, target=1)


def test_the_figure_names_files_and_classes_as_plain_text(case):
    classifier, test = case
    figure = classifier.plot(test.path[:5], target=NAMES[7])
    figure.canvas.draw()
    titles = [ax.get_title().splitlines() for ax in figure.axes if ax.get_title()]
    assert [title[:2] for title in titles] == [[row.path.name, f"true: {row.label}"] for row in test[:5].itertuples()]
    assert NAMES[7] in figure.axes[-1].get_ylabel()
    plt.close(figure)


def test_the_figure_hatches_what_was_cropped():
    images = np.random.default_rng(0).integers(256, size=(8, 20, 20), dtype=np.uint8)
    classifier = PFSKANClassifier(epochs=1, calibrate=False, framing="crop").fit(images, np.arange(8) % 2)
    figure = classifier.plot([images[0], images[0].repeat(3, 0)])
    whole, tall = figure.axes[2:4]
    (hatched,) = tall.collections[0].get_paths()
    assert not whole.collections and [hatched.contains_point((10, y)) for y in (5, 30, 55)] == [True, False, True]
    plt.close(figure)


def test_cross_validation_on_paths(folder):
    files, classifier = find_images(folder), PFSKANClassifier(epochs=5, size=(20, 20), calibrate=False)
    assert cross_val_score(classifier, files.path, files.label, groups=files.group, cv=GroupKFold(2)).min() > 0.85


def test_the_papers_features_count_their_empty_masks():
    images = np.zeros((8, 20, 20), np.uint8)
    images[:3, 7:13, 7:13] = 255
    with pytest.warns(UserWarning, match="no key pixel in 5 of 8"):
        PFSKANClassifier(PixelList(), epochs=1).fit(images, np.arange(8) % 2)


def test_no_image_of_a_folder_is_left_unnamed(case, tmp_path):
    classifier, test = case
    (tmp_path / "old").mkdir()
    for number, path in enumerate(test.path[:4]):
        shutil.copy(path, tmp_path / ("old" if number % 2 else "") / f"{number}.png")
    with pytest.raises(ValueError, match=r"(?s)both in its subfolders and outside.*find_images"):
        classifier.predict(tmp_path)
    assert list(classifier.predict(find_images(tmp_path, "!*/*"))) == list(classifier.predict(test.path[:4:2]))


def test_a_long_thin_image_is_cropped_before_it_is_enlarged(monkeypatch):
    strip, sizes, resize = np.zeros((2, 6000), np.uint8), [], Image.Image.resize
    strip[:, 3000:] = 200
    monkeypatch.setattr(Image.Image, "resize", lambda *args, **kw: sizes.append(args[1]) or resize(*args, **kw))
    ((prepared, _),) = Preparation((64, 64), colour=False).batches([strip], 1)
    assert max(map(max, sizes)) <= 3 * 64
    np.testing.assert_array_equal(
        prepared[0], np.asarray(Image.fromarray(strip).resize((192_000, 64)))[:, 95_968:96_032]
    )


def test_an_array_is_one_image_or_a_batch_as_the_model_suggests():
    rng, labels = np.random.default_rng(0), np.arange(20) % 2
    narrow, colour = (rng.integers(256, size=shape, dtype=np.uint8) for shape in ((20, 16, 4), (20, 8, 8, 3)))
    classifier = PFSKANClassifier(epochs=1, calibrate=False).fit(narrow, labels)
    np.testing.assert_array_equal(classifier.prepare(narrow), narrow)
    assert len(classifier.predict(narrow[..., :1])) == 1
    with pytest.raises(ValueError, match="channels last"):
        classifier.fit(colour, labels).predict(np.moveaxis(colour[0], 2, 0))
    for images, given, message in (
        (narrow.reshape(20, -1), labels, "[Rr]eshape"),
        ([], [], "received none"),
        (narrow, ["a", 1] * 10, "all text or all whole numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            classifier.fit(images, given)


@pytest.mark.parametrize(("top", "factor"), [(1, 255), (255, 1)])
def test_floats_on_another_scale_than_trainings_get_a_warning(top, factor):
    image = np.random.default_rng(0).random((8, 8), np.float32) * factor
    with pytest.warns(UserWarning, match=f"nearly blank .* 0 to {top}\\."):
        list(Preparation((8, 8), float_range=(0, top)).batches([image], 1))


def test_maps_too_large_for_memory_are_refused(case, monkeypatch):
    classifier, test = case
    monkeypatch.setattr(estimator, "MAX_BYTES", 2 * 4 * 84 * 84)
    assert classifier.explain(test.path[:2]).shape == (2, 84, 84)
    with pytest.raises(ValueError, match="2 images at a time"):
        classifier.explain(test.path[:3])


def test_a_tables_own_split_is_kept(folder):
    files = find_images(folder, copies=False)
    files["split"] = np.where(files.index % 2, "Test", "training")
    assert set(split_images(files, copies=False)[1].path) == set(files.path[1::2])
    with pytest.raises(ValueError, match="train, val or test"):
        split_images(files.assign(split=files.index % 5), copies=False)
