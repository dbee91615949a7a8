import zipfile

import numpy as np
import pytest

from pfs_lib.data.load import load_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(6, 8, 10), dtype=np.uint8)


@pytest.fixture
def save(tmp_path):
    def save(**changes):
        arrays = {"train_images": IMAGES[:4], "train_labels": [0, 1, 1, 0], "test_images": IMAGES[4:]}
        arrays |= {"test_labels": [1, 0]} | changes
        path = tmp_path / "my scans.npz"
        np.savez_compressed(path, **{key: value for key, value in arrays.items() if value is not None})
        return path

    return save


def test_medmnist_layout_with_validation_joining_training(save):
    columns = {"train_labels": [[0], [1], [1], [0]], "val_labels": [[2]], "test_labels": [[2], [0]]}
    data = load_dataset(save(val_images=IMAGES[:1], **{key: np.uint8(value) for key, value in columns.items()}))
    assert (data.name, data.class_names) == ("my scans", ("0", "1", "2"))
    assert (data.train_labels.tolist(), data.test_labels.tolist()) == ([0, 1, 1, 0, 2], [2, 0])
    assert data.train_labels.dtype == np.int64
    np.testing.assert_array_equal(data.train_images, IMAGES[[0, 1, 2, 3, 0]])


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (3, 1000, ("3", "1000")),
        (-1, 1, ("-1", "1")),
        (1.0, 2.0, ("1", "2")),
        (False, True, ("0", "1")),
        ("cat", "dög", ("cat", "dög")),
        (b"cat", "dög".encode(), ("cat", "dög")),
    ],
)
def test_any_label_values_become_indices(save, first, second, names):
    data = load_dataset(save(train_labels=[second, first, first, second], test_labels=[second, second]))
    assert (data.class_names, data.train_labels.tolist(), data.test_labels.tolist()) == (names, [1, 0, 0, 1], [1, 1])


def test_class_names_keep_their_order(save):
    data = load_dataset(save(class_names=["zebra", "ant"]))
    assert (data.class_names, data.test_labels.tolist()) == (("zebra", "ant"), [1, 0])


def test_a_single_channel_axis_is_dropped(save):
    assert load_dataset(save(train_images=IMAGES[:4, ..., None])).digest == load_dataset(save()).digest


def test_size_resizes(save):
    halves = np.tile(np.uint8([0] * 5 + [200] * 5), (2, 8, 1))
    data = load_dataset(save(test_images=halves), size=(4, 20))
    assert data.image_shape == (4, 20)
    assert data.test_images[0, 0, [0, -1]].tolist() == [0, 200]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_labels": None, "y_test": [1, 0]}, r"missing the keys \['test_labels'\].*y_test"),
        ({"val_images": IMAGES}, r"missing the keys \['val_labels'\]"),
        ({"train_labels": np.ones((4, 14), int)}, "multi-label"),
        ({"train_labels": [0, 1, 1]}, "4 train_images but train_labels"),
        ({"train_labels": [0, 1, 0.5, 0]}, "whole numbers"),
        ({"train_labels": [0, 1, np.nan, 0]}, "NaN"),
        ({"train_labels": [1, 1, 1, 1]}, "only one class"),
        ({"test_labels": [0, 7]}, r"no training images of the classes \[7\]"),
        ({"test_images": IMAGES[:0], "test_labels": []}, "no test images"),
        ({"class_names": ["only"]}, "integers from 0 to 0"),
        ({"train_images": IMAGES[:4] / 255}, "train_images.*received float64"),
        ({"train_images": np.zeros((4, 3, 8, 10), np.uint8)}, "channels last"),
        ({"test_images": IMAGES[4:, :5]}, "differ in image shape"),
    ],
)
def test_errors_name_the_file_and_the_cause(save, changes, message):
    with pytest.raises(ValueError, match=message) as error:
        load_dataset(save(**changes))
    assert "my scans" in str(error.value)


def test_nothing_is_unpickled(save, tmp_path):
    class Tripwire:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(ValueError, match="Pickled objects are never loaded"):
        load_dataset(save(class_names=np.array([Tripwire(), Tripwire()])))
    assert load_dataset(save(notes=np.array([Tripwire()]))).n_classes == 2
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("keep", [0, 300, -10])
def test_a_truncated_file_is_named(save, keep):
    path = save()
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"my scans\.npz is truncated"):
        load_dataset(path)


def test_a_header_that_declares_more_than_the_file_holds(save):
    path = save(train_images=None)
    with zipfile.ZipFile(path, "a") as archive, archive.open("train_images.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 99, 99)})
    with pytest.raises(ValueError, match="declares 9,801,000,000,000 bytes"):
        load_dataset(path)
