"""Runs: their keys, when a record stands for one, and that they survive wherever they are trained."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
from distributed import LocalCluster

from pfs_lib import EdgeFuseTrim, PixelList, load_dataset
from pfs_lib.pixels.encoding import EncodedPixels
from pfs_lib.pixels.scores import TopScores
from pfs_lib.training.evaluation import metrics, predict_logits
from pfs_lib.training.recipe import Recipe
from study import runs, workers
from study.records import Record
from study.runner import ALL, FailedRunsError, Runner
from study.runs import Run, TrainedBy
from study.study import curves
from study.workers import Workers

RESULTS = ["seed", "parameters", "accuracy", "f1", "curve"]


def runner_in(folder, committed=None, afresh=(), **settings):
    return Runner(folder, folder / "attempt", Workers("cpu", **settings), committed, afresh)


@pytest.fixture(scope="module")
def run():
    return Run(load_dataset("mnist_sample").subset(1000, 200), "PFSKAN (M)", PixelList(), Recipe(2, learning_rate=0.01))


@pytest.fixture(scope="module")
def many(run):
    return [replace(run, seed=seed, recipe=replace(run.recipe, epochs=25)) for seed in range(6)]


@pytest.fixture(scope="module")
def serial(many, tmp_path_factory):
    return runner_in(tmp_path_factory.mktemp("serial")).run(many)[RESULTS]


@pytest.fixture
def committed(run, tmp_path):
    """A folder whose record of `run` has an accuracy that no training would give."""
    runner_in(tmp_path / "committed").run([run])
    path = tmp_path / "committed" / f"{run.name}.json"
    record = Record.read(path)
    replace(record, results=record.results | {"accuracy": 1.25}).write(path)
    return path.parent


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_anything_that_could_change_a_result_changes_the_key(run, monkeypatch):
    changes = [
        {},
        {"seed": 1},
        {"model": "PFSKAN (S)"},
        {"library": "pykan"},
        {"options": {"grid_size": 7}},
        {"recipe": replace(run.recipe, gamma=0.9)},
        {"data": replace(run.data, train_labels=run.data.train_labels[::-1])},
        {"data": run.data.validation()},
        {"features": PixelList(selector=EdgeFuseTrim(border=0.1))},
        {"features": PixelList(selector=TopScores(TrainedBy("a"), 0.1))},
        {"features": PixelList(selector=TopScores(TrainedBy("b"), 0.1))},
        {"features": PixelList(selector=lambda images: images > 1)},
        {"features": PixelList(selector=lambda images: images > 2)},
    ]
    keys = [replace(run, **change).key for change in changes]
    monkeypatch.setitem(runs.RESULTS_VERSIONS, "PFSKAN", 2)
    assert len({*keys, run.key}) == len(keys) + 1


def test_nothing_else_changes_the_key(run, monkeypatch):
    key = run.key
    same = [
        {"tags": {"note": "a"}},
        {"options": {"grid_size": 5, "hidden": [24]}},
        {"recipe": replace(run.recipe, regularization=0, epochs=2.0)},
        {"features": PixelList(n_pixels=122)},
    ]
    assert {replace(run, **change).key for change in same} == {key}
    assert (
        Run(run.data, "KAN", PixelList(), Recipe(1, gamma=1)).key
        == Run(run.data, "KAN", PixelList(), Recipe(1, gamma=1.0)).key
    )

    longer = dataclass(frozen=True)(type("Recipe", (Recipe,), {"__annotations__": {"new": int}, "new": 3}))
    monkeypatch.setitem(runs.KINDS, "Recipe", longer)
    monkeypatch.setitem(runs.RESULTS_VERSIONS, "KKAN", 2)
    assert replace(run, recipe=longer(2, learning_rate=0.01)).key == key


def test_a_run_is_stored_with_its_model(run, tmp_path, monkeypatch):
    first = runner_in(tmp_path).run([replace(run, tags={"note": "a"}), run])
    monkeypatch.setattr(workers, "train", None)
    again, model = runner_in(tmp_path).run([run]), runner_in(tmp_path).model(run)
    predicted = predict_logits(model, PixelList().fit_transform(run.data.test_images)).argmax(1)
    assert first.note[0] == "a" and first.train_s[0] == first.train_s[1] == again.train_s[0]
    assert metrics(run.data.test_labels, predicted)["accuracy"] == again.accuracy[0] > 30
    assert curves(again, "model").epoch.tolist() == [1, 2]


def test_a_committed_record_stands_for_its_run_and_only_a_new_run_is_trained(run, committed, tmp_path, capsys):
    results = runner_in(tmp_path, committed).run([run, replace(run, model="PFSKAN (S)")])
    assert results.accuracy[0] == 1.25 and results.accuracy[1] > 30
    assert "2 runs: 1 read from committed records, 1 trained." in capsys.readouterr().out


@pytest.mark.parametrize(("afresh", "trains"), [(ALL, True), ("0:pfskan-m", True), ("mnist_sample:1", False)])
def test_training_afresh_sets_the_new_value_beside_the_committed_one(run, committed, tmp_path, capsys, afresh, trains):
    accuracy = runner_in(tmp_path, committed, [afresh]).run([run]).accuracy[0]
    last_line = capsys.readouterr().out.splitlines()[-1].split()
    assert (accuracy > 30) == trains == (last_line[:3] == [run.name, "1.25", str(accuracy)])
    assert runner_in(tmp_path, committed).run([run]).accuracy[0] == 1.25


def test_missing_weights_are_trained_again_and_their_drift_is_reported(run, committed, tmp_path, capsys):
    runner = runner_in(tmp_path, committed)
    runner.model(run)
    assert "Trained 1 model again" in (output := capsys.readouterr().out) and "drifted" in output
    assert runner.run([run]).accuracy[0] == 1.25 and run.name in runner.report()


def test_a_selector_kan_is_trained_only_for_a_run_that_has_to_be(run, tmp_path):
    selector_kan = Run(run.data.subset(200, 50), "KAN", EncodedPixels(), Recipe(1), options={"hidden": (4,)})
    for cache, trained in (("first", 2), ("second", 0)):
        runner = runner_in(tmp_path / cache, tmp_path / "committed")
        runner.run([replace(run, features=PixelList(selector=TopScores(runner.trained(selector_kan), 0.2)))])
        assert len(list(tmp_path.glob(f"{cache}/*.safetensors"))) == trained
        shutil.copytree(tmp_path / "first", tmp_path / "committed", dirs_exist_ok=True)


def test_a_damaged_record_is_named(run, committed, tmp_path):
    (committed / f"{run.name}.json").write_text("<<<<<<< HEAD")
    with pytest.raises(ValueError, match=f"{run.name}.json is not a run's record"):
        runner_in(tmp_path, committed).run([run])


def test_stopping_early_never_looks_at_the_test_split(run, tmp_path):
    patient = replace(run, recipe=replace(run.recipe, epochs=4, patience=1))
    scrambled = replace(patient, data=replace(run.data, test_labels=run.data.test_labels[::-1]))
    results = runner_in(tmp_path).run([patient, scrambled])
    assert results.curve[0] == results.curve[1] and results.accuracy[0] > results.accuracy[1]


def test_a_worker_with_other_code_is_refused(run):
    with pytest.raises(RuntimeError, match="differs from the caller in source_digest"):
        workers.train_with_same_software(workers.SOFTWARE | {"source_digest": "another"}, run, "cpu", 1)


@pytest.mark.parametrize("jobs", [1, 2])
def test_failures_stop_no_other_run_and_are_reported_together(run, jobs, tmp_path):
    raises, dies = (lambda images: 1 / 0), (lambda images: os._exit(1))
    bad = [replace(run, features=PixelList(selector=each)) for each in (raises, dies if jobs > 1 else raises)]
    good = [replace(run, seed=seed) for seed in range(3)]
    with pytest.raises(FailedRunsError, match="2 of 5 runs failed") as failure:
        runner_in(tmp_path, jobs=jobs).run([bad[0], good[0], bad[1], *good[1:]])
    assert all(each.name in str(failure.value) for each in bad) and "ZeroDivisionError" in str(failure.value)
    assert {path.stem for path in tmp_path.glob("*.json")} == {each.name for each in good}


def test_killed_runs_resume_to_the_same_results(many, serial, tmp_path):
    (tmp_path / "job").write_bytes(pickle.dumps((runner_in(tmp_path), many)))
    code = "import pickle, sys; runner, runs = pickle.load(open(sys.argv[1], 'rb')); runner.run(runs)"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "job"], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: len(list(tmp_path.glob("*.json"))) > 1)
        process.kill()
    first = tmp_path / f"{many[0].name}.json"
    written = first.stat().st_mtime_ns
    assert len(list(tmp_path.glob("*.json"))) < len(many)
    pd.testing.assert_frame_equal(runner_in(tmp_path).run(many)[RESULTS], serial)
    assert first.stat().st_mtime_ns == written


@pytest.mark.parametrize("threads", [1, 2])
def test_processes_give_the_serial_results(run, threads, tmp_path):
    both = [run, replace(run, seed=1)]
    results = (runner_in(tmp_path / str(jobs), jobs=jobs, threads=threads).run(both)[RESULTS] for jobs in (1, 2))
    pd.testing.assert_frame_equal(*results)


def test_a_cluster_without_the_study_finishes_a_batch_with_a_failure(run, many, serial, tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with cluster.get_client() as client:
            client.run(lambda: sys.modules.update(study=None))
        runner = runner_in(tmp_path, scheduler=cluster.scheduler_address)
        with pytest.raises(FailedRunsError, match=r"1 of 2 runs failed.*\n.*ZeroDivisionError"):
            runner.run([replace(run, features=PixelList(selector=lambda images: 1 / 0)), many[0]])
    pd.testing.assert_frame_equal(runner.run(many[:1])[RESULTS], serial[:1])


def test_a_cluster_that_loses_a_worker_gives_the_serial_results(many, serial, tmp_path, monkeypatch):
    (tmp_path / "workers").mkdir()
    monkeypatch.chdir(tmp_path / "workers")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)  # a worker that wrote to the relative folder would write elsewhere
        remote = runner_in(Path("runs"), scheduler=cluster.scheduler_address)
        with ThreadPoolExecutor(1) as pool:
            results = pool.submit(remote.run, many)
            wait_for(lambda: results.done() or list(tmp_path.glob("runs/*.json")))
            busy = next(worker for worker in cluster.scheduler.workers.values() if worker.processing)
            os.kill(cluster.workers[busy.name].pid, signal.SIGKILL)
            pd.testing.assert_frame_equal(results.result(timeout=180)[RESULTS], serial)
    assert not list((tmp_path / "workers").iterdir())
