"""TIFF pictures and stacks through tifffile, with ImageJ's calibration where there is one."""

import logging
from pathlib import Path

import numpy as np
import tifffile

from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Scan
from semiseg.images.units import Spacing, shown_unit

_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "\\u00B5m": 1e-3, "nm": 1e-6}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def read(path: Path) -> Scan:
    with tifffile.TiffFile(path) as file:
        series, page, imagej = file.series[0], file.pages.first, file.imagej_metadata or {}
        page_by_page = len(file.series) > 1 and all(other.shape == series.shape for other in file.series)
        refuse_oversized((len(file.series) if page_by_page else 1, *series.shape))
        _refuse_truncated(file)
        array = np.stack([other.asarray() for other in file.series]) if page_by_page else series.asarray()
        axes = "Z" * page_by_page + series.axes
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not imagej:
            array, axes = (page.colormap.T >> 8).astype(np.uint8)[array], axes + "S"
        header = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if "S" in axes and array.shape[axes.index("S")] == 4:
        array = array.take(range(3), axes.index("S"))  # without alpha
    first = [axes.index(axis) for axis in ("CS" + "T" * ("Z" in axes)) if axis in axes]
    array = np.moveaxis(array, first, range(len(first)))
    voxels = array.reshape(int(np.prod(array.shape[: len(first)])), -1, *array.shape[-2:])
    spacing = None
    if mm := _MM_PER_UNIT.get(imagej.get("unit", "")):
        spacing = Spacing(
            (mm * imagej.get("spacing", 1.0), mm / page.resolution[1], mm / page.resolution[0]), shown_unit(mm)
        )
        header |= {"imagej": True, "metadata": {"unit": imagej["unit"], "spacing": imagej.get("spacing", 1.0)}}
    voxels = voxels.astype(np.uint8) if voxels.dtype == bool else voxels
    return Scan(voxels, Grid.unplaced(voxels.shape[1:], spacing), header, has_frames="T" in axes and "Z" in axes)


def _refuse_truncated(file: tifffile.TiffFile) -> None:
    """tifffile reads the pages that are left of a cut stack, and only logs that the next is missing."""
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("its last pages are missing")


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    is_colour = len(voxels) == 3 and not like.has_frames
    array = np.moveaxis(voxels, 0, -1) if is_colour else voxels
    sizes = dict(zip("ZYXS" if is_colour else "TZYX", array.shape))
    axes = "".join(axis for axis, size in sizes.items() if size > 1 or axis in "YX")
    options = like.header | {"metadata": like.header.get("metadata", {}) | {"axes": axes}}
    array = array.reshape([sizes[axis] for axis in axes])
    tifffile.imwrite(path, array, photometric="rgb" if is_colour else "minisblack", compression="zlib", **options)
