"""The numbers that claims are judged on, ours and the papers', under the same table and column names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pandas as pd
from scipy import stats

from study.places import project_folder
from study.study import Study

SCORED_IMAGES = 10_000  # about the size of every split that a one-seed accuracy is scored on


@dataclass(frozen=True, order=True)
class Estimate:
    """A mean, with its standard error and that error's degrees of freedom. Arithmetic treats two as independent."""

    value: float
    error: float = field(default=0.0, compare=False)
    freedom: float = field(default=math.inf, compare=False)
    one_seed: bool = field(default=False, compare=False)

    @property
    def margin(self) -> float:
        """Half the width of its 95% t interval."""
        return self.error * float(stats.t.ppf(0.975, self.freedom))

    def __sub__(self, other: Estimate) -> Estimate:
        return self._combined(other, self.value - other.value, self.error, other.error)

    def __truediv__(self, other: Estimate) -> Estimate:
        ratio = self.value / other.value
        return self._combined(other, ratio, self.error / other.value, ratio * other.error / other.value)

    def _combined(self, other: Estimate, value: float, own: float, theirs: float) -> Estimate:
        """From each side's part in the error, with Welch and Satterthwaite's degrees of freedom."""
        error, doubt = math.hypot(own, theirs), own**4 / self.freedom + theirs**4 / other.freedom
        return Estimate(value, error, error**4 / doubt if doubt else math.inf, self.one_seed or other.one_seed)


@dataclass(frozen=True)
class Evidence:
    """Ours if `measured`, or else the papers'."""

    table: Callable[[str], pd.DataFrame]
    measured: bool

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
            return Estimate(mean, rows[column].sem(), len(rows) - 1)
        error = math.sqrt(mean * (100 - mean) / SCORED_IMAGES) if column == "accuracy" else 0.0
        return Estimate(mean, error, one_seed="seed" in rows)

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
    shares = text[text.quantity == "key_pixel_share"]
    tables = {
        "benchmarks": pd.concat(benchmarks),
        "selector_accuracy": text[text.quantity == "selector_accuracy"],
        "model_steps": pd.concat(benchmarks).assign(step_ms=lambda rows: rows.train_s),  # only ratios are used
        "unify_methods": text.assign(method=text.quantity.str.extract("unify_(.+)_accuracy")[0]),
        "overlap_by_selector": printed("pfskan_table1", "pfskan_table2").merge(shares[["dataset", "key_share"]]),
        "pfskans_table3_grid_size": printed("pfskan_table3"),
    }
    return Evidence(lambda name: tables.get(name, pd.DataFrame()), measured=False)
