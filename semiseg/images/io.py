"""The one reader and writer that every command uses."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from semiseg.errors import SemisegError
from semiseg.files import atomic, last_line
from semiseg.images import label_values
from semiseg.images.geometry import Grid
from semiseg.images.regridding import interpolate, regrid
from semiseg.images.stamp import stamp_for
from semiseg.images.types import Keep, Label, Mask, Scan, Segment, Segmentation, Source, Value

FORMATS = {
    **dict.fromkeys((".nii.gz", ".nii", ".hdr"), "nifti"),
    **dict.fromkeys((".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif"), "pictures"),
}
_LOSSY = (".jpg", ".jpeg")
_HIGHEST_VALUES = {".bmp": 2**8 - 1, ".png": 2**16 - 1}
_MASK_ENDINGS = {".jpg": ".png", ".jpeg": ".png", ".gif": ".png", ".nhdr": ".nrrd", ".mhd": ".mha", ".hdr": ".nii.gz"}


def ending(path: Path) -> str | None:
    name = path.name.lower()
    return next((ending for ending in FORMATS if name.endswith(ending)), None)


def mask_ending(source: Source) -> str:
    if source.dicom:
        return ".nii.gz"
    own = ending(source.files[0]) or ""
    return _MASK_ENDINGS.get(own, source.files[0].name[-len(own) :])


def _format(path: Path) -> ModuleType:
    if (found := ending(path)) is None:
        raise SemisegError(f"its format is unknown. Use DICOM or one of {' '.join(FORMATS)}.")
    return importlib.import_module(f"semiseg.images.{FORMATS[found]}")  # late, so a command pays only for its formats


@contextmanager
def about(file: object) -> Iterator[None]:
    """Name the file in any error from reading or using it."""
    try:
        yield
    except SemisegError as error:
        raise SemisegError(f"{file}: {error}") from error


@contextmanager
def reading(file: object) -> Iterator[None]:
    with about(file):
        try:
            yield
        except SemisegError:
            raise
        except MemoryError as error:
            raise SemisegError("it does not fit in memory. Crop or downsample it.") from error
        except Exception as error:  # each library has its own errors for a damaged file
            raise SemisegError(f"it cannot be read ({last_line(error)}). Copy or export it again.") from error


def read_scan(source: Source) -> Scan:
    scan = _read_channels(source.channels) if source.channels else _read_files(source)
    if source.picked:
        if max(source.picked) >= len(scan.voxels):
            raise SemisegError(f"{source}: it has only {len(scan.voxels)} channel(s). Correct --channels.")
        scan = replace(scan, voxels=scan.voxels[list(source.picked)], has_frames=False, frame_channels=1)
    return replace(scan, grid=scan.grid.calibrated(source.spacing)) if source.spacing else scan


def _read_channels(sources: tuple[Source, ...]) -> Scan:
    scans = [read_scan(replace(source, spacing=None)) for source in sources]
    channels = []
    for source, scan in zip(sources, scans):
        with about(f"{source} does not fit the first channel"):
            channels.append(interpolate(scan.voxels[: scan.channels], scan.grid, scans[0].grid))
    notes = [note for scan in scans for note in scan.notes]
    return replace(scans[0], voxels=np.concatenate(channels), has_frames=False, notes=notes)


def _read_files(source: Source) -> Scan:
    if source.dicom:
        from semiseg.images import dicom

        with reading(source):
            return finite(dicom.read(source.files))
    scans = []
    for path in source.files:
        with reading(path):
            scans.append(finite(_format(path).read(path)))
    if len(scans) == 1:
        return scans[0]
    channels = []
    for path, scan in zip(source.files, scans):
        with about(f"{path} does not fit the first channel"):
            channels.append(regrid(scan.with_channels(1).voxels[0], scan.grid, scans[0].grid))
    notes = [note for scan in scans for note in scan.notes]
    return replace(scans[0], voxels=np.stack(channels), has_frames=False, notes=notes)


def finite(scan: Scan) -> Scan:
    """Replace NaN and infinite voxels by the scan's background: zero, or air in a CT."""
    if scan.voxels.dtype.kind not in "buif":
        raise SemisegError(f"its voxels are of type {scan.voxels.dtype}. Save it with real numbers.")
    if scan.voxels.dtype.kind != "f" or (valid := np.isfinite(scan.voxels)).all():
        return scan
    if not valid.any():
        raise SemisegError("all of its voxels are NaN or infinite. Export it again.")
    background = -1000 if scan.voxels.min(where=valid, initial=0) < -900 else 0
    note = f"{np.count_nonzero(~valid)} NaN or infinite voxels are treated as background"
    return replace(scan, voxels=np.where(valid, scan.voxels, background), notes=[*scan.notes, note])


def read_mask(source: Source, grid: Grid | None = None, strict: bool = True, keep: Keep | None = None) -> Mask:
    """Read a mask as one label map, on `grid` if one is given. Labels that `keep` rejects are background."""
    drawn = _read_drawn(source, grid, keep)
    with about(source):
        mask = drawn if isinstance(drawn, Mask) else drawn.stacked()
    if grid is None:
        return mask
    return replace(mask, indices=_placed(mask.indices, mask.grid, grid, strict, source), grid=grid)


def read_segments(
    source: Source, grid: Grid | None = None, strict: bool = True, keep: Keep | None = None
) -> Segmentation:
    """Read a mask as separate segments, which may overlap. Only those that `keep` accepts are rasterised."""
    drawn = _read_drawn(source, grid, keep)
    if isinstance(drawn, Mask):
        indices = _placed(drawn.indices, drawn.grid, grid or drawn.grid, strict, source)
        voxels = np.flatnonzero(indices)
        found = indices.flat[voxels]
        segments = [Segment(label, voxels[found == index]) for index, label in enumerate(drawn.labels, 1)]
        return Segmentation(
            segments,
            grid or drawn.grid,
            drawn.left_out,
            drawn.notes,
            None,
            drawn.is_cells,
            drawn.border,
            drawn.is_blended,
            drawn.is_prediction,
        )
    if grid is None or grid is drawn.grid:
        return drawn
    arrays = (_placed(drawn.inside([part]).view(np.uint8), drawn.grid, grid, strict, source) for part in drawn.segments)
    segments = [Segment(part.label, np.flatnonzero(array)) for part, array in zip(drawn.segments, arrays)]
    return replace(drawn, segments=segments, grid=grid)


def read_cells(source: Source, grid: Grid) -> np.ndarray:
    """Each voxel's cell, from 1, in a mask that numbers its cells."""
    scan = read_scan(replace(source, spacing=None))
    with reading(source):
        numbers = label_values.cell_numbers(scan, source.background)
    return _placed(numbers, scan.grid, grid, True, source)


def _placed(labels: np.ndarray, own: Grid, grid: Grid, strict: bool, source: Source) -> np.ndarray:
    with about(f"{source} does not fit its image"):
        return regrid(labels, own, grid, strict)


def _read_drawn(source: Source, grid: Grid | None, keep: Keep | None) -> Mask | Segmentation:
    path, keep = source.files[0], keep or (lambda label: True)
    if source.dicom:
        from semiseg.images import dicom_labels

        with reading(path):
            return _chosen(dicom_labels.read(path, grid, keep), keep)
    scan = read_scan(replace(source, spacing=None) if grid else source)
    with reading(path):
        if path.suffix.lower() in (".nrrd", ".nhdr"):
            from semiseg.images import slicer

            if slicer.has_segments(scan):
                return _chosen(slicer.read_segments(scan), keep)
        mask = label_values.decode(scan, source, keep, lossy=ending(path) in _LOSSY)
    return replace(mask, notes=scan.notes + mask.notes, is_prediction=scan.is_prediction)


def _chosen(drawn: Segmentation, keep: Keep) -> Segmentation:
    left_out = [segment.label for segment in drawn.segments if not keep(segment.label)]
    segments = [segment for segment in drawn.segments if keep(segment.label)]
    return replace(drawn, segments=segments, left_out=drawn.left_out + left_out)


def write_mask(path: Path, frames: np.ndarray, labels: list[Label], like: Scan, background: Value = 0) -> None:
    """Write (frame, z, y, x) class indices in the user's values, with the geometry of `like`. Not atomic."""
    write_values(path, np.concatenate([label_values.encode(frame, labels, background) for frame in frames]), like)


def write_values(path: Path, values: np.ndarray, like: Scan, is_prediction: bool = False) -> None:
    """Write a mask's (channel, z, y, x) values as they are. Not atomic."""
    if (limit := _HIGHEST_VALUES.get(found := ending(path) or "")) and values.max() > limit:
        raise SemisegError(f"its mask has values up to {values.max()}, and {found} ends at {limit}. Save it as TIFF.")
    _format(path).write(path, values, replace(like, stamp=stamp_for(values) if is_prediction else None))


def write_voxels(path: Path, voxels: np.ndarray, like: Scan) -> None:
    with atomic(path) as partial:
        _format(path).write(partial, voxels, like)
