"""Contours on slices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection

from semiseg.images.contours import outlines
from semiseg.images.slicer import colour
from semiseg.images.types import Label, Mask, Scan
from semiseg.reports.figures import as_png, new_figure
from semiseg.reports.stacks import upright
from semiseg.reports.windows import full_range


def draw_slice(
    axes: Any, image: np.ndarray, masks: Sequence[np.ndarray], labels: Sequence[Label], aspect: float = 1
) -> None:
    axes.imshow(full_range(image).as_bytes(image), cmap="gray", aspect=aspect, interpolation="antialiased")
    for mask in masks:
        for index, label in enumerate(labels):
            polygons = [points[:, ::-1] for points in outlines(mask == index + 1)]
            lines = PolyCollection(polygons, edgecolors=[colour(index, label)], facecolors="none", linewidths=1.2)
            axes.add_collection(lines, autolim=False)
    axes.set_axis_off()


def draw_gallery(examples: Sequence[tuple[Scan, Mask]]) -> bytes:
    """Each scan's fullest slice, plain above and with its contours below."""
    figure, panels = new_figure(len(examples), 1.5, 1.5, rows=2)
    for column, (scan, mask) in enumerate(examples):
        orientation = upright(scan.grid)
        image, indices = orientation.apply(scan.voxels[0]), orientation.apply(mask.indices)
        _, rows, columns = orientation.spacing(scan.grid)
        aspect = rows / columns
        z = np.count_nonzero(indices, (1, 2)).argmax()
        draw_slice(panels[column], image[z], [], mask.labels, aspect)
        draw_slice(panels[len(examples) + column], image[z], [indices[z]], mask.labels, aspect)
    return as_png(figure)
