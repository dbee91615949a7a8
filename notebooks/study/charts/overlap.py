"""Top-scored pixels against edges (notebooks 03 and 04)."""

import matplotlib.pyplot as plt
import seaborn as sns

from study.charts.parts import HOLLOW
from study.study import Study
from study.style import plain


def plot_detector_overlap(study: Study) -> None:
    table, published = study.table("pfskans_table1_2_overlap"), study.published("pfskan_table1", "pfskan_table2")
    cases = table.groupby(["dataset", "rule"], sort=False)
    figure, grid = plt.subplots(len(cases), 2, figsize=(10, 1.9 * len(cases)), sharey=True, squeeze=False)
    for panels, ((name, rule), rows) in zip(grid, cases, strict=True):
        for axes, ratio, title in zip(
            panels, ("ovr", "rdr"), ("OvR (higher is better)", "RdR (lower is better)"), strict=True
        ):
            look = {
                "palette": ["C0", "C7"],
                "errorbar": ("pi", 100),
                "linestyle": "none",
                "dodge": 0.4,
                "markersize": 4,
            }
            sns.pointplot(rows, x=ratio, y="method", hue="edges", err_kws={"linewidth": 1}, ax=axes, **look)
            theirs = published[published.dataset == name].groupby("method")[ratio].mean()
            if len(theirs):
                axes.plot(theirs, theirs.index, marker="o", color="C0", label="published", **HOLLOW)
            axes.set(
                title=f"{plain(name)}, {rule}", xlabel=title, ylabel="", xlim=(0, 1.03 if ratio == "ovr" else None)
            )
            axes.set_ylim(rows.method.nunique() - 0.5, -0.5)
            axes.legend().remove()
    title = "edges (dot: mean over classes; line: their range)"
    figure.legend(*axes.get_legend_handles_labels(), title=title, loc="outside lower center", ncols=3, frameon=False)
    study.save_figure(figure, "pfskans_table1_2_overlap")


def plot_stage_overlap(study: Study) -> None:
    cases = study.table("edge_fuse_trim_overlap").groupby("dataset", sort=False)
    figure, grid = plt.subplots(len(cases), 2, figsize=(10, 3.2 * len(cases) + 0.4), sharey=True, squeeze=False)
    for panels, (name, rows) in zip(grid, cases, strict=True):
        for axes, ratio, title in zip(
            panels, ("ovr", "rdr"), ("OvR (higher is better)", "RdR (lower is better)"), strict=True
        ):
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
