"""A few numbers that say what a scan looks like, for telling an unusual scan from ordinary ones."""

import numpy as np

from semiseg.images.geometry import Orientation
from semiseg.images.types import Scan

ASPECTS = ("field of view",) * 3 + ("voxel size",) * 2 + ("intensity distribution",) * 5 + ("texture",)
_SMALLEST_SPREAD = np.array([0.15] * 5 + [0.1] * 5 + [0.2])  # a dataset from one scanner may not vary at all
UNUSUAL = 5.0  # spreads from the median


def appearance(scan: Scan) -> list[float]:
    """One number for each of `ASPECTS`, none of which depends on axis order or intensity scale."""
    orientation = Orientation.slices_first(scan.grid, 0)
    voxels, spacing = orientation.apply(scan.voxels[0]), np.array(orientation.spacing(scan.grid))
    rows = voxels[:: max(1, len(voxels) // 8), :: max(1, voxels.shape[1] // 48)].astype(np.float32)
    rows = (rows - rows.mean()) / (rows.std() + 1e-8)
    roughness = abs(np.diff(rows, append=rows[..., -1:])).mean() + 1e-3
    geometry = [*np.sort(voxels.shape * spacing), spacing.min(), spacing.max()]
    return np.array([*np.log(geometry), *np.percentile(rows, (5, 25, 50, 75, 95)), np.log(roughness)]).tolist()


def typical(appearances: list[list[float]]) -> dict[str, list[float]]:
    """The middle of a set of scans, and a spread that is robust yet covers a sizeable minority."""
    median = np.median(appearances, 0)
    spread = np.percentile(abs(appearances - median), 90, axis=0, method="lower") / 1.645
    return {"median": median.tolist(), "spread": np.maximum(spread, _SMALLEST_SPREAD).tolist()}


def deviations(scan_appearance: list[float], usual: dict[str, list[float]]) -> np.ndarray:
    return (np.array(scan_appearance) - usual["median"]) / usual["spread"]
