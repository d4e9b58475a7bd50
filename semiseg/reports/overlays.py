"""Contours on slices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from skimage.measure import find_contours

from semiseg.images.geometry import Orientation, bounding_box
from semiseg.images.slicer import colour
from semiseg.images.types import UNKNOWN, Label, Mask, Scan
from semiseg.reports.figures import as_png, new_figure

_SLICES = 4


def draw_slice(
    axes: Any, image: np.ndarray, masks: Sequence[np.ndarray | None], labels: Sequence[Label], aspect: float = 1
) -> None:
    """The first mask's contours are solid, and the second's dashed."""
    low, high = np.percentile(image, (0.5, 99.5))
    axes.imshow(image, cmap="gray", vmin=low, vmax=high, aspect=aspect, interpolation="antialiased")
    for mask, style in zip(masks, ("solid", (0, (2, 1.5)))):
        for index, label in enumerate(labels) if mask is not None else ():
            lines = [line[:, ::-1] - 1 for line in find_contours(np.pad(mask == index + 1, 1), 0.5)]
            own = colour(index, label)
            shade = own if style == "solid" else [(part + 2) / 3 for part in own]
            axes.add_collection(
                LineCollection(lines, colors=[shade], linewidths=1.2, linestyles=[style]), autolim=False
            )
    axes.set_axis_off()


def _upright(scan: Scan, *masks: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Slices as a radiologist expects them, or a picture as it is stored; and their pixels' aspect."""
    orientation = Orientation.slices_first(scan.grid, 0).half_turned()
    _, rows, columns = orientation.spacing(scan.grid)
    return [orientation.apply(array) for array in (scan.voxels[0], *masks)], rows / columns


def draw_case(scan: Scan, prediction: np.ndarray, reference: np.ndarray | None, labels: Sequence[Label]) -> bytes:
    """Slices through the foreground, zoomed in on it."""
    (image, predicted, true), aspect = _upright(scan, prediction, prediction if reference is None else reference)
    depth, *plane = bounding_box((predicted > 0) | ((true > 0) & (true < UNKNOWN)))
    side = 1.5 * max(part.stop - part.start for part in plane) + 8
    window = tuple(slice(max(0, int(p.start + p.stop - side) // 2), int(p.start + p.stop + side) // 2) for p in plane)
    levels = np.unique((depth.start + (np.arange(_SLICES) + 0.5) / _SLICES * (depth.stop - depth.start)).astype(int))
    figure, panels = new_figure(len(levels), 2.4, 2.4)
    for axes, z in zip(panels, levels):
        masks = predicted[z][window], None if reference is None else true[z][window]
        draw_slice(axes, image[z][window], masks, labels, aspect)
    return as_png(figure)


def draw_gallery(examples: Sequence[tuple[Scan, Mask]]) -> bytes:
    """Each scan's fullest slice, plain above and with its contours below."""
    figure, panels = new_figure(len(examples), 1.5, 1.5, rows=2)
    for column, (scan, mask) in enumerate(examples):
        (image, indices), aspect = _upright(scan, mask.indices)
        z = np.count_nonzero(indices, (1, 2)).argmax()
        draw_slice(panels[column], image[z], [], mask.labels, aspect)
        draw_slice(panels[len(examples) + column], image[z], [indices[z]], mask.labels, aspect)
    return as_png(figure)
