"""`make figures`: the charts again, from the committed tables."""

from pathlib import Path

import matplotlib.pyplot as plt

from study.charts import benchmarks, convkans, large_images, overlap, own_images, pool, selector, sweeps
from study.places import build_folder, project_folder
from study.study import Study

CHARTS = [
    function
    for module in (selector, overlap, sweeps, benchmarks, convkans, pool, own_images, large_images)
    for name, function in vars(module).items()
    if name.startswith("plot_") and function.__module__ == module.__name__
]


def redraw() -> Path:
    """Returns the figures' folder."""
    plt.switch_backend("agg")
    study = Study("paper")
    study.tables, study.figures = project_folder() / "figures" / "tables", build_folder() / "figures"
    for chart in CHARTS:
        chart(study)
        plt.close("all")
    return study.figures
