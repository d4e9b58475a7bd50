"""Between the values in a mask file and class indices."""

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.blending import Palette, real_values
from semiseg.images.geometry import bounding_box
from semiseg.images.types import Keep, Label, Mask, Scan, Value, refuse_many_classes

ROUNDING_TOLERANCE = 0.1
_RGB = np.array([1 << 16, 1 << 8, 1])


def decode(scan: Scan, keep: Keep, lossy: bool = False) -> Mask:
    is_colour = scan.channels == 3 and not scan.has_frames
    if scan.channels > 1 and not is_colour:
        raise SemisegError(f"it has {scan.channels} channels or frames. Save the mask as one label map.")
    voxels = scan.voxels if is_colour else scan.voxels[:1]
    box = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in bounding_box((voxels != 0).any(0)))
    pixels = _whole_numbers(voxels[(slice(None), *box)])
    codes = np.tensordot(_RGB, pixels, 1) if is_colour else pixels[0]
    values, counts = _count(codes)
    points = values[:, None] // _RGB % 256 if is_colour else values[:, None].astype(np.int64)
    real = real_values(Palette(pixels, codes, values, points, counts), scan.grid, lossy)
    kept = [tuple(point) for point in points[real].tolist()]
    foreground = [point for point in kept if any(point) and keep(Label(_value(point)))]
    left_out = [Label(_value(point)) for point in kept if any(point) and point not in foreground]
    refuse_many_classes(len(foreground))
    nearest = abs(points[:, None] - points[real][None]).sum(-1).argmin(1)
    table = np.array([foreground.index(point) + 1 if point in foreground else 0 for point in kept], np.uint8)[nearest]
    indices = np.zeros(scan.grid.shape, np.uint8)
    indices[box] = table[np.searchsorted(values, codes)]
    notes = [] if real.all() else [f"{counts[~real].sum()} blended edge pixels were snapped to the nearest class"]
    return Mask(indices, [Label(_value(point)) for point in foreground], scan.grid, notes, left_out=left_out)


def encode(indices: np.ndarray, labels: list[Label]) -> np.ndarray:
    """A (channel, z, y, x) array of the user's own values."""
    values: list[Value] = [0, *(label.value for label in labels)]
    if any(isinstance(value, tuple) for value in values):
        return np.array([np.broadcast_to(value, 3) for value in values], np.uint8).T[:, indices]
    table = np.array(values)
    return table.astype(np.result_type(*map(np.min_scalar_type, table)))[indices][None]


def _value(point: tuple[int, ...]) -> Value:
    return point[0] if len(set(point)) == 1 else point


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
