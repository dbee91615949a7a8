"""Runs are cached, resumable, and the same wherever they execute."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

from pfs_lib import KAN, EdgeFuseTrim, PixelList, load_dataset
from pfs_lib.pixels.scores import ScoreThreshold
from pfs_lib.training.evaluation import metrics, predict_logits
from pfs_lib.training.recipe import Recipe
from study import fingerprint, runner, runs
from study.runner import Runner
from study.runs import Run
from study.setups import benchmark_regularizations, search_regularizations, selector_run
from study.study import Study, curves

RESULTS = ["seed", "parameters", "accuracy", "f1", "curve"]


@pytest.fixture(scope="module")
def run():
    return Run(load_dataset("mnist_sample").subset(1000, 200), "PFSKAN (M)", PixelList(), Recipe(2, learning_rate=0.01))


@pytest.fixture(scope="module")
def many(run):
    return [replace(run, seed=seed, recipe=replace(run.recipe, epochs=25)) for seed in range(6)]


@pytest.fixture(scope="module")
def serial(many, tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("serial"), "cpu", threads=1).run(many)[RESULTS]


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_is_stored_with_its_model(run, tmp_path, monkeypatch):
    first = Runner(tmp_path).run([replace(run, tags={"note": "a"}), run])
    monkeypatch.setattr(runner, "execute", None)
    again, model = Runner(tmp_path).run([run]), Runner(tmp_path).model(run)
    predicted = predict_logits(model, PixelList().fit_transform(run.data.test_images)).argmax(1)
    assert first.note[0] == "a" and first.train_s[0] == first.train_s[1] == again.train_s[0]
    assert metrics(run.data.test_labels, predicted)["accuracy"] == again.accuracy[0] > 30
    assert curves(again, "model").epoch.tolist() == [1, 2]


def test_anything_that_could_change_a_result_changes_the_key(run, tmp_path, monkeypatch):
    net, other_labels = KAN([1568, 2]), run.data.train_labels[::-1]
    changes = [
        {},
        {"seed": 1},
        {"model": "PFSKAN (S)"},
        {"options": {"grid_size": 7}},
        {"recipe": replace(run.recipe, gamma=0.9)},
        {"data": replace(run.data, train_labels=other_labels)},
        {"features": PixelList(selector=EdgeFuseTrim(border=0.1))},
        {"features": PixelList(selector=ScoreThreshold(net))},
        {"features": PixelList(selector=ScoreThreshold(KAN([1568, 2])))},
        {"features": PixelList(selector=lambda images: images > 1)},
        {"features": PixelList(selector=lambda images: images > 2)},
    ]
    keys = [Runner(tmp_path, threads=1)._key(replace(run, **change)) for change in changes]
    assert Runner(tmp_path, threads=1)._key(pickle.loads(pickle.dumps(replace(run, **changes[7])))) == keys[7]
    keys.append(Runner(tmp_path, threads=2)._key(run))
    monkeypatch.setattr(fingerprint, "SOURCE_DIGEST", "edited")
    keys.append(Runner(tmp_path, threads=1)._key(run))
    assert len(set(keys)) == len(keys)


def test_editing_an_imported_selector_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_selectors.py").write_text("def select(images): return images > 1")
    from my_selectors import select

    before = fingerprint.fingerprint(PixelList(selector=select))
    (tmp_path / "my_selectors.py").write_text("def select(images): return images > 200")
    assert fingerprint.fingerprint(PixelList(selector=select)) != before


def test_stopping_early_never_looks_at_the_test_split(run, tmp_path):
    patient = replace(run, recipe=replace(run.recipe, epochs=4, patience=1))
    scrambled = replace(patient, data=replace(run.data, test_labels=run.data.test_labels[::-1]))
    results = Runner(tmp_path).run([patient, scrambled])
    assert results.curve[0] == results.curve[1] and results.accuracy[0] > results.accuracy[1]


def test_a_worker_with_other_code_is_refused(run):
    with pytest.raises(RuntimeError, match="differs"):
        runs.execute(run, "cpu", 1, "another digest", False)


def test_killed_runs_resume_to_the_same_results(many, serial, tmp_path):
    (tmp_path / "job").write_bytes(pickle.dumps((Runner(tmp_path, "cpu", threads=1), many)))
    code = "import pickle, sys; runner, runs = pickle.load(open(sys.argv[1], 'rb')); runner.run(runs)"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "job"], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: list(tmp_path.glob("*.json")))
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.json")}
    assert len(finished) < len(many)
    pd.testing.assert_frame_equal(Runner(tmp_path, "cpu", threads=1).run(many)[RESULTS], serial)
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())


@pytest.mark.parametrize("threads", [1, 2])
def test_processes_give_the_serial_results(run, threads, tmp_path):
    both = [run, replace(run, seed=1)]
    results = (Runner(tmp_path / str(jobs), "cpu", jobs, threads=threads).run(both)[RESULTS] for jobs in (1, 2))
    pd.testing.assert_frame_equal(*results)


def test_a_cluster_of_one_worker_does_the_work(serial, many, tmp_path, monkeypatch):
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.setattr(runs, "fit", None)  # in this process only
        results = Runner(tmp_path, "cpu", scheduler=cluster.scheduler_address, threads=1).run(many[:1])
    pd.testing.assert_frame_equal(results[RESULTS], serial[:1])


def test_a_cluster_that_loses_a_worker_gives_the_serial_results(many, serial, tmp_path, monkeypatch):
    (tmp_path / "workers").mkdir()
    monkeypatch.chdir(tmp_path / "workers")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)  # a worker that wrote to the relative folder would write elsewhere
        remote = Runner(type(tmp_path)("runs"), "cpu", scheduler=cluster.scheduler_address, threads=1)
        with ThreadPoolExecutor(1) as pool:
            results = pool.submit(remote.run, many)
            wait_for(lambda: results.done() or list(tmp_path.glob("runs/*.json")))
            busy = next(worker for worker in cluster.scheduler.workers.values() if worker.processing)
            os.kill(cluster.workers[busy.name].pid, signal.SIGKILL)
            pd.testing.assert_frame_equal(results.result(timeout=180)[RESULTS], serial)
    assert not list((tmp_path / "workers").iterdir())


def test_users_text_stays_text_in_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("PFS_BUILD", str(tmp_path))
    study, names = Study(), ["=1+1", "007", "NA", "'quoted", "-", "naïve, $"]
    study.save_table(pd.DataFrame({"label": names, "value": -1.5}), "names")
    assert "'=1+1,-1.5,sample" in (study.tables / "names.csv").read_text(encoding="utf-8")
    assert study.table("names").label.tolist() == names


@pytest.mark.parametrize(("shape", "studied"), [((8, 8), (32, 32)), ((20, 100, 3), (32, 32, 3)), ((10, 64), (10, 64))])
def test_own_images_are_brought_to_a_size_that_the_models_take(shape, studied, tmp_path):
    images, labels = np.zeros((12, *shape), np.uint8), np.arange(12) % 2
    np.savez(tmp_path / "own.npz", train_images=images, train_labels=labels, test_images=images, test_labels=labels)
    assert Study("sample", str(tmp_path / "own.npz")).datasets[0].image_shape == studied


def test_the_selector_never_trains_on_the_images_that_the_sweeps_score():
    study = Study()
    study.run = lambda runs: pd.DataFrame({"accuracy": [0], "λ": [0]})
    trained_on = {image.tobytes() for image in selector_run(study, "mnist_sample").data.train_images}
    assert trained_on.isdisjoint(image.tobytes() for image in study.sweep_datasets[0].test_images)


def test_own_data_gets_no_published_numbers():
    assert set(Study("paper").published("pfskan_table4").dataset) == {"mnist", "fashion_mnist"}
    assert Study("paper", "mnist.npz").published("pfskan_table4", "pfskan_text_figures").empty


def test_a_saved_choice_of_lambda_stands_only_for_the_same_images(tmp_path, monkeypatch):
    monkeypatch.setenv("PFS_BUILD", str(tmp_path))

    def study_of(seed):
        images = np.random.default_rng(seed).integers(256, size=(60, 12, 12), dtype=np.uint8)
        labels = np.arange(60) % 2
        np.savez(tmp_path / "own.npz", train_images=images, train_labels=labels, test_images=images, test_labels=labels)
        return Study("sample", str(tmp_path / "own.npz"))

    study = study_of(0)
    study.save_table(search_regularizations(study).assign(λ=7.0), "regularizations")
    assert benchmark_regularizations(study) == {1: 7}
    assert benchmark_regularizations(study_of(1))[1] in study.profile.regularizations
