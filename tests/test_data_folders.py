"""Folders as people lay them out."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from pfs_lib import find_images, load_dataset, load_image_folder, split_images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PETS = ["cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"]


@pytest.fixture
def make(tmp_path):
    def make(*names, root="my pets v1.2"):
        """Write flat grey images; the nth name has level n. The suffix does not decide the format."""
        (tmp_path / root).mkdir(exist_ok=True)
        for level, name in enumerate(names):
            path = tmp_path / root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (6, 5), level).save(path, "PNG")
        return tmp_path / root

    return make


def contents(data, split):
    """{image's level: class name}."""
    images, labels = getattr(data, f"{split}_images"), getattr(data, f"{split}_labels")
    return {int(image[0, 0]): data.class_names[label] for image, label in zip(images, labels, strict=True)}


def test_clutter_is_never_a_class_or_an_image(make):
    clutter = [".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/1-checkpoint.png", "__MACOSX/cat/1.png", ".DS_Store"]
    root = make(*PETS, *clutter, "cat/._1.png", "cat/Thumbs.db", "cat/@eaDir/1.png", "about/notes.txt", "README")
    (root / "aardvark").mkdir()
    images, labels, paths = load_image_folder(root)
    assert images.shape == (4, 32, 32)
    assert images[:, 0, 0].tolist() == [0, 1, 2, 3]
    assert labels.tolist() == ["cat", "cat", "dog", "dog"]
    assert paths == [root / name for name in PETS]


def test_mixed_formats_sizes_and_modes_make_one_array(make):
    root = make("grey/a.png")
    (root / "red").mkdir()
    for n, suffix in enumerate(["JPG", "jpeg", "tif", "TIFF", "bmp", "webp", "gif", "ppm"]):
        Image.new("RGB", (10 + 9 * n, 90 - 7 * n), (200, 30, 30)).save(root / "red" / f"{n}.{suffix}")
    images, _, _ = load_image_folder(root, size=(12, 20))
    assert images.shape == (9, 12, 20, 3)
    assert not images[0].any()
    assert np.abs(images[1:] - np.array([200, 30, 30])).max() <= 3


def test_names_stay_text_in_any_script(make):
    names = sorted(["café", "猫", "кот", "two words", "$5 or $10", "[x]", "=1+1"])
    root = make(*(f"{name}/{name} {n}.png" for name in names for n in range(2)))
    assert load_dataset(root).class_names == tuple(names)


def test_macos_spelling_is_the_same_class(make):
    decomposed = unicodedata.normalize("NFD", "café")
    data = load_dataset(make(f"train/{decomposed}/1.png", "train/tea/1.png", "test/café/1.png"))
    assert data.class_names == ("café", "tea")


def test_home_spaces_and_size(make, tmp_path, monkeypatch):
    make(*PETS)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    data = load_dataset("~/my pets v1.2/", size=(8, 20))
    assert (data.name, data.image_shape) == ("my pets v1.2", (8, 20))
    assert len(load_image_folder("~/my pets v1.2")[0]) == 4


def test_subfolders_and_links_belong_to_their_class(make):
    root, elsewhere = make("cat/2024/may/1.png", "cat/2.png"), make("1.png", root="elsewhere")
    (root / "dog").symlink_to(elsewhere)
    (root / "cat" / "loop").symlink_to(root)
    assert load_image_folder(root)[1].tolist() == ["cat", "cat", "dog"]
    (root / "cat" / "gone.png").symlink_to(root / "nowhere.png")
    with pytest.raises(ValueError, match=r"gone\.png"):
        load_image_folder(root)


def test_without_split_folders_the_split_is_seeded_and_stratified(make):
    classes = ["a"] * 50 + ["b"] * 20 + ["c"] * 5
    names = [f"{label}/{n}.png" for n, label in enumerate(classes)]
    data = load_dataset(make(*names))
    assert np.bincount(data.test_labels).tolist() == [10, 4, 1]
    assert len(data.train_labels) == 60
    assert contents(data, "train") | contents(data, "test") == dict(enumerate(classes))
    assert load_dataset(make(*names, root="copy")).digest == data.digest


def test_more_classes_than_a_byte_holds(make):
    data = load_dataset(make(*(f"{label}/{n}.png" for label in range(300) for n in range(2))), (2, 2), copies=False)
    assert sorted(data.test_labels) == sorted(data.train_labels) == list(range(300))


@pytest.mark.parametrize(
    ("train", "test"), [("train", "test"), ("Training", "Testing"), ("train", "valid"), ("seg_train", "test_set")]
)
def test_their_own_split_even_if_the_test_folder_lacks_a_class(make, train, test):
    root = make(f"{train}/ant/1.png", f"{train}/bee/1.png", f"{test}/bee/1.png")
    data = load_dataset(root)
    assert (contents(data, "train"), contents(data, "test")) == ({0: "ant", 1: "bee"}, {2: "bee"})
    assert sorted(load_image_folder(root)[1]) == ["ant", "bee", "bee"]


def test_val_joins_training_when_there_is_a_test_folder(make):
    data = load_dataset(make("train/ant/1.png", "train/bee/1.png", "val/ant/1.png", "test/bee/1.png"))
    assert (contents(data, "train"), contents(data, "test")) == ({0: "ant", 1: "bee", 2: "ant"}, {3: "bee"})


def test_a_lone_train_folder_is_split(make):
    assert load_dataset(make(*(f"train/{name}" for name in PETS))).digest == load_dataset(make(*PETS, root="b")).digest


def test_a_class_may_be_called_train(make):
    assert load_image_folder(make("car/1.png", "train/1.png"))[1].tolist() == ["car", "train"]


@pytest.mark.parametrize(
    "extra", ["preview.png", "train/loose.png", "predict/1.png", "train/cat/scan.xyz", "test/cat/IM0001"]
)
def test_no_possible_image_is_dropped_silently(make, extra):
    root = make(*(f"{split}/{name}" for split in ("train", "test") for name in PETS), extra)
    with pytest.warns(UserWarning, match=f"Skipped 1 file.*{extra.rpartition('/')[2]}"):
        assert len(load_image_folder(root)[0]) == 8


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["1.png", "2.png"], r"no label.*1\.png.*class folders"),
        (["cat/1.png", "cat/2.png"], "only one class, 'cat'"),
        ([f"unzipped/{name}" for name in PETS], "subfolders of 'unzipped'.*directly holds"),
        (["cat/1.png", "dog/1.png"], "too small to split"),
        ([*PETS, *(name.replace("png", "jpg") for name in PETS)], "masks.*pattern="),
        ([*PETS, "cat/1_mask.png"], "masks.*pattern="),
        ([*PETS, "cat/thumbnails/1.png"], "thumbnails.*pattern="),
        ([*PETS, "thumbnails/1.png"], "thumbnails.*pattern="),
        ([f"{top}/{name}" for top in ("images", "masks") for name in PETS], "masks.*pattern="),
        ([f"{top}/{name}" for top in ("entrenamiento", "prueba") for name in PETS], "Cannot tell"),
        (["train/a/images/1.png", "train/b/images/1.png", "val/images/1.png", "test/images/1.png"], r"\['images'\]"),
        ([*PETS, "cat/IMG_1.HEIC"], r"IMG_1\.HEIC.*Convert"),
        (["cat/1.dcm", "dog/1.dcm"], "2 such files"),
        (["train/cat/1.png", "train/dog/1.png", "test/Dog/1.png"], r"no training images of the classes \['Dog'\]"),
        (["train/cat/1.png", "train/dog/1.png", "test/1.png"], "classes or splits.*pass the train folder"),
        (["train/1.png", "train/2.png", "test/1.png", "test/2.png"], "classes or splits"),
    ],
)
def test_errors_name_the_cause(make, names, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(make(*names))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        load_image_folder(tmp_path / "typo")


@pytest.mark.parametrize(
    ("train", "test"), [("train_imgs", "test_imgs"), ("train2017", "val2017"), ("myTrain", "myTest")]
)
def test_loosely_named_splits_do_not_become_classes(make, train, test):
    data = load_dataset(make(*(f"{train}/{name}" for name in PETS), f"{test}/cat/3.png"))
    assert (data.class_names, len(data.train_labels), len(data.test_labels)) == (("cat", "dog"), 4, 1)


def test_any_folder_of_images_is_a_class(make):
    names = [".22 LR", "LICENSE", "README", "mask", "no_mask"]
    assert find_images(make(*(f"{name}/1.png" for name in names))).label.tolist() == names


@pytest.mark.parametrize(("pattern", "count"), [("*.JPG", 2), ("!*_mask.png", 2), ("*", 4)])
def test_a_pattern_chooses_the_photographs(make, pattern, count):
    files = find_images(make("a/1.jpg", "a/1_mask.png", "b/1.jpg", "b/1_mask.png"), pattern)
    assert (len(files), files.path[0].name, list(files)) == (count, "1.jpg", ["path", "label", "group"])


def test_a_flat_folder_has_no_labels(make):
    assert find_images(make("b.png", "a.png")).label.tolist() == [None, None]


def test_a_class_of_one_image_is_kept_for_training(make):
    with pytest.warns(UserWarning, match=r"\['emu'\] have too few"):
        train, test = split_images(make(*PETS, "emu/1.png"))
    assert (sorted(train.label), sorted(test.label)) == (["cat", "dog", "emu"], ["cat", "dog"])
