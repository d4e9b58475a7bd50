"""Plots, drawn without pyplot so that no window system is needed."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Colour = tuple[float, ...]
matplotlib.rcParams["text.parse_math"] = False  # a class name with $ signs is text


def new_figure(columns: int, width: float, height: float, rows: int = 1) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(columns * width, rows * height), dpi=110, layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def draw_curves(history: list[dict[str, Any]], names: Sequence[str], colours: Sequence[Colour]) -> bytes:
    titles = {
        "labelled loss": "Loss on labelled patches",
        "validation Dice": "Dice on validation patches",
        "share": "Share of pseudo-labelled voxels",
        "kept": "Pseudo-labels confident enough to keep",
    }
    series = {key: [record for record in history if key in record] for key in titles}
    series = {key: records for key, records in series.items() if records}
    figure, panels = new_figure(max(len(series), 1), 3.2, 2.6)
    for axes, (key, records) in zip(panels, series.items()):
        steps, is_loss = [record["step"] for record in records], key == "labelled loss"
        for index, values in enumerate(zip(*(record[key] for record in records))):
            colour = "0.25" if is_loss else [0.8 * part for part in colours[index]]
            axes.plot(steps, values, ".-", markersize=3, color=colour, label=None if is_loss else names[index])
        axes.set_title(titles[key], fontsize=10)
        axes.set(xlabel="step", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    if len(series) > 1 and len(names) <= 12:
        panels[-1].legend(fontsize=8, frameon=False)
    return as_png(figure)
