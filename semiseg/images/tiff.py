"""TIFF pictures and stacks through tifffile, calibrated by OME, by ImageJ or by nnU-Net's sidecar."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from semiseg.errors import SemisegError
from semiseg.images.companions import tiff_sidecar
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.stamp import find_stamp
from semiseg.images.types import Palette, Scan
from semiseg.images.units import Spacing, millimetres, shown_unit

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@dataclass
class TiffHeader:
    resolution: tuple[float, float]
    resolution_unit: int
    is_ome: bool
    stack_axis: str  # Z, or T for a time series of single pictures


def read(path: Path) -> Scan:
    with path.open("rb") as raw, tifffile.TiffFile(raw) as file:
        page = file.pages.first
        array, axes = _array(file)
        spacing = _ome_spacing(file.ome_metadata) if file.is_ome else _imagej_spacing(file.imagej_metadata or {}, page)
        is_indexed = page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej
        colours = (page.colormap.T >> 8).astype(np.uint8) if is_indexed else None
        may_have_alpha = axes.endswith("S") and array.shape[-1] in (2, 4) and any(page.extrasamples)
        stack_axis = "T" if "T" in axes and "Z" not in axes else "Z"
        header = TiffHeader(page.resolution, page.resolutionunit, file.is_ome, stack_axis)
        stamp = find_stamp(page.software)
    has_frames = "T" in axes and "Z" in axes
    first = [axes.index(axis) for axis in "T" * has_frames + "CS" if axis in axes]
    array = np.moveaxis(array.astype(np.uint8) if array.dtype == bool else array, first, range(len(first)))
    voxels = array.reshape(int(np.prod(array.shape[: len(first)])), -1, *array.shape[-2:])
    grid = Grid.unplaced(voxels.shape[1:], spacing or _sidecar_spacing(path))
    if has_frames:
        return Scan(voxels, grid, header, has_frames, frame_channels=len(voxels) // len(array), stamp=stamp)
    if colours is not None and len(voxels) == 1:
        return Scan(colours.T[:, voxels[0]], grid, header, palette=Palette(voxels[0], colours))
    if may_have_alpha and _is_opacity(voxels[-1]):
        return Scan(voxels[:-1], grid, header, alpha=voxels[-1])
    return Scan(voxels, grid, header, stamp=stamp)


def _array(file: tifffile.TiffFile) -> tuple[np.ndarray, str]:
    series = file.series[0]
    twins = [other for other in file.series if other.shape == series.shape]
    if file.is_ome and len(twins) > 1:
        raise SemisegError(f"it holds {len(twins)} images. Save each in a file of its own.")
    page_by_page = len(twins) == len(file.series) > 1
    refuse_oversized((len(twins) if page_by_page else 1, *series.shape))
    # tifffile reads the pages that are left of a cut stack, and only logs that the next is missing.
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("its last pages are missing")
    array = np.stack([other.asarray() for other in twins]) if page_by_page else series.asarray()
    return array, "Z" * page_by_page + series.axes


def _is_opacity(last: np.ndarray) -> bool:
    """Programs call any fourth channel alpha. A real one has a plateau, and a stain has none."""
    return bool(np.count_nonzero(last == last.max()) >= 0.3 * np.count_nonzero(last))


def _ome_spacing(description: str) -> Spacing | None:
    pixels = ElementTree.fromstring(description).find("{*}Image/{*}Pixels")
    if pixels is None or not pixels.get("PhysicalSizeX"):
        return None
    sizes = [float(pixels.get(f"PhysicalSize{axis}") or 0) for axis in "ZYX"]
    return _spacing(sizes, [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"])


def _imagej_spacing(metadata: dict[str, Any], page: tifffile.TiffPage) -> Spacing | None:
    sizes = [abs(metadata.get("spacing", 1.0)), *(1 / (dots or 1) for dots in page.resolution[::-1])]
    return _spacing(sizes, [str(metadata.get(f"{axis}unit", metadata.get("unit", ""))) for axis in "zyx"])


def _spacing(sizes: list[float], units: list[str]) -> Spacing | None:
    """Both are (z, y, x). An axis without a size or a unit takes the size along x."""
    lengths = [millimetres(unit) or 0 for unit in units]
    z, y, x = (size * length for size, length in zip(sizes, lengths))
    return Spacing((z or x, y or x, x), shown_unit(lengths[2])) if x else None


def _sidecar_spacing(path: Path) -> Spacing | None:
    """nnU-Net gives it no unit, and counts it as mm. Other programs keep other things in files of that name."""
    if not os.path.exists(sidecar := tiff_sidecar(path)):
        return None
    try:
        content = json.loads(sidecar.read_bytes())
        if not isinstance(content, dict) or "spacing" not in content:
            return None
        z, y, x = map(float, [1, *content["spacing"]] if len(content["spacing"]) == 2 else content["spacing"])
        if min(z, y, x) <= 0:
            raise ValueError
    except (ValueError, TypeError) as error:
        raise SemisegError(f'{sidecar} should read like {{"spacing": [4, 0.5, 0.5]}}. Correct it.') from error
    return Spacing((z, y, x), "mm")


def write(path: Path, voxels: np.ndarray, like: Scan) -> None:
    header: TiffHeader = like.header
    frames = len(like.voxels) // like.frame_channels
    frames = frames if like.has_frames and len(voxels) % frames == 0 else 1  # a model may take them as channels
    array = np.moveaxis(voxels.reshape(frames, -1, *voxels.shape[1:]), 1, -1)
    sizes = zip(f"T{header.stack_axis}YXS", array.shape)
    axes, shape = zip(*((axis, size) for axis, size in sizes if size > 1 or axis in "YX"))
    options = _calibration(header, like.grid)
    options["metadata"]["axes"] = "".join(axes)
    photometric = "rgb" if array.shape[-1] == 3 else "minisblack"
    tifffile.imwrite(
        path, array.reshape(shape), photometric=photometric, compression="zlib", software=like.stamp, **options
    )


def _calibration(header: TiffHeader, grid: Grid) -> dict[str, Any]:
    """tifffile's options for the grid's spacing, in the dialect of the scan's file."""
    z, y, x = grid.shown_spacing.tolist()
    if grid.unit == "px":
        resolution = {"resolution": header.resolution, "resolutionunit": header.resolution_unit}
        return {"ome": header.is_ome, "metadata": {}, **resolution}
    if header.is_ome:
        sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", (z, y, x))}
        return {"ome": True, "metadata": sizes | {f"{key}Unit": grid.unit for key in sizes}}
    metadata = {"unit": grid.unit.replace("µ", "u"), "spacing": z}
    return {"ome": False, "imagej": True, "resolution": (1 / x, 1 / y), "metadata": metadata}
