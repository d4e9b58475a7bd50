"""Plots, drawn without pyplot so that no window system is needed."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from semiseg.records.history import Epoch

_LOSS = "Loss on labelled patches"
Colour = tuple[float, ...]
matplotlib.rcParams["text.parse_math"] = False  # a class name with $ signs is text


def new_figure(columns: int, width: float, height: float, rows: int = 1) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(columns * width, rows * height), dpi=110, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def draw_curves(history: list[Epoch], names: Sequence[str], colours: Sequence[Colour]) -> bytes:
    curves: dict[str, list[Any]] = {
        _LOSS: [epoch.means.get("labelled loss") for epoch in history],
        "Dice on validation patches": [epoch.validation_dice for epoch in history],
        "Share of pseudo-labelled voxels": [epoch.pseudo_share for epoch in history],
        "Pseudo-labels confident enough to keep": [epoch.pseudo_kept for epoch in history],
    }
    series = {
        title: {e.step: v for e, v in zip(history, values) if v} for title, values in curves.items() if any(values)
    }
    figure, panels = new_figure(max(len(series), 1), 3.2, 2.6)
    for axes, (title, by_step) in zip(panels, series.items()):
        for index, values in enumerate(zip(*by_step.values())):
            colour, label = (
                ("0.25", None) if title == _LOSS else ([0.8 * part for part in colours[index]], names[index])
            )
            axes.plot(list(by_step), values, ".-", markersize=3, color=colour, label=label)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="step", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    if len(series) > 1 and len(names) <= 12:
        panels[-1].legend(fontsize=8, frameon=False)
    return as_png(figure)
