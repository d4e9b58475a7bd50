"""One case as napari's layers."""

from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import Colormap, DirectLabelColormap, label_colormap

import semiseg

_DOUBT = Colormap([[1, 0.9, 0, 0], [1, 0.9, 0, 0.7]], name="doubt")
_SHOWN_DOUBT = (40, 128)  # in 255ths: from what every edge has, to a toss-up


class Canvas:
    """The layers are filled anew for each case, which is faster than making them, and keeps the user's tool."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer, self.layers = viewer, list[Any]()
        self.view: semiseg.View | None = None  # None once what is on the screen has been dealt with
        self._layout: object = None
        viewer.dims.events.order.connect(self._mark_sides)
        viewer.dims.events.ndisplay.connect(self._mark_sides)

    @property
    def labels(self) -> Labels:
        return self.layers[-1]

    @property
    def doubt(self) -> Image:
        return self.layers[-2]

    @property
    def mask(self) -> np.ndarray:
        """As it is on the screen."""
        return np.asarray(self.labels.data).reshape(self.view.mask.shape if self.view else 0)

    @property
    def is_edited(self) -> bool:
        return self.view is not None and not np.array_equal(self.mask, self.view.mask)

    def show(self, view: semiseg.View, colours: list[tuple[float, ...]]) -> None:
        flat = int(len(view.mask) == 1)  # a picture gets no slider
        images = [np.moveaxis(view.image, 0, -1)] if view.is_colour else list(view.image)
        doubt = np.zeros(view.mask.shape, np.uint8) if view.doubt is None else view.doubt
        mask = (view.mask if view.unsaved is None else view.unsaved).astype(np.uint32 if view.is_numbered else np.uint8)
        arrays = [np.ascontiguousarray(array[0] if flat else array) for array in (*images, doubt, mask)]
        layout = view.channels, view.unit, [array.ndim for array in arrays]
        if layout == self._layout and all(layer in self.viewer.layers for layer in self.layers):
            for layer, array in zip(self.layers, arrays):
                layer.data = array
        else:
            self._make_layers(view, arrays)
        self.view, self._layout = view, layout
        for layer, array, window in zip(self.layers, arrays, view.windows):
            layer.contrast_limits_range = min(window[0], float(array.min())), max(window[1], float(array.max()))
            layer.contrast_limits = window
        for layer in self.layers:
            if list(layer.scale) != view.spacing[flat:]:
                layer.scale = view.spacing[flat:]
        self._forget_strokes()
        self.set_colours(colours)
        self.viewer.layers.selection.active = self.labels
        self._frame(view, mask)

    def set_colours(self, colours: list[tuple[float, ...]]) -> None:
        """A value that is no class is white, so that it is seen."""
        table = {None: (1, 1, 1, 1), 0: (0, 0, 0, 0)} | {index: (*own, 1) for index, own in enumerate(colours, 1)}
        is_numbered = bool(self.view and self.view.is_numbered)
        if self.labels.metadata.get("colours") != (wanted := (is_numbered, colours)):  # a new colour map is slow
            self.labels.colormap = label_colormap() if is_numbered else DirectLabelColormap(color_dict=table)
            self.labels.metadata["colours"] = wanted

    def _forget_strokes(self) -> None:
        """Or undo would paint the last case's into this one. A layer forgets them, and its tool, when it is locked."""
        tool = self.labels.mode
        self.labels.editable = False
        self.labels.editable, self.labels.mode = True, tool

    def _make_layers(self, view: semiseg.View, arrays: list[np.ndarray]) -> None:
        viewer, (*images, doubt, mask) = self.viewer, arrays
        for layer in self.layers:
            if layer in viewer.layers:
                viewer.layers.remove(layer)
        place = {
            "scale": view.spacing[-mask.ndim :],
            "units": ["pixel" if view.unit == "px" else view.unit] * mask.ndim,
            "axis_labels": ("slice", "row", "column")[-mask.ndim :],
        }
        self.layers = [
            viewer.add_image(image, name=name, rgb=view.is_colour, visible=not index, **place)
            for index, (name, image) in enumerate(zip(view.channels, images))
        ]
        self.layers.append(
            viewer.add_image(doubt, name="doubt", rgb=False, colormap=_DOUBT, contrast_limits=_SHOWN_DOUBT, **place)
        )
        self.layers.append(viewer.add_labels(mask, name="mask", opacity=0.4, **place))
        self.labels.brush_size = max(2, max(mask.shape[-2:]) // 50)
        viewer.canvas.overlays.scale_bar.visible = True

    def _frame(self, view: semiseg.View, mask: np.ndarray) -> None:
        """Go to the slice with the most doubt, or else the most drawn, or else the middle one."""
        if len(mask) > 1:
            across = self.viewer.dims.order[0] - self.viewer.dims.ndim + 3
            others = tuple(axis for axis in range(3) if axis != across)
            amounts = (mask > 0 if view.doubt is None else view.doubt > _SHOWN_DOUBT[0]).sum(others)
            level = int(amounts.argmax()) if amounts.any() else len(amounts) // 2
            self.viewer.dims.set_point(across - 3, level * view.spacing[across])
        self.viewer.fit_to_view()
        self._mark_sides()

    def _mark_sides(self) -> None:
        dims, text = self.viewer.dims, self.viewer.canvas.overlays.text
        text.visible = bool(self.view and self.view.sides and dims.ndisplay == 2 and dims.ndim == 3)
        if self.view and text.visible:
            (top, bottom), (left, right) = (self.view.sides[axis] for axis in dims.displayed)
            text.text, text.position = f"{top:^11}\n{left}  +  {right}\n{bottom:^11}", "top_left"
