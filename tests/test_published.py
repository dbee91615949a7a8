"""The committed results: they are complete, what states them has not drifted, and they can be trained again."""

from itertools import product
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from benchmarks.speed import summary
from pfs_lib.data.official import data_dir
from study.charts.parts import mean_and_sd
from study.claims import CLAIMS
from study.evidence import Evidence, measured_evidence
from study.records import Record
from study.report import README_BLOCKS
from study.runs import RESULTS_VERSIONS, spec_key
from study.setups import paper_run, pool_run
from study.study import Study
from study.verdicts import judge

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "figures" / "tables"
MEASURED = measured_evidence()
RECORDS = {path.stem.rpartition("_")[2]: Record.read(path) for path in ROOT.glob("figures/runs/*.json")}
POOLED = "PFSKAN-Pool (half)", "PFSKAN-Pool (full)"
STALE = "run `make reproduce PROFILE=paper ONLY=11 && make publish ONLY=11`"


def block(page, name):
    return (ROOT / page).read_text().split(f"<!-- {name} -->\n")[1]


@pytest.mark.parametrize("name", README_BLOCKS)
def test_the_readme_states_the_tables(name):
    assert block("README.md", name) == README_BLOCKS[name](MEASURED), STALE


def test_a_changed_table_changes_what_the_readme_must_say():
    def lowered(name):
        rows = MEASURED.table(name)
        return rows.assign(accuracy=rows.accuracy - 5) if name == "benchmarks" else rows

    assert block("README.md", "pfskan_headline") != README_BLOCKS["pfskan_headline"](Evidence(lowered, measured=True))


def test_the_findings_table_follows_from_the_others():
    stored = MEASURED.table("findings").drop(columns="profile")
    pd.testing.assert_frame_equal(stored, judge(CLAIMS, MEASURED), check_dtype=False, rtol=1e-5, obj=STALE)


@pytest.mark.parametrize("path", sorted(TABLES.glob("speed_*.csv")), ids=lambda path: path.stem)
def test_the_performance_page_states_the_timings(path):
    assert block("docs/performance.md", path.stem) == summary(pd.read_csv(path))


def test_each_record_has_the_key_of_its_spec_and_todays_version():
    assert [key for key, record in RECORDS.items() if not key == record.key == spec_key(record.spec)] == []
    stale = {
        r.spec["family"] for r in RECORDS.values() if r.spec["results_version"] != RESULTS_VERSIONS[r.spec["family"]]
    }
    assert not stale, "run `make reproduce PROFILE=paper && make publish`"
    assert all(timing["machine"] for record in RECORDS.values() for timing in record.timings)


def only_summarised(spec):
    """The pykan check, and notebook 06's epoch cap and pruning, have no row for each run."""
    if spec["model"] == "PFSKAN (M)" and spec["data"]["held_out"] == "validation":
        return spec["recipe"]["settings"]["epochs"] == 50 or spec["layout"]["settings"]["hidden"] == [128]
    return spec["family"] == "pykan"


def test_every_row_of_a_run_says_what_its_record_does():
    tables = [pd.read_csv(path, dtype={"run": str}) for path in TABLES.glob("*.csv")]
    rows = [row for table in tables if "run" in table for row in table.to_dict("records")]
    assert {row["run"] for row in rows} == {key for key, record in RECORDS.items() if not only_summarised(record.spec)}
    for row in rows:
        record = RECORDS[row["run"]]
        assert (row["dataset"], row["seed"]) == (record.spec["data"]["name"], record.spec["seed"])
        assert {name: row[name] for name in record.results} == pytest.approx(record.results, rel=1e-5), row["run"]


def test_every_model_has_three_seeds_on_the_whole_dataset():
    rows = MEASURED.table("benchmarks")
    printed = Study("paper").published
    sizes = {"mnist": 60_000, "fashion_mnist": 60_000, "cifar10": 50_000, "cifar100_10": 5_000}
    theirs = printed("pfskan_table4", "pfskan_table6", "convkan_table1", "convkan_table2")
    cases = [*zip(theirs.dataset, theirs.model, strict=True), *product(sizes, POOLED)]
    expected = [(dataset, model, seed, sizes[dataset]) for dataset, model in cases for seed in range(3)]
    assert sorted(rows[["dataset", "model", "seed", "train_images"]].itertuples(False, None)) == sorted(expected)
    assert rows.drop(columns="train_accuracy").notna().all(axis=None)
    assert rows.train_accuracy[rows.model.isin(["PFSKAN (S)", "PFSKAN (M)"])].notna().all()


def test_a_run_has_one_time_in_every_table():
    tables = [pd.read_csv(path, dtype={"run": str}) for path in TABLES.glob("*.csv")]
    times = pd.concat(table[["run", "train_s"]] for table in tables if {"run", "train_s"} <= set(table))
    assert times.groupby("run").train_s.nunique().max() == 1


def test_times_that_are_compared_share_a_device_and_a_thread_count():
    rows = pd.concat([MEASURED.table("benchmarks"), MEASURED.table("penalty_control").assign(source="PFSKANs")])
    assert rows.groupby(["source", "dataset"])[["device", "threads"]].nunique().max(axis=None) == 1


def test_the_kans_of_each_kind_of_image_have_the_chosen_penalty():
    kans = MEASURED.table("benchmarks").query("source == 'PFSKANs' and model.str.contains('KAN')")
    chosen = MEASURED.table("regularizations").query("chosen")
    kinds = chosen.channels.map({1: "grey", 3: "colour"})
    assert set(zip(kans.images, kans.regularization, strict=True)) == set(zip(kinds, chosen["λ"], strict=True))


@pytest.mark.parametrize(("tables", "column"), [("accuracy", "accuracy"), ("time", "train_s")])
def test_the_papers_tables_follow_from_the_per_seed_rows(tables, column):
    stated = pd.concat(map(pd.read_csv, TABLES.glob(f"pfskans_table?_{tables}_*.csv"))).set_index(["dataset", "model"])
    rows = MEASURED.table("benchmarks").query("source == 'PFSKANs'").groupby(["dataset", "model"])
    assert stated[column].to_dict() == rows[column].apply(mean_and_sd).to_dict(), "run and publish `ONLY=07`"


def test_nothing_published_comes_from_the_sample_profile():
    tables = [pd.read_csv(path) for path in TABLES.glob("*.csv")]
    assert {profile for table in tables if "profile" in table for profile in table.profile} == {"paper"}
    for path in ROOT.glob("notebooks/*.ipynb"):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ())]
        assert "sample profile" not in str(outputs) and "colour_sample" not in str(outputs), path.name


@pytest.mark.parametrize(
    ("dataset", "model"),
    [("mnist", "PFSKAN (S)"), ("cifar100_10", "PFSKAN-Pool (half)")],
)
def test_a_published_run_trains_again_to_within_seed_noise(dataset, model, tmp_path, monkeypatch, capsys):
    if not (data_dir() / f"{dataset}.npz").exists():
        pytest.skip(f"{dataset} is not in the data folder")
    monkeypatch.setenv("PFS_BUILD", str(tmp_path))
    monkeypatch.setenv("PFS_AFRESH", "1")
    stored, study = MEASURED.table("benchmarks").query("dataset == @dataset and model == @model"), Study("paper")
    data = study.load(dataset)
    if model in POOLED:
        run = pool_run(study, data, "half")
    else:
        run = paper_run(study, model, data, 0, float(stored.regularization.iloc[0]))
    again = study.run([run]).iloc[0]
    assert again.run in set(stored.run) and "0 read, 1 trained" in capsys.readouterr().out
    assert (again.parameters, again.epochs) == (stored.parameters.iloc[0], stored.epochs.iloc[0])
    # Another processor rounds differently, which at most acts like another seed.
    assert abs(again.accuracy - stored.accuracy.mean()) <= 3 * stored.accuracy.std()
