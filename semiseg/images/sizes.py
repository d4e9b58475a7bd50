"""How large a structure is: in ml for a clinical volume, as an area for a picture, and in pixels without a unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semiseg.images.units import MM_PER_UNIT, Unit

SIZE_UNITS = ("ml", "mm²", "µm³", "µm²", "px")


@dataclass(frozen=True)
class VoxelSize:
    amount: float
    unit: str  # one of SIZE_UNITS

    @classmethod
    def of(cls, shape: Sequence[int], spacing: Sequence[float], unit: Unit) -> "VoxelSize":
        """`spacing` is in mm, as a grid's is."""
        if unit == "px":
            return cls(1, "px")
        steps = np.array(spacing) / MM_PER_UNIT[unit]
        if 1 in shape:
            return cls(float(np.delete(steps, list(shape).index(1)).prod()), f"{unit}²")
        return cls(float(steps.prod()), "µm³") if unit == "µm" else cls(float(steps.prod()) / 1000, "ml")


def column(name: str, unit: str) -> str:
    """A score's key, as in hd95_mm or predicted_um3."""
    return f"{name}_{unit.translate(str.maketrans('µ²³', 'u23'))}"
