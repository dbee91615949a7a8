"""What a study does with its data, and with a user's."""

import numpy as np
import pandas as pd
import pytest

from study import presets
from study.setups import selector_run
from study.study import Study


def test_users_text_stays_text_in_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("PFS_BUILD", str(tmp_path))
    study, names = Study(), ["=1+1", "007", "NA", "'quoted", "-", "naïve, $"]
    study.save_table(pd.DataFrame({"label": names, "value": -1.5}), "names")
    assert "'=1+1,-1.5,sample" in (study.tables / "names.csv").read_text()
    assert study.table("names").label.tolist() == names


@pytest.mark.parametrize(("shape", "studied"), [((8, 8), (32, 32)), ((20, 100, 3), (32, 32, 3)), ((10, 64), (10, 64))])
def test_own_images_are_brought_to_a_size_that_the_models_take(shape, studied, tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(12, *shape), dtype=np.uint8), np.arange(12) % 2
    np.savez(
        tmp_path / "own.npz",
        train_images=images[4:],
        train_labels=labels[4:],
        test_images=images[:4],
        test_labels=labels[:4],
    )
    assert Study("sample", str(tmp_path / "own.npz")).datasets[0].image_shape == studied


def test_the_selector_kan_never_trains_on_the_images_that_the_sweeps_score():
    study = Study()
    study.run = lambda runs: pd.DataFrame({"accuracy": [0], "λ": [0]})
    trained_on = {image.tobytes() for image in selector_run(study, "mnist_sample").data.train_images}
    assert trained_on.isdisjoint(image.tobytes() for image in study.sweep_datasets[0].test_images)


def test_own_data_gets_no_published_numbers():
    assert set(Study("paper").published("pfskan_table4").dataset) == {"mnist", "fashion_mnist"}
    assert Study("paper", "mnist.npz").published("pfskan_table4", "pfskan_text_figures").empty


def test_own_data_gets_the_general_settings_whatever_its_name(tmp_path):
    images, labels = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8), np.arange(12) % 2
    np.savez(
        tmp_path / "mnist.npz",
        train_images=images[4:],
        train_labels=labels[4:],
        test_images=images[:4],
        test_labels=labels[:4],
    )
    own = Study("paper", str(tmp_path / "mnist.npz"))
    assert own.tuning(own.datasets[0]) is presets.GENERAL
    assert Study("paper").tuning(own.datasets[0]) is presets.MNIST, "the name alone would have chosen MNIST's"
