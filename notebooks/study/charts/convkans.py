"""The Convolutional KANs paper's models (notebook 08)."""

import matplotlib.pyplot as plt
import seaborn as sns

from study.charts.parts import dataset_panels, plot_accuracies, plot_accuracy_by_size
from study.study import Study
from study.style import family_palette


def plot_accuracy_by_model(study: Study) -> None:
    figure, panels = dataset_panels(study.table("convkan_benchmarks"), size=(5.2, 3))
    for axes, rows in panels:
        plot_accuracies(axes, rows, study.published("convkan_table1", "convkan_table2"))
    study.save_figure(figure, "convkans_fig4_accuracy")


def plot_loss_and_parameters(study: Study) -> None:
    history = study.table("convkan_curves")
    models = list(history.model.unique())
    figure, panels = dataset_panels(history, size=(5.2, 3.4))
    for axes, rows in panels:
        look = {
            "hue": "model",
            "style": "model",
            "palette": family_palette(models),
            "hue_order": models,
            "style_order": models,
        }
        sns.lineplot(rows, x="epoch", y="loss", errorbar="sd", legend=axes is figure.axes[0], ax=axes, **look)
        axes.set(ylabel="test loss (cross-entropy)", yscale="log")
        axes.locator_params(axis="x", integer=True)
    figure.axes[0].legend().remove()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    study.save_figure(figure, "convkans_fig5_fig6_test_loss")

    figure, panels = dataset_panels(study.table("convkan_benchmarks"), size=(5.2, 3.4))
    for axes, rows in panels:
        plot_accuracy_by_size(axes, rows, study.published("convkan_table1", "convkan_table2"))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    study.save_figure(figure, "convkans_fig5_fig6_parameters")


def plot_ablations(study: Study) -> None:
    remedies, penalties = study.table("convkan_grid_remedies"), study.table("convkan_regularizations")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.8), sharey=True)
    look = {"y": "accuracy", "errorbar": "sd", "linestyle": "none", "hue": "model", "legend": False}
    for axes, rows, x in ((left, remedies, remedies.remedy), (right, penalties, penalties["λ"].map("{:g}".format))):
        sns.pointplot(rows, x=x, palette=family_palette(rows.model), ax=axes, **look)
        axes.set(title=rows.model[0], ylabel="validation accuracy (%)")
    study.save_figure(figure, "convkan_ablations")
