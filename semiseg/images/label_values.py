"""Between the values in a mask file and class indices."""

from dataclasses import replace

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.blending import Classes, Shades, real_values
from semiseg.images.geometry import bounding_box, rim
from semiseg.images.objects import are_single_objects
from semiseg.images.paint import painted
from semiseg.images.types import MAX_CLASSES, Keep, Label, Mask, Scan, Source, Value, refuse_many_classes

ROUNDING_TOLERANCE = 0.1
_BORDER_SHARE = 0.9  # real lesions cover up to 0.8 of the rim of a photograph
_RGB = np.array([1 << 16, 1 << 8, 1])


def decode(scan: Scan, source: Source, keep: Keep, lossy: bool = False) -> Mask:
    scan = replace(scan, voxels=painted(scan, source.background == 0))
    is_colour = scan.channels == 3 and not scan.has_frames
    if scan.channels > 1 and not is_colour:
        raise SemisegError(f"it has {scan.channels} channels or frames. Save the mask as one label map.")
    voxels = scan.voxels if is_colour else scan.voxels[:1]
    box = tuple(slice(max(part.start - 2, 0), part.stop + 2) for part in bounding_box((voxels != 0).any(0)))
    shades = _shades(_whole_numbers(voxels[(slice(None), *box)]))
    is_crowded = len(shades.points) > MAX_CLASSES - 1 and are_single_objects(shades.ranks)
    classes = shades.all_real() if source.cells or is_crowded else real_values(shades, scan.grid, lossy)
    values = [dict(source.aliases).get(value, value) for value in map(_value, classes.points.tolist())]
    drawn = [Label(value) for value in values if value != source.background]
    is_cells = source.cells or (is_crowded and not scan.grid.is_clinical and sum(map(keep, drawn)) >= MAX_CLASSES)
    kept = [label for label in drawn if is_cells or keep(label)]
    labels = [Label(1)][: len(kept)] if is_cells else kept
    refuse_many_classes(len(labels))
    numbers = {label.value: 1 if is_cells else number for number, label in enumerate(kept, 1)}
    table = np.array([numbers.get(value, 0) for value in values], np.uint8)
    indices = np.full(scan.grid.shape, numbers.get(0, 0), np.uint8)
    indices[box] = table[classes.nearest][shades.ranks]
    notes = [f"{classes.snapped} blended edge pixels were snapped to the nearest class"] if classes.snapped else []
    left_out = [label for label in drawn if label.value not in numbers]
    border = _border(shades, classes, box, scan.grid.shape)
    return Mask(
        indices, labels, scan.grid, notes, left_out=left_out, is_cells=is_cells, border=border, is_blended=bool(notes)
    )


def as_drawn(indices: np.ndarray, cells: np.ndarray | None, labels: list[Label], background: Value) -> np.ndarray:
    """(channel, z, y, x), as the user's masks have them: cell numbers, or else the values of the classes."""
    return encode(indices, labels, background) if cells is None else cells[None].astype(np.min_scalar_type(cells.max()))


def cell_numbers(scan: Scan, background: Value) -> np.ndarray:
    """A number of its own for each value or colour of a mask, and 0 for the background. Small ones are kept."""
    scan = replace(scan, voxels=painted(scan, background == 0))
    shades = _shades(_whole_numbers(scan.voxels if scan.channels == 3 else scan.voxels[:1]))
    is_drawn = np.array([_value(point) != background for point in shades.points.tolist()])
    own = shades.points[:, 0]
    are_numbers = shades.points.shape[1] == 1 and background == 0 and 0 <= own.min() <= own.max() < 1 << 16
    return (own if are_numbers else is_drawn * is_drawn.cumsum()).astype(np.uint32)[shades.ranks]


def _border(shades: Shades, classes: Classes, box: tuple[slice, ...], shape: tuple[int, ...]) -> Value | None:
    if any(part.start > 0 or part.stop < size for part, size in zip(box, shape)):
        return 0  # a whole side is black
    counts = np.bincount(classes.nearest[rim(shades.ranks)])
    value = _value(classes.points[counts.argmax()].tolist())
    return value if counts.max() >= _BORDER_SHARE * counts.sum() and (len(classes.points) > 1 or not value) else None


def encode(indices: np.ndarray, labels: list[Label], background: Value = 0) -> np.ndarray:
    """A (channel, z, y, x) array of the user's own values. Where black is a class, the background is white."""
    values = [label.value for label in labels]
    values.insert(0, 255 if background in values else background)
    if any(isinstance(value, tuple) for value in values):
        return np.array([np.broadcast_to(value, 3) for value in values], np.uint8).T[:, indices]
    table = np.array(values)
    return table.astype(np.result_type(*map(np.min_scalar_type, table)))[indices][None]


def _shades(pixels: np.ndarray) -> Shades:
    is_colour = len(pixels) == 3
    codes = np.tensordot(_RGB, pixels, 1) if is_colour else pixels[0]
    values, counts = _count(codes)
    ranks = np.empty(codes.shape, np.min_scalar_type(len(values)))
    for plane, output in zip(codes, ranks):
        output[:] = np.searchsorted(values, plane)
    points = values[:, None] // _RGB % 256 if is_colour else values[:, None].astype(np.int64)
    return Shades(pixels, ranks, points, counts)


def _value(point: list[int]) -> Value:
    return point[0] if len(set(point)) == 1 else tuple(point)


def _count(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their counts, in pieces, because a large mask would be sorted whole."""
    pieces = [np.unique(plane, return_counts=True) for plane in codes]
    values, inverse = np.unique(np.concatenate([piece[0] for piece in pieces]), return_inverse=True)
    return values, np.bincount(inverse, np.concatenate([piece[1] for piece in pieces])).astype(int)


def _whole_numbers(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind != "f":
        return pixels
    rounded = pixels.round()
    error = abs(pixels - rounded)
    if error.max() > ROUNDING_TOLERANCE:
        raise SemisegError(
            f"it holds {pixels.flat[error.argmax()]:.3g}, which is no class. "
            "Threshold it, or resample it with nearest-neighbour interpolation."
        )
    return rounded.astype(np.int32)
