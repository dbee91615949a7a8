"""Top-scored pixels against edges (notebooks 03 and 04)."""

import matplotlib.pyplot as plt
import seaborn as sns

from study.charts.parts import HOLLOW, dataset_panels
from study.study import Study
from study.style import plain

RATIOS = {"ovr": "OvR (higher is better)", "rdr": "RdR (lower is better)"}


def plot_leads(study: Study) -> None:
    table = study.table("overlap_by_selector").query('rule == "paper\'s share"')
    figure, panels = dataset_panels(table, size=(4.6, 3.4))
    for axes, rows in panels:
        sns.stripplot(rows, x="lead", y="method", hue="reading", dodge=True, jitter=False, ax=axes)
        axes.axvline(0, color="0.5", linewidth=1)
        axes.set(xlabel="lead over the control (points)", ylabel="")
        axes.legend().remove()
    title = "scores (a dot for each selector KAN)"
    figure.legend(*axes.get_legend_handles_labels(), title=title, loc="outside lower center", ncols=3, frameon=False)
    study.save_figure(figure, "overlap_leads")


def plot_detector_overlap(study: Study) -> None:
    published = study.published("pfskan_table1", "pfskan_table2").query("dataset != 'colour_sample'")
    cases = study.table("pfskans_table1_2_overlap").groupby("dataset", sort=False)
    figure, grid = plt.subplots(len(cases), 2, figsize=(9, 2 * len(cases) + 0.4), sharey=True, squeeze=False)
    for panels, (name, rows) in zip(grid, cases, strict=True):
        for axes, (ratio, title) in zip(panels, RATIOS.items(), strict=True):
            sns.pointplot(
                rows,
                x=ratio,
                y="method",
                errorbar=("pi", 100),
                linestyle="none",
                markersize=4,
                err_kws={"linewidth": 1},
                ax=axes,
            )
            theirs = published[published.dataset == name].groupby("method")[ratio].mean()
            if len(theirs):
                axes.plot(theirs, theirs.index, marker="o", color="C0", **HOLLOW)
            axes.set(title=plain(name), xlabel=title, ylabel="", xlim=(0, 1.03 if ratio == "ovr" else None))
            axes.set_ylim(rows.method.nunique() - 0.5, -0.5)
    figure.supxlabel("dot: mean over classes; line: their range; hollow: published", size="medium")
    study.save_figure(figure, "pfskans_table1_2_overlap")


def plot_stage_overlap(study: Study) -> None:
    cases = study.table("edge_fuse_trim_overlap").groupby("dataset", sort=False)
    figure, grid = plt.subplots(len(cases), 2, figsize=(10, 3.2 * len(cases) + 0.4), sharey=True, squeeze=False)
    for panels, (name, rows) in zip(grid, cases, strict=True):
        for axes, (ratio, title) in zip(panels, RATIOS.items(), strict=True):
            sns.barplot(rows, x=ratio, y="method", hue="rule", ax=axes)
            for bars in axes.containers:
                axes.bar_label(bars, fmt="%.3f", padding=2, size=7)
            axes.set(title=plain(name), xlabel=title, ylabel="")
            axes.margins(x=0.12)
            axes.legend().remove()
    figure.legend(
        *axes.get_legend_handles_labels(), title="top-scored pixels", loc="outside lower center", ncols=3, frameon=False
    )
    study.save_figure(figure, "edge_fuse_trim_overlap")
