"""An edit that changes a family's results must raise its version, or the committed records would stand for new code."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from pfs_lib.models import pooled
from study.runs import RESULTS_VERSIONS, Run
from tests import golden

ROUNDING = 2e-4
# The gradient of a bias before a batch norm is rounding alone, which Adam scales up to whole steps. They cancel in the
# losses, but not in the outputs, whose running means lag.
AFTER_BATCH_NORM = 1e-2
STORED = golden.stored()
CHANGED = "raise RESULTS_VERSIONS[{!r}] in notebooks/study/runs.py if this is meant, then run `python tests/golden.py`"


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return golden.new_runner(tmp_path_factory.mktemp("golden"))


@pytest.fixture(scope="module")
def runs(runner):
    return {run.name: run for run in golden.golden_runs(runner)}


def test_the_stored_keys_are_todays(runs):
    assert runs.keys() == STORED.keys(), "run `python tests/golden.py`, and train the runs whose keys have changed"


@pytest.mark.parametrize("name", STORED)
def test_results_and_defaults_stay_while_the_version_does(runner, runs, name):
    run, stored = runs[name], STORED[name]
    today = golden.settings(run)
    assert {path: today.get(path) for path in stored["settings"]} == stored["settings"], CHANGED.format(run.family)
    numbers, limits = golden.numbers(runner, run), np.full(len(stored["numbers"]), ROUNDING)
    if type(run) is Run and run.library == "ours" and "BatchNorm" in str(runner.model(run)):
        limits[run.recipe.epochs :] = AFTER_BATCH_NORM
    np.testing.assert_array_less(np.abs(np.subtract(numbers, stored["numbers"])), limits, CHANGED.format(run.family))


def test_a_small_edit_is_caught(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(pooled, "SPLINE_WEIGHT", 0.49)
    name, run = next((name, run) for name, run in runs.items() if run.family == "PFSKAN-Pool")
    assert (
        np.abs(np.subtract(golden.numbers(golden.new_runner(tmp_path), run), STORED[name]["numbers"])).max() > ROUNDING
    )


def code_paths(description):
    """The kinds in a spec's part, and the settings that choose between branches of their code."""
    if isinstance(description, dict):
        yield description["kind"]
        for name, setting in description["settings"].items():
            if isinstance(setting, str | bool) and name != "key":
                yield f"{description['kind']}({name}={setting})"
            yield from code_paths(setting)


def by_family(specs):
    paths = defaultdict(set)
    for spec in specs:
        paths[spec["family"]].update(
            path for part in ("layout", "features", "recipe") for path in code_paths(spec[part])
        )
    return paths


def test_they_cover_what_the_committed_runs_use(runs):
    records = Path(__file__).parents[1].glob("figures/runs/*.json")
    needed = by_family(json.loads(path.read_bytes())["spec"] for path in records)
    covered = by_family(run.spec for run in runs.values())
    assert needed.keys() == RESULTS_VERSIONS.keys()
    covered["Rival"].add("ResNetProbe")  # which needs a download
    assert {family: missing for family in needed if (missing := needed[family] - covered[family])} == {}
