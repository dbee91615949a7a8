"""Measured accuracy beside the published one (notebooks 07 and 11)."""

import matplotlib.pyplot as plt

from study.charts.parts import HOLLOW, dataset_panels, plot_accuracies, plot_accuracy_by_size
from study.evidence import measured_evidence, published_evidence
from study.setups import families
from study.study import PAPER_NAMES, Study
from study.style import FAMILIES, NEUTRAL

GROUPS = {  # of families
    "PFSKAN": ["PFSKAN"],
    "PFSMLP": ["PFSMLP"],
    "1-Layer KAN": ["KAN"],
    "one-layer MLP": ["MLP"],
    "convolutions, KAN head": ["ConvKAN"],
    "convolutions, MLP head": ["ConvMLP"],
    "KAN convolutions": ["KKAN", "KAN Conv"],
}


def plot_accuracy_by_model(study: Study) -> None:
    published = study.published("pfskan_table4", "pfskan_table6")
    for kind, table in study.table("pfskan_benchmarks").groupby("images", sort=False):
        figure, panels = dataset_panels(table, size=(5.5, 3.8))
        for axes, rows in panels:
            plot_accuracies(axes, rows, published)
        number = {"grey": 13, "colour": 15}[kind]
        study.save_figure(figure, f"pfskans_fig{number}_accuracy_{kind}")


def plot_accuracy_by_parameters(study: Study) -> None:
    published = study.published("pfskan_table4", "pfskan_table6")
    for kind, table in study.table("pfskan_benchmarks").groupby("images", sort=False):
        figure, panels = dataset_panels(table, size=(5.8, 4))
        for axes, rows in panels:
            plot_accuracy_by_size(axes, rows, published)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        number = {"grey": 14, "colour": 16}[kind]
        study.save_figure(figure, f"pfskans_fig{number}_parameters_{kind}")


def plot_ceilings(study: Study) -> None:
    published = study.published("pfskan_table4", "pfskan_table6").query("dataset != 'colour_sample'")
    figure, panels = dataset_panels(study.table("ceilings"), size=(4.6, 3.4))
    for axes, rows in panels:
        for (model, own), colour in zip(rows.groupby("model", sort=False), ("C0", "C1"), strict=True):
            axes.plot(own.penalty, own.accuracy, "o-", color=colour, label=f"{model}, test")
            axes.plot(own.penalty, own.train_accuracy, ".:", color=colour, label=f"{model}, training")
            for value in published.merge(own[["dataset", "model"]][:1]).accuracy:
                axes.plot(own.penalty[own.accuracy.idxmax()], value, marker="o", color=colour, **HOLLOW)
        axes.set(xscale="log", xlabel="penalty on the squared weights", ylabel="accuracy (%); hollow: published")
        axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    study.save_figure(figure, "ceilings")


def plot_published_against_measured(study: Study) -> None:
    measured, published = measured_evidence(), published_evidence()
    runs = measured.table("benchmarks")
    both = published.table("benchmarks")[["dataset", "model", "accuracy"]].rename(columns={"accuracy": "published"})
    both = both.merge(runs.groupby(["dataset", "model"]).accuracy.mean().rename("measured").reset_index())
    figure, grid = plt.subplots(1, 4, figsize=(12, 3.6))
    for axes, (name, rows) in zip(grid, both.groupby("dataset", sort=False), strict=True):
        for (label, group), marker in zip(GROUPS.items(), "oosD^vP", strict=True):
            dots, colour = rows[families(rows.model).isin(group)], FAMILIES.get(group[0], NEUTRAL)
            axes.scatter(dots.published, dots.measured, color=colour, marker=marker, label=label, zorder=3)
        scores = rows[["published", "measured"]].stack()
        ends = scores.min() - 2, scores.max() + 2
        axes.plot(ends, ends, color=NEUTRAL, linewidth=1)
        axes.set(title=PAPER_NAMES[name], xlabel="published accuracy (%)", xlim=ends, ylim=ends, aspect="equal")
    grid[0].set(ylabel="measured test accuracy (%)")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    study.save_figure(figure, "published_against_measured")
