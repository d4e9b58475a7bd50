"""Units of length. Grids are in mm inside, and remember the unit in which their sizes are shown."""

import re
from dataclasses import dataclass
from typing import Literal

from semiseg.errors import SemisegError

Unit = Literal["mm", "µm", "px"]
MM_PER_UNIT: dict[Unit, float] = {"mm": 1.0, "µm": 1e-3, "px": 1.0}  # a pixel of unknown size counts as 1

_SPELLINGS = {
    r"m|met(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 10.0,
    r"mm|millimet(er|re)s?": 1.0,
    r"(u|â?μ|\\+u00b5|\\+u03bc)m|μ|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"å|\\+u00c5|[aå]ngstr[oö]ms?": 1e-7,
}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?"


def millimetres(spelling: str) -> float | None:
    """The length of a unit as programs spell it, or None if it is none."""
    return next((mm for pattern, mm in _SPELLINGS.items() if re.fullmatch(pattern, spelling.strip().casefold())), None)


def shown_unit(mm_per_file_unit: float) -> Unit:
    return "µm" if mm_per_file_unit < 1 else "mm"


@dataclass(frozen=True)
class Spacing:
    """A voxel size that the user gives for files that have none."""

    mm: tuple[float, float, float]  # (z, y, x)
    unit: Unit

    @classmethod
    def parse(cls, text: str) -> "Spacing":
        """From `0.5mm`, `0.5x0.6mm` or `0.2,0.2,2um`: x, y and z. One number is for all axes, and z defaults to y."""
        match = re.fullmatch(rf"\s*({_NUMBER}(?:[\sx×,]+{_NUMBER}){{0,2}})\s*(\D+)", text.casefold())
        steps = [float(step) for step in re.findall(_NUMBER, match[1])] if match else []
        if not match or not (mm := millimetres(match[2])) or min(steps) <= 0:
            raise SemisegError(
                f"--spacing {text} is no voxel size. Give x, y and z with a unit, as in 0.5mm or 0.2x0.2x2um."
            )
        x, y, z = (mm * step for step in (*steps, steps[-1], steps[-1])[:3])
        return cls((z, y, x), shown_unit(mm))
