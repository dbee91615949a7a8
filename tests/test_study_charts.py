import matplotlib.pyplot as plt
import pandas as pd
import pytest

from study.charts.parts import beside_published, dataset_panels, plot_accuracies, plot_accuracy_by_size

COLUMNS = ["dataset", "model", "parameters", "accuracy"]
RESULTS = pd.DataFrame(
    [("a", "PFSKAN (S)", 2000, accuracy) for accuracy in (80.0, 82.0, 84.0)] + [("a", "PFSKAN (M)", 6000, 90.0)],
    columns=COLUMNS,
)
PUBLISHED = pd.DataFrame([("b", "PFSKAN (M)", 6000, 50.0), ("a", "PFSKAN (S)", 1000, 98.5)], columns=COLUMNS)


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def marks(axes, hollow):
    lines = [line for line in axes.lines if line.get_marker() != "None"]
    chosen = [line for line in lines if (line.get_markerfacecolor() == "none") == hollow]
    return [tuple(point) for line in chosen for point in line.get_xydata() if pd.notna(point).all()]


def test_the_summary_pairs_each_model_with_its_own_datasets_row():
    table = beside_published(RESULTS, PUBLISHED, ["accuracy", "parameters"])
    assert list(table) == ["accuracy", "accuracy (published)", "parameters", "parameters (published)"]
    assert table.to_numpy().tolist() == [["82.00 ± 2.00", "98.50", "2,000", "1,000"], ["90.00", "–", "6,000", "–"]]


def test_published_values_are_hollow_and_measured_means_filled():
    _, (by_model, by_size) = plt.subplots(2)
    plot_accuracies(by_model, RESULTS, PUBLISHED)
    plot_accuracy_by_size(by_size, RESULTS, PUBLISHED)
    assert (marks(by_model, False), marks(by_model, True)) == ([(82, 0), (90, 1)], [(98.5, 0)])
    assert (marks(by_size, False), marks(by_size, True)) == ([(2000, 82), (6000, 90)], [(1000, 98.5)])
    assert by_size.containers[0][2][0].get_segments()[0].tolist() == [[2000, 80], [2000, 84]]
    assert len({bars[0].get_marker() for bars in by_size.containers}) == 2


@pytest.mark.parametrize("plot", [plot_accuracies, plot_accuracy_by_size])
def test_own_data_shows_nothing_published_and_its_name_as_text(plot):
    own = RESULTS.assign(dataset=r"$\nonsense$")
    figure, [(axes, rows)] = dataset_panels(own)
    plot(axes, rows, PUBLISHED[:0])
    figure.canvas.draw()  # would raise on the title as a formula
    assert not marks(axes, True)
    assert "published" not in axes.get_xlabel() + axes.get_ylabel()
    assert list(beside_published(own, PUBLISHED[:0], ["accuracy"])) == ["accuracy"]


def test_datasets_are_never_averaged_together():
    both = pd.concat([RESULTS, RESULTS.assign(dataset="b")])
    _, panels = dataset_panels(both)
    assert [(axes.get_title(), len(rows)) for axes, rows in panels] == [("a", 4), ("b", 4)]
    with pytest.raises(ValueError, match="one dataset"):
        plot_accuracies(panels[0][0], both, PUBLISHED)
