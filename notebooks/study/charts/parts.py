"""Per-seed results beside the published ones, which are always drawn as hollow marks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.style import family_palette, plain

HOLLOW: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "none", "markersize": 8}
MARKERS = "osD^v"  # tell the models of one family apart


def beside_published(
    results: pd.DataFrame, published: pd.DataFrame, columns: Sequence[str], by: Sequence[str] = ("dataset", "model")
) -> pd.DataFrame:
    """For each group, each column's "mean ± sd" over seeds, followed by the published value where there is one."""
    groups, table = results.groupby(list(by), sort=False), {}
    for column in columns:
        decimals = 0 if pd.api.types.is_integer_dtype(results[column]) else 2
        table[column] = groups[column].apply(mean_and_sd, decimals=decimals)
        if column in published:
            values = published.set_index(list(by))[column].reindex(table[column].index)
            if values.notna().any():
                table[f"{column} (published)"] = values.map(f"{{:,.{decimals}f}}".format, "ignore").fillna("–")
    return pd.DataFrame(table)


def mean_and_sd(values: pd.Series, decimals: int = 2) -> str:
    """With no deviation for a single seed, or for a count that all seeds share."""
    mean = f"{values.mean():,.{decimals}f}"
    exact = len(values) == 1 or (decimals == 0 and values.nunique() == 1)
    return mean if exact else f"{mean} ± {values.std():.{decimals}f}"


def dataset_panels(
    table: pd.DataFrame, size: tuple[float, float] = (5, 3.4)
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A row of titled panels of `size` inches, one for each dataset, each with that dataset's rows of `table`."""
    groups = list(table.groupby("dataset", sort=False))
    figure, axes = plt.subplots(1, len(groups), figsize=(size[0] * len(groups), size[1]), squeeze=False)
    for panel, (name, _) in zip(axes[0], groups, strict=True):
        panel.set_title(plain(name))
    return figure, [(panel, rows) for panel, (_, rows) in zip(axes[0], groups, strict=True)]


def plot_accuracies(axes: Axes, results: pd.DataFrame, published: pd.DataFrame) -> None:
    """A row for each model of one dataset: mean ± sd, joined to its published accuracy."""
    models = _by_model(results, published)
    for row, (model, colour) in zip(models.itertuples(), family_palette(models.index).items(), strict=True):
        axes.errorbar(row.accuracy, model, xerr=row.sd, fmt="o", color=colour)
        axes.plot([row.accuracy, row.published_accuracy], [model, model], ":", color=colour)
        axes.plot([row.published_accuracy], [model], marker="o", color=colour, **HOLLOW)
    axes.set(xlabel=_accuracy_label(models), ylim=(len(models) - 0.5, -0.5))
    axes.grid(axis="x", color="0.92")


def plot_accuracy_by_size(axes: Axes, results: pd.DataFrame, published: pd.DataFrame) -> None:
    """Accuracy against parameters on one dataset. The marks are labelled, ready for a legend."""
    models, drawn = _by_model(results, published), Counter[tuple[float, ...]]()
    for row, (model, colour) in zip(models.itertuples(), family_palette(models.index).items(), strict=True):
        look: dict[str, Any] = {"marker": MARKERS[drawn[colour] % len(MARKERS)], "color": colour}
        drawn[colour] += 1
        axes.errorbar(row.parameters, row.accuracy, row.sd, linestyle="none", label=model, **look)
        axes.plot([row.parameters, row.published_parameters], [row.accuracy, row.published_accuracy], ":", color=colour)
        axes.plot(row.published_parameters, row.published_accuracy, **look, **HOLLOW)
    axes.set(xscale="log", xlabel="parameters", ylabel=_accuracy_label(models))


def _by_model(results: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    if results.dataset.nunique() != 1:
        raise ValueError(f"expected the results of one dataset; got {results.dataset.unique().tolist()}")
    models = results.groupby("model", sort=False).agg(
        parameters=("parameters", "mean"), accuracy=("accuracy", "mean"), sd=("accuracy", "std")
    )
    theirs = published[published.dataset == results.dataset.iloc[0]].set_index("model")
    return models.fillna(0).join(theirs[["parameters", "accuracy"]].add_prefix("published_"))


def _accuracy_label(models: pd.DataFrame) -> str:
    return "test accuracy (%)" + ("; hollow: published" if models.published_accuracy.notna().any() else "")
