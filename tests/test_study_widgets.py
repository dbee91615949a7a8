"""The overlays, and the explorer's callbacks: a notebook run does not notice when one of those raises."""

import io

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from pfs_lib.kan.network import KAN
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.scores import contribution_scores
from pfs_lib.training.devices import seeded
from study.overlays import COLOURS, draw_panels, heat_map, overlay
from study.widgets import PANEL_SIDE, Explorer


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(params=[(20, 32), (32, 20, 3)], ids=["grey", "colour"])
def case(request):
    """Two textured images and a blank one, and an untrained selector."""
    noise = np.random.default_rng(0).integers(2, size=(2, *request.param), dtype=np.uint8) * 255
    images = np.stack([*(cv2.blur(image, (2, 2)) for image in noise), np.zeros_like(noise[0])])
    with seeded(0):
        return images, KAN([2 * images[0].size, 4, 2])


def shown(explorer):
    return {label.value: np.array(Image.open(io.BytesIO(view.value))) for label, view in explorer.cells}


def test_overlay_colours_each_kind_of_pixel():
    image = np.full((1, 4), 200, np.uint8)
    picture = overlay(image, np.array([[1, 0, 1, 0]], bool), np.array([[0, 1, 1, 0]], bool))
    assert [tuple(pixel) for pixel in picture[0]] == [*COLOURS.values(), (100, 100, 100)]
    assert (image == 200).all()


def test_heat_map_brightens_with_the_value_and_takes_all_zeros():
    assert (np.diff(heat_map(np.array([[0, 0.01, 0.02]])).sum(-1, dtype=int)) > 0).all()
    assert heat_map(np.zeros((2, 2))).max() < 10


def test_panels_skip_repeated_titles_and_keep_text_plain():
    image = np.zeros((4, 6), np.uint8)
    figure = draw_panels([{"a": image, "b": image}, {"a": image, "c": image}], [r"$\nonsense$", "x"], legend=True)
    figure.canvas.draw()
    assert [axes.get_title() for axes in figure.axes] == ["a", "b", "", "c"]


def test_the_explorer_shows_the_pipeline_at_the_sliders_values(case):
    images, net = case
    explorer = Explorer(images, net)
    values = {"image": 1, "score threshold": 0.003, "Sobel threshold": 500, "Canny thresholds": (300, 700)}
    for name, value in (values | {"border": 0.1}).items():
        explorer.sliders[name].value = value
    key, edges = contribution_scores(net, images)[1] > 0.003, EdgeFuseTrim(500, (300, 700), 0.1)(images)[1]
    caption = f"OvR {(key & edges).sum() / key.sum():.2f}, RdR {(edges & ~key).sum() / key.sum():.2f}"
    zoom = PANEL_SIDE // 32
    np.testing.assert_array_equal(shown(explorer)[caption][::zoom, ::zoom], overlay(images[1], key, edges))
    np.testing.assert_array_equal(shown(explorer)["image"][::zoom, ::zoom, 0], np.atleast_3d(images[1])[..., 0])
    assert [axes.get_title() for axes in explorer.figure().axes] == list(shown(explorer))


def test_every_slider_changes_the_pictures(case):
    moves = {"image": 1, "score threshold": 0.002, "Sobel threshold": 600, "Canny thresholds": (700, 900)}
    moves |= {"border": 0, "pixel budget": 30}
    explorer = Explorer(*case)
    assert list(moves) == list(explorer.sliders)
    for name, value in moves.items():
        before = [bytes(view.value) for _, view in explorer.cells]
        explorer.sliders[name].value = value
        assert [bytes(view.value) for _, view in explorer.cells] != before, name


@pytest.mark.parametrize("edges", [False, True])
@pytest.mark.parametrize("end", ["min", "max"])
@pytest.mark.parametrize("index", [0, 2], ids=["textured", "blank"])
def test_sliders_can_go_to_their_ends(case, edges, end, index):
    explorer = Explorer(*case, edges=edges)
    explorer.sliders["image"].value = index
    for name, slider in list(explorer.sliders.items())[1:]:
        limit = getattr(slider, end)
        slider.value = {"score threshold": 10 ** min(limit, 0), "Canny thresholds": (limit, limit)}.get(name, limit)
        assert list(shown(explorer)) == list(explorer.panels())
        assert not any("nan" in caption for caption in shown(explorer))
    assert len(explorer.cells) == (6 if edges else 3)
