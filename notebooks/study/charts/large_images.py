"""Key pixels on photographs (notebook 12)."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from study.charts.parts import dataset_panels
from study.study import Study
from study.style import FAMILIES, NEUTRAL

OURS, DEFAULT = FAMILIES["PFSKAN-Pool"], "PFSKANClassifier"
SCORES = {"accuracy": "test accuracy (%)", "balanced": "balanced test accuracy (%)"}


def with_score(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds score, low and high: the measure that each row's column `measure` names, and its interval."""
    ends = {"score": "", "low": "_low", "high": "_high"}
    return rows.assign(
        **{name: rows.apply(lambda row, end=end: row[row.measure + end], axis=1) for name, end in ends.items()}
    )


def _plain_ticks(axes: Axes) -> None:
    axes.xaxis.set(major_locator=plt.LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")


def plot_tiers(study: Study) -> None:
    table = study.table("large_images_tiers")
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2))
    for axes, (tier, region, label) in zip(
        panels,
        [("top", "edge", "top-scored pixels on an edge (%)"), ("next", "inside", "next tier inside the object (%)")],
        strict=True,
    ):
        rows = table[(table.tier == tier) & (table.region == region)]
        sns.barplot(rows, x="side", y="share", hue="pixels", palette=[FAMILIES["KAN"], NEUTRAL, "0.8"], ax=axes)
        axes.set(xlabel="image side (pixels)", ylabel=label)
        axes.legend().remove()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    study.save_figure(figure, "large_images_tiers")


def plot_rivals(study: Study) -> None:
    table = with_score(study.table("large_images_scores"))
    names = list(table.model.unique())
    colours = [OURS, *(colour for colour in sns.color_palette("colorblind") if colour != OURS)]
    figure, panels = dataset_panels(table, size=(3.7, 4.2))
    for axes, rows in panels:
        for name, colour, marker in zip(names, colours, "*soPXD^vph", strict=False):
            runs = rows[rows.model == name]
            errors, size = [runs.score - runs.low, runs.high - runs.score], 12 if name == DEFAULT else 7
            axes.errorbar(runs.predict_ms, runs.score, errors, fmt=marker, color=colour, ms=size, lw=0.7, label=name)
        axes.set(xscale="log", xlabel="prediction (CPU ms an image)", ylabel=SCORES[rows.measure.iloc[0]])
        _plain_ticks(axes)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=min(5, 2 * len(panels)), frameon=False
    )
    study.save_figure(figure, "large_images_accuracy_by_time")


def plot_budgets(study: Study) -> None:
    table = with_score(study.table("large_images_budgets")).sort_values("pixel_share")
    figure, [(axes, _)] = dataset_panels(table, size=(5.5, 3.4))
    for pixels, colour in {"strongest edges": OURS, "lattice": NEUTRAL, "all": "0.1"}.items():
        runs = table[table.pixels == pixels]
        errors = [runs.score - runs.low, runs.high - runs.score]
        axes.errorbar(runs.pixel_share, runs.score, errors, marker="o", color=colour, elinewidth=0.7, label=pixels)
    axes.set(xscale="log", xlabel="key pixels of all levels (% of the image)", ylabel=SCORES[table.measure.iloc[0]])
    _plain_ticks(axes)
    axes.legend(loc="lower right", frameon=False)
    study.save_figure(figure, "large_images_accuracy_by_share")
