"""The numbers that claims are judged on, ours and the papers', under the same table and column names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pandas as pd

from study.places import project_folder
from study.study import Study

SCORED_IMAGES = 10_000  # about the size of every split that a one-seed accuracy is scored on


@dataclass(frozen=True, order=True)
class Estimate:
    """A mean and its standard error. Arithmetic treats two estimates as independent."""

    value: float
    error: float = field(default=0.0, compare=False)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))

    def __truediv__(self, other: Estimate) -> Estimate:
        ratio = self.value / other.value
        return Estimate(ratio, math.hypot(self.error, ratio * other.error) / abs(other.value))


@dataclass(frozen=True)
class Evidence:
    """`rule` names the top-scored pixels that edge masks are compared with: see `key_pixel_rules`."""

    table: Callable[[str], pd.DataFrame]
    measured: bool
    rule: str = "paper's share"

    def mean(self, table: str, column: str, **where: Any) -> Estimate:
        """Over the rows that match. The papers' side is NaN where they print no number; ours must have one."""
        rows = self.table(table)
        for name, value in where.items():
            rows = rows[rows[name] == value] if self.measured or name in rows else rows
        if not self.measured:
            return Estimate(rows[column].mean() if column in rows else math.nan)
        if rows.empty or rows[column].isna().any():
            raise ValueError(f"the table {table} lacks {column} for {where}")
        mean = rows[column].mean()
        if "seed" in rows and len(rows) > 1:
            return Estimate(mean, rows[column].sem())
        return Estimate(mean, math.sqrt(mean * (100 - mean) / SCORED_IMAGES) if column == "accuracy" else 0.0)

    def benchmark(self, dataset: str, model: str, column: str = "accuracy") -> Estimate:
        return self.mean("benchmarks", column, dataset=dataset, model=model)


def measured_evidence() -> Evidence:
    """From the committed tables."""
    tables = project_folder() / "figures" / "tables"
    return Evidence(cache(lambda name: pd.read_csv(tables / f"{name}.csv")), measured=True)


@cache
def published_evidence() -> Evidence:
    printed = Study("paper").published
    text = printed("pfskan_text_figures").assign(accuracy=lambda rows: rows.value, key_share=lambda rows: rows.value)
    pfskans = printed("pfskan_table4", "pfskan_table6").merge(printed("pfskan_table5", "pfskan_table7"))
    convkans = printed("convkan_table1", "convkan_table2")
    benchmarks = [
        pfskans.assign(train_s=60 * pfskans.training_time_min),
        convkans.assign(train_s=15 * 60 * convkans.minutes_per_epoch),  # over the 15 epochs of their recipe
    ]
    tables = {
        "benchmarks": pd.concat(benchmarks),
        "selector_accuracy": text[text.quantity == "selector_accuracy"],
        "key_pixel_share": text[text.quantity == "key_pixel_share"],
        "unify_methods": text.assign(method=text.quantity.str.extract("unify_(.+)_accuracy")[0]),
        "pfskans_table1_2_overlap": printed("pfskan_table1", "pfskan_table2"),
        "pfskans_table3_grid_size": printed("pfskan_table3"),
    }
    return Evidence(lambda name: tables.get(name, pd.DataFrame()), measured=False)
