"""One setting of PFSKAN at a time (notebooks 05 and 06)."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from study.charts.parts import HOLLOW, dataset_panels
from study.study import Study


def published_unify_methods(study: Study) -> pd.DataFrame:
    text = study.published("pfskan_text_figures")
    return text.assign(method=text.quantity.str.extract("unify_(.+)_accuracy")[0], accuracy=text.value).dropna()


def plot_pixel_budgets(study: Study) -> None:
    figure, panels = dataset_panels(study.table("pixel_budgets"))
    for axes, rows in panels:
        axes.axvline(rows.paper_budget.iloc[0], color="0.5", linestyle=":", label="the paper's budget")
        sns.lineplot(
            rows, x="n_pixels", y="accuracy", hue="features", palette=["C0", "C7"], marker="o", errorbar="sd", ax=axes
        )
        axes.set(xlabel="pixel budget", ylabel="validation accuracy (%)")
        axes.legend()
    study.save_figure(figure, "pfskans_fig08_fig09_pixel_budget")


def plot_unify_methods(study: Study) -> None:
    methods, published = study.table("unify_methods"), published_unify_methods(study)
    figure, panels = dataset_panels(methods, size=(5, 2.2))
    for axes, rows in panels:
        sns.pointplot(rows, x="accuracy", y="method", errorbar="sd", linestyle="none", ax=axes)
        theirs = published[published.dataset.isin(rows.dataset)]
        axes.plot(theirs.accuracy, theirs.method, "C0o", **HOLLOW)
        axes.set(
            xlabel="validation accuracy (%)" + ("; hollow: published" if len(theirs) else ""),
            ylabel="",
            ylim=(2.5, -0.5),
        )
    study.save_figure(figure, "unify_methods")


def plot_learning_rates(study: Study) -> None:
    figure = _curves_by(study.table("learning_rate_curves"), "learning_rate", "learning rate")
    study.save_figure(figure, "pfskans_fig11_learning_rate")


def plot_gammas(study: Study) -> None:
    study.save_figure(_curves_by(study.table("gamma_curves"), "gamma", "γ"), "pfskans_fig12_gamma")


def _curves_by(curves: pd.DataFrame, setting: str, title: str) -> Figure:
    figure, panels = dataset_panels(curves)
    for axes, rows in panels:
        values = rows[setting].astype(str)
        sns.lineplot(rows, x="epoch", y="accuracy", hue=values, palette="viridis", errorbar="sd", ax=axes)
        axes.set(ylabel="validation accuracy (%)")
        axes.locator_params(axis="x", integer=True)
        axes.legend().remove()
    axes.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def plot_pruning(study: Study) -> None:
    weights = study.table("regularizations")
    figure, panels = dataset_panels(study.table("pruning"))
    for axes, rows in panels:
        labels = rows["λ"].map("λ = {:g}".format)
        sns.lineplot(rows, x="hidden", y="accuracy", hue=labels, palette="viridis", marker="o", errorbar=None, ax=axes)
        width, direct = rows.published_hidden.iloc[0], weights[weights.chosen & weights.dataset.isin(rows.dataset)]
        axes.axvline(width, color="0.5", linestyle=":")
        axes.plot(width, direct.accuracy.mean(), "k*", markersize=10, label=f"trained with {width} nodes")
        axes.set(xlabel="hidden nodes left after pruning", ylabel="validation accuracy (%)")
        axes.legend(fontsize="small")
    study.save_figure(figure, "pruning")
