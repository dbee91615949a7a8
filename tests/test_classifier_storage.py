import dataclasses
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import FunctionTransformer

from pfs_lib import EdgeFuseTrim, PFSKANClassifier, PixelList, SplinePool
from pfs_lib.classifier.storage import read_model, write_model
from pfs_lib.pixels.controls import FixedPixels, RandomPixels
from pfs_lib.pixels.edges import CannyEdges, LogEdges, SobelEdges
from pfs_lib.pixels.encoding import Downsample, EncodedPixels, RawPixels

FIXTURES = Path(__file__).with_name("fixtures")
IMAGES = np.random.default_rng(0).integers(256, size=(12, 10, 14, 3), dtype=np.uint8)
NAMES = np.array(["007", 'a "$x$"\n', "猫"] * 4)


def train(features=None, labels=NAMES, calibrate=False, **settings):
    return PFSKANClassifier(features, epochs=2, hidden=(4,), calibrate=calibrate, **settings).fit(IMAGES, labels)


@pytest.fixture
def path(tmp_path):
    train().save(tmp_path / "my model.safetensors")
    return tmp_path / "my model.safetensors"


def rewrite(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata | changes))


@pytest.mark.parametrize(
    "features",
    [
        None,
        SplinePool(),
        SplinePool(RandomPixels(like=CannyEdges((50, 90)), seed=3), np.int64(4), {"hue": 3, "edge": np.int32(5)}),
        PixelList(20),
        PixelList(20, SobelEdges(np.float32(99.5)), "peripheral", "angular", "global"),
        EncodedPixels(),
        EncodedPixels(LogEdges()),
        EncodedPixels(FixedPixels(0.5, seed=2)),
        RawPixels(),
        Downsample(20),
    ],
)
def test_round_trip(tmp_path, features):
    classifier = train(features, random_state=None, balanced=False, calibrate=features is None)
    classifier.save(str(tmp_path / "model"))
    loaded, expected = PFSKANClassifier.load(str(tmp_path / "model")), classifier.predict_proba(IMAGES)
    assert [file.name for file in tmp_path.iterdir()] == ["model"]
    assert vars(loaded).keys() == vars(classifier).keys()
    np.testing.assert_array_equal(loaded.predict_proba(IMAGES), expected)
    np.testing.assert_array_equal(clone(loaded).fit(IMAGES, NAMES).predict_proba(IMAGES), expected)


@pytest.mark.parametrize(
    "classes", [NAMES[:3], NAMES[:3].astype(object), np.uint8([9, 200]), [-5, 2**60], [1.0, 2.0], [False, True]]
)
def test_labels_keep_their_type(tmp_path, classes):
    classes = np.asarray(classes)
    train(labels=np.resize(classes, 12)).save(tmp_path / "model")
    loaded = PFSKANClassifier.load(tmp_path / "model")
    assert loaded.predict(IMAGES).dtype == classes.dtype
    assert loaded.classes_.tolist() == classes.tolist()


def test_the_fitted_model_is_saved_whatever_was_changed_since(path):
    classifier = train().set_params(hidden=(9, 9), features=PixelList())
    classifier.network_.refine(7)
    classifier.save(path)
    np.testing.assert_array_equal(PFSKANClassifier.load(path).predict_proba(IMAGES), classifier.predict_proba(IMAGES))


def test_a_fresh_process_gives_the_same_probabilities(path):
    np.save(path.with_name("images.npy"), IMAGES)
    script = (
        "import sys, numpy, pfs_lib;"
        "print(pfs_lib.PFSKANClassifier.load(sys.argv[1]).predict_proba(numpy.load(sys.argv[2])).tolist())"
    )
    command = [sys.executable, "-c", script, path, path.with_name("images.npy")]
    printed = subprocess.run(command, cwd=FIXTURES.parents[1], capture_output=True, check=True).stdout
    np.testing.assert_array_equal(json.loads(printed), train().predict_proba(IMAGES))


@pytest.mark.parametrize("features", [SplinePool(), PixelList()])
def test_no_setting_is_left_to_a_default(path, features):
    train(features).save(path)
    settings = read_model(path)[0]["settings"]["features"]["settings"]
    assert settings.keys() == features.get_params().keys()
    assert None not in settings.values()
    selector = settings["selector"]["settings"]
    edges = selector["selector"]["settings"] if "selector" in selector else selector  # the pool's default wraps one
    assert list(edges) == [field.name for field in dataclasses.fields(EdgeFuseTrim)]


@pytest.mark.parametrize("name", ["pool", "list"])
def test_version_1_files_still_give_their_probabilities(name, tmp_path):
    """Users hold files like these. If this fails, mend the library: the fixtures are never to be remade."""
    with np.load(FIXTURES / "classifier_v1_expected.npz") as expected:
        loaded = PFSKANClassifier.load(FIXTURES / f"classifier_v1_{name}.safetensors")
        assert loaded.classes_.tolist() == ["disc", "ring", "square"]
        np.testing.assert_allclose(loaded.predict_proba(expected["images"]), expected[name], atol=1e-4)
        assert (loaded.preparation_.framing, loaded.temperature_) == ("stretch", 1)
        loaded.save(tmp_path / "again")
        again = PFSKANClassifier.load(tmp_path / "again")
        np.testing.assert_allclose(again.predict_proba(list(expected["images"])), expected[name], atol=1e-4)


class OwnEdges(EdgeFuseTrim):
    pass


@pytest.mark.parametrize(
    ("features", "named"),
    [
        (SplinePool(lambda images: images[..., 0] > 99), "function"),
        (SplinePool(OwnEdges()), "OwnEdges"),
        (FunctionTransformer(lambda images: images / 255), "FunctionTransformer"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(path, features, named):
    before, classifier = path.read_bytes(), train(features)
    with pytest.raises(ValueError, match=f"Cannot save.*{named}"):
        classifier.save(path)
    with pytest.raises(NotFittedError):
        PFSKANClassifier().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        train(random_state=1).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_missing_places_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        train().save(tmp_path / "absent" / "model")
    with pytest.raises(FileNotFoundError, match=r"no file.*absent"):
        PFSKANClassifier.load(tmp_path / "absent")


def test_truncated_files(path):
    whole = path.read_bytes()
    for size in (0, 5, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"my model.*truncated"):
            PFSKANClassifier.load(path)


def test_damaged_files(path):
    whole = path.read_bytes()
    for damaged in (whole[:-1] + bytes([whole[-1] ^ 1]), whole.replace(b"007", b"008")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            PFSKANClassifier.load(path)


def test_foreign_files(path):
    path.write_bytes(pickle.dumps(train()))
    with pytest.raises(ValueError, match="not a safetensors file"):
        PFSKANClassifier.load(path)
    for metadata in (None, {"format": "pt", "version": "1"}):
        path.write_bytes(safetensors.torch.save({"weight": torch.ones(3, dtype=torch.bfloat16)}, metadata))
        with pytest.raises(ValueError, match="not one saved by PFSKANClassifier"):
            PFSKANClassifier.load(path)


def test_newer_files(path):
    rewrite(path, version="3")
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        PFSKANClassifier.load(path)


def test_a_file_can_name_only_the_listed_kinds(path):
    header, arrays = read_model(path)
    header["settings"]["features"] = {"kind": "sklearn.preprocessing.StandardScaler", "settings": {}}
    write_model(path, header, arrays)
    with pytest.raises(ValueError, match=r"cannot build.*StandardScaler"):
        PFSKANClassifier.load(path)


@pytest.mark.parametrize(
    "inflate",
    [
        lambda header: header["network"].update(widths=[10**6, 10**6, 3]),
        lambda header: header["network"].update(spline_order=10**9),
        lambda header: header["settings"]["features"]["settings"].update(cells=10**6),
        lambda header: header["preparation"].update(size=[10**6, 10**6]),
        lambda header: header.update(label_type="<U500000000"),
    ],
)
def test_a_header_that_declares_more_than_the_file_holds(path, inflate):
    header, arrays = read_model(path)
    inflate(header)
    write_model(path, header, arrays)
    with pytest.raises(ValueError, match="declares more"):
        PFSKANClassifier.load(path)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
def test_saving_over_a_private_file_keeps_it_private(path):
    path.chmod(0o600)
    train().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
