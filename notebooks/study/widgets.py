"""Sliders over the pixel pipeline, for JupyterLab. Pictures go straight to PNG: matplotlib is too slow to drag."""

from functools import lru_cache

import cv2
import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from pfs_lib.data.dataset import check_images
from pfs_lib.kan.network import KAN
from pfs_lib.models.blocks import channel_count
from pfs_lib.models.catalogue import PIXEL_BUDGET
from pfs_lib.pixels.edges import EdgeFuseTrim
from pfs_lib.pixels.overlap import overlap_ratio, redundancy_ratio
from pfs_lib.pixels.pixel_list import PixelList
from pfs_lib.pixels.scores import ScoreThreshold, contribution_scores
from study.overlays import COLOURS, draw_panels, heat_map, overlay, to_rgb

PANEL_SIDE = 128  # screen pixels


class Explorer(widgets.VBox):
    """One of `images` at a time, with the top-scored pixels of the KAN `net`. `edges` adds EdgeFuseTrim and the list.

    `sliders` holds the controls by name. They start at the paper's settings.
    """

    def __init__(self, images: np.ndarray, net: KAN, edges: bool = True) -> None:
        self.images, self.edges = check_images(images), edges
        self._scores = lru_cache(64)(lambda index: contribution_scores(net, self.images[index : index + 1])[0])
        start, budget = EdgeFuseTrim(), PIXEL_BUDGET[channel_count(self.images.shape[1:])]
        self.sliders = {
            "image": widgets.IntSlider(0, 0, len(self.images) - 1),
            "score threshold": widgets.FloatLogSlider(ScoreThreshold.threshold, min=-4, max=0, step=0.01),
        }
        if edges:
            self.sliders |= {
                "Sobel threshold": widgets.IntSlider(start.sobel_threshold, 0, 1000),
                "Canny thresholds": widgets.IntRangeSlider(value=start.canny_thresholds, min=0, max=1000),
                "border": widgets.FloatSlider(start.border, min=0, max=0.5, step=0.01),
                "pixel budget": widgets.IntSlider(budget, 1, 400),
            }
        for name, slider in self.sliders.items():
            slider.description, slider.style.description_width, slider.layout.width = name, "125px", "420px"
            slider.observe(self._redraw, "value")
        self.cells = [
            (widgets.Label(), widgets.Image(format="png", layout={"align_self": "flex-start"})) for _ in self.panels()
        ]
        self._redraw()
        legend = (f'<span style="color:rgb{colour}">■</span> {name}' for name, colour in COLOURS.items())
        pictures = [widgets.VBox(cell, layout={"width": f"{PANEL_SIDE + 30}px"}) for cell in self.cells]
        rows = (widgets.Box(row, layout={"flex_flow": "row wrap"}) for row in (list(self.sliders.values()), pictures))
        super().__init__([*rows, widgets.HTML(" &emsp;".join(legend) if edges else "")])

    def panels(self) -> dict[str, np.ndarray]:
        """The pictures at the sliders' present values, by caption."""
        value = {name: slider.value for name, slider in self.sliders.items()}
        image, scores = self.images[value["image"]], self._scores(value["image"])
        key = scores > value["score threshold"]
        panels = {
            "image": to_rgb(image),
            f"scores, up to {scores.max():.2g}": heat_map(scores),
            f"{key.sum()} top-scored pixels ({key.mean():.0%})": overlay(image, key),
        }
        if not self.edges:
            return panels
        selector = EdgeFuseTrim(value["Sobel threshold"], value["Canny thresholds"], value["border"])
        steps = PixelList(value["pixel budget"], selector).steps(image)
        ovr, rdr = (ratio(key[None], steps.mask[None])[0] for ratio in (overlap_ratio, redundancy_ratio))
        listed = np.zeros_like(steps.rescaled_mask)
        listed[tuple(steps.points.T)] = True
        return panels | {
            f"{steps.mask.sum()} edge pixels": overlay(image, edges=steps.mask),
            f"OvR {ovr:.2f}, RdR {rdr:.2f}" if key.any() else "no top-scored pixels to match": overlay(
                image, key, steps.mask
            ),
            f"{listed.sum()} in the list": overlay(steps.rescaled_image, edges=listed),
        }

    def figure(self) -> Figure:
        """The same pictures, for readers who have no kernel."""
        return draw_panels([self.panels()], legend=self.edges)

    def _redraw(self, _: object = None) -> None:
        for (label, view), (caption, picture) in zip(self.cells, self.panels().items(), strict=True):
            size = np.maximum(1, np.array(picture.shape[1::-1]) * PANEL_SIDE // max(picture.shape[:2]))
            enlarged = cv2.resize(picture[..., ::-1], size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
            label.value, view.value = caption, cv2.imencode(".png", enlarged)[1].tobytes()
