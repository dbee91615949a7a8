"""The selector KAN and its scores (notebooks 01 and 02)."""

import matplotlib.pyplot as plt
import seaborn as sns

from study.charts.parts import HOLLOW, dataset_panels
from study.study import Study
from study.style import plain


def plot_lambda_trials(study: Study) -> None:
    figure, panels = dataset_panels(study.table("selector_lambda"), size=(4.5, 2.8))
    for axes, rows in panels:
        ticks = rows["λ"].map("{:g}".format)
        axes.plot(ticks, rows.accuracy, "o-")
        axes.plot(ticks[rows.chosen], rows.accuracy[rows.chosen], "*", markersize=16, label="chosen")
        axes.axhspan(
            rows.accuracy.max() - 0.5, rows.accuracy.max(), color="0.92", zorder=0, label="within 0.5 of the best"
        )
        axes.set(xlabel="λ", ylabel="validation accuracy (%)")
        axes.legend()
    study.save_figure(figure, "selector_lambda")


def plot_training(study: Study) -> None:
    final = study.table("selector_accuracy").set_index("dataset")
    published = study.published("pfskan_text_figures").query("quantity == 'selector_accuracy'")
    figure, panels = dataset_panels(study.table("selector_curves"), size=(4.5, 2.8))
    for axes, rows in panels:
        name, last = rows.dataset.iloc[0], rows.epoch.max()
        ends = final.loc[[name]]
        lines = axes.plot(rows.pivot(index="epoch", columns="seed", values="accuracy"), ".-", color="C0", linewidth=1)
        lines[0].set_label("validation, by seed")
        axes.plot(ends.epochs, ends.accuracy, "o", color="C1", label="test")
        for value in published.value[published.dataset == name]:
            axes.plot(last, value, marker="o", color="C1", label="published", **HOLLOW)
        axes.set(xlabel="epoch", ylabel="accuracy (%)")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
    study.save_figure(figure, "selector_training")


def plot_key_pixel_share(study: Study) -> None:
    published = study.published("pfskan_text_figures").query("quantity == 'key_pixel_share'")
    figure, panels = dataset_panels(study.table("key_pixel_share"), size=(4.8, 2.6))
    for axes, rows in panels:
        axes.plot(rows.key_share, rows.network, "o", clip_on=False)
        for value in published.value[published.dataset == rows.dataset.iloc[0]]:
            axes.plot([value], ["selector"], marker="o", color="C0", label="published", **HOLLOW)
            axes.legend()
        axes.set(xlabel="test pixels that score above 0.01 (%)", xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
        axes.grid(color="0.92")
    study.save_figure(figure, "key_pixel_share")


def plot_threshold_sweep(study: Study) -> None:
    table, colours = study.table("pfskans_fig04_05_threshold_sweep"), {"key": "C0", "random": "C7", "fixed": "C1"}
    figure, grid = plt.subplots(
        table.dataset.nunique(), 3, figsize=(11.5, 2.9 * table.dataset.nunique()), squeeze=False
    )
    for (left, middle, right), (name, rows) in zip(grid, table.groupby("dataset", sort=False), strict=True):
        swept, look = rows[rows.rule == "threshold"], {"hue": "pixels", "palette": colours, "marker": "o"}
        sns.lineplot(swept, x="threshold", y="accuracy", ax=left, **look)
        sns.lineplot(swept[swept.pixels == "key"], x="threshold", y="share", marker="o", ax=middle)
        sns.lineplot(swept, x="share", y="accuracy", errorbar=None, legend=False, ax=right, **look)
        for row in rows[rows.rule == "paper's share"].itertuples():
            right.plot(row.share, row.accuracy, "*", color=colours[row.pixels], markersize=12, label=row.pixels)
        right.legend(title="paper's share")
        left.set(title=plain(name), xlabel="score threshold", ylabel="validation accuracy (%)")
        middle.set(xlabel="score threshold", ylabel="pixels kept (%)")
        right.set(xlabel="pixels kept (%)", ylabel="validation accuracy (%)")
    study.save_figure(figure, "pfskans_fig04_05_threshold_sweep")
