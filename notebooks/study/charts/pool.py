"""PFSKAN-Pool and its controls (notebook 09)."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns

from study.charts.parts import HOLLOW, dataset_panels
from study.setups import families
from study.study import Study
from study.style import FAMILIES, NEUTRAL

PAPER, OURS, CONTROL = FAMILIES["PFSKAN"], FAMILIES["PFSKAN-Pool"], NEUTRAL


def plot_readings(study: Study) -> None:
    published = study.published("pfskan_table4", "pfskan_table6")
    figure, panels = dataset_panels(study.table("pool_readings"), size=(5, 3.2))
    for axes, rows in panels:
        axes.plot(rows.accuracy, rows.reading, "o", color=PAPER)
        for claim in published[
            (published.dataset == rows.dataset.iloc[0]) & (published.model == "PFSKAN (M)")
        ].accuracy:
            axes.plot([claim], ["published (full data, test)"], marker="o", color=PAPER, **HOLLOW)
        axes.set(xlabel="the paper's PFSKAN (M), validation (%)")
        axes.invert_yaxis()
        axes.grid(color="0.92")
    study.save_figure(figure, "pool_readings")


def plot_controls(study: Study) -> None:
    published = study.published("pfskan_table4", "pfskan_table6")
    ours = study.table("pool_targets").groupby(["dataset", "model"], sort=False).mean(numeric_only=True).reset_index()
    ours = ours[families(ours.model) == "PFSKAN-Pool"]
    table = pd.concat([ours.assign(variant=ours.model), study.table("pool_controls").query("variant != model")])
    colours = [OURS, OURS, *[CONTROL] * 2, *sns.color_palette("colorblind")[2::3], "0.1", PAPER, FAMILIES["ConvMLP"]]
    for column, label in {"parameters": "trained parameters", "cpu_s": "training with extraction (CPU s)"}.items():
        figure, panels = dataset_panels(table.assign(error=(100 - table.accuracy).clip(0.01)), size=(3.6, 3.9))
        for axes, rows in panels:
            sns.scatterplot(rows, x=column, y="error", hue="variant", style="variant", palette=colours, s=60, ax=axes)
            theirs = published[(published.dataset == rows.dataset.iloc[0]) & (families(published.model) == "PFSKAN")]
            if column in theirs and len(theirs):
                axes.plot(
                    theirs[column], 100 - theirs.accuracy, marker="o", color=PAPER, label="PFSKAN, published", **HOLLOW
                )
            axes.set(xscale="log" if column == "parameters" else "linear", xlabel=label)
            axes.tick_params(which="minor", labelbottom=False, labelleft=False)
            axes.set(yscale="log", ylabel="test accuracy (%), spaced by error")
            axes.yaxis.set(major_locator=plt.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)), inverted=True)
            axes.yaxis.set_major_formatter(lambda error, _: f"{100 - error:g}")
            axes.legend().remove()
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
        study.save_figure(figure, f"pool_accuracy_by_{column.replace('cpu_s', 'seconds')}")


def plot_shares(study: Study) -> None:
    figure, panels = dataset_panels(study.table("pool_shares"), size=(4.5, 3.2))
    for axes, rows in panels:
        palette = {"edges": OURS, "random": CONTROL, "all": "0.1"}
        sns.lineplot(
            rows, x="pixel_share", y="accuracy", hue="pixels", palette=palette, marker="o", errorbar=None, ax=axes
        )
        axes.set(xlabel="pixels selected (%)", ylabel="PFSKAN-Pool, validation (%)", xlim=(0, 104))
    study.save_figure(figure, "pool_accuracy_by_share")
