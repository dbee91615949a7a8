"""Trains published runs again on a device, and sets their accuracy and time beside the records'. Needs the datasets."""

import argparse
from dataclasses import replace

import pandas as pd
import torch

from pfs_lib import load_dataset
from pfs_lib.serialise import rebuild
from pfs_lib.training.devices import choose_device
from study.charts.parts import mean_and_sd
from study.places import build_folder, project_folder
from study.provenance import machine
from study.records import Record
from study.report import markdown_table
from study.runs import KINDS, Run
from study.training import train

# Each with the table that names its runs.
MODELS = (
    ("mnist", "PFSKAN (M)", "pool_targets"),
    ("mnist", "KKAN (Small)", "convkan_benchmarks"),
    ("mnist", "PFSKAN-Pool (half)", "pool_targets"),
    ("cifar100_10", "PFSKAN-Pool (half)", "pool_targets"),
)
PAPER_EPOCHS = {"PFSKAN (M)": [50]}  # our records stop at 30, by when the learning rate is nearly zero


def rebuilt(key: str) -> Run:
    (path,) = project_folder().glob(f"figures/runs/*_{key}.json")
    spec = getattr(Record.read(path), "spec", {})
    layout, features, recipe = (rebuild(spec[part], KINDS) for part in ("layout", "features", "recipe"))
    run = Run(load_dataset(spec["data"]["name"]), spec["model"], features, recipe, spec["seed"], vars(layout))
    if replace(run, monitor="monitor" in spec).key != key:
        raise ValueError(f"the code or the data has changed since {path.name} was trained")
    return run


def summary(table: pd.DataFrame) -> str:
    header = "Dataset", "Model", "Epochs", "Accuracy", "Seconds", "The records' accuracy", "Their seconds"
    rows = (
        [
            *case,
            mean_and_sd(own.accuracy),
            f"{own.train_s.median():.1f}",
            mean_and_sd(own.recorded_accuracy),
            f"{own.recorded_s.median():.0f}",
        ]
        for case, own in table.groupby(["dataset", "model", "epochs"], sort=False)
    )
    return markdown_table(header, rows) + f"\nMeasured on {table.machine.iloc[0]}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="")
    device, rows = choose_device(parser.parse_args().device), []
    for dataset, model, table in MODELS:
        published = pd.read_csv(project_folder() / "figures" / "tables" / f"{table}.csv", dtype={"run": str})
        for recorded in published[(published.dataset == dataset) & (published.model == model)].itertuples():
            run = rebuilt(recorded.run)
            for epochs in run.recipe.epochs, *PAPER_EPOCHS.get(model, ()):
                longer = replace(run, recipe=replace(run.recipe, epochs=epochs))
                results, _, timing, _ = train(longer, str(device), torch.get_num_threads())
                row = {"dataset": dataset, "model": model, "epochs": epochs, "seed": run.seed}
                row |= {"accuracy": results["accuracy"], "train_s": timing["train_s"], "extract_s": timing["extract_s"]}
                rows.append(row | {"recorded_accuracy": recorded.accuracy, "recorded_s": recorded.train_s})
                print(rows[-1], flush=True)
    stem = build_folder() / "benchmarks" / f"retrained_{device.type}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    measured = pd.DataFrame(rows).assign(machine=machine(device))
    measured.to_csv(stem.with_suffix(".csv"), index=False)
    stem.with_suffix(".md").write_text(summary(measured), encoding="utf-8")


if __name__ == "__main__":
    main()
