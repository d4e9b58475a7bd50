"""A scan and its masks as slices for a browser: a JPEG of each, with the outlines as SVG paths."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from semiseg.images.contours import outlines
from semiseg.images.geometry import Grid, Orientation, bounding_box
from semiseg.images.types import UNKNOWN, Scan
from semiseg.reports import windows

MOST_SLICES = 100
_SIDE = 512  # pixels, at most
_PLAIN_SHARE = 0.2  # of the slices of a long scan, which are taken from outside its masks
_MOST_ZOOM = 4
_OBLIQUE = 0.4  # a direction with more than this of a second axis gets both letters


@dataclass(frozen=True)
class Outline:
    index: int  # of its class, from 0
    path: str  # in half pixels
    is_reference: bool


@dataclass(frozen=True)
class Slice:
    place: str  # its number and position
    jpeg: bytes
    outlines: list[Outline]


@dataclass(frozen=True)
class Stack:
    slices: list[Slice]
    first: int  # the one to show first
    rows: int
    columns: int
    extent: tuple[float, float]  # its height and width, as shares of the larger
    centre: tuple[float, float]  # of the masks, as shares of its height and width
    zoom: float  # that still shows all of the masks
    sides: dict[str, str]  # the anatomical direction of the top, bottom, left and right, if that is known
    note: str

    @property
    def size(self) -> int:
        """In the page, in bytes."""
        return sum(len(each.jpeg) * 4 // 3 + sum(len(line.path) for line in each.outlines) for each in self.slices)


def upright(grid: Grid) -> Orientation:
    """Slices as a radiologist expects them, or a picture as it is stored."""
    return Orientation.slices_first(grid, 0).half_turned()


def stack(scan: Scan, prediction: np.ndarray, reference: np.ndarray | None, channels: Sequence[str]) -> Stack:
    """The masks are class indices on the scan's grid, and `channels` are the model's names for the scan's."""
    grid, orientation = scan.grid, upright(scan.grid)
    known = [] if reference is None else [np.where(reference == UNKNOWN, 0, reference)]
    masks = [orientation.apply(mask) for mask in (prediction, *known)]
    is_colour = scan.is_colour
    voxels = orientation.apply(scan.voxels[: 3 if is_colour else 1])
    notes = [f"channel {channels[0]}"] if scan.channels > 1 and not is_colour else []
    window, is_ct = windows.suitable(voxels, masks[-1], grid, scan.is_ct or channels[0] == "CT")
    notes += [f"level {window.level:g}, width {window.width:g}"] * is_ct

    drawn = np.logical_or.reduce([mask > 0 for mask in masks])
    areas = np.count_nonzero(drawn, (1, 2))
    levels = _levels(areas)
    if len(levels) < len(areas):
        notes.append(f"{len(levels)} of its slices")
    shape, size = np.array(drawn.shape[1:]), np.multiply(drawn.shape[1:], orientation.spacing(grid)[1:])
    box = np.array([(part.start, part.stop) for part in bounding_box(drawn.any(0))]) / shape[:, None]
    extent = size / size.max()
    return Stack(
        slices=[
            Slice(_place(z, grid, orientation), _jpeg(window.as_bytes(voxels[:, z])), _outlines(masks, z))
            for z in levels.tolist()
        ],
        first=int(areas[levels].argmax()) if areas.any() else len(levels) // 2,
        rows=int(shape[0]),
        columns=int(shape[1]),
        extent=tuple(extent.tolist()),
        centre=tuple(box.mean(1).tolist()),
        zoom=float(np.clip(0.7 / (np.ptp(box, axis=1) * extent).max(), 1, _MOST_ZOOM)),
        sides=_sides(grid, orientation),
        note="; ".join(notes),
    )


def _levels(areas: np.ndarray) -> np.ndarray:
    """Every slice, or else as many as possible of those with a mask, and some of the rest, where one may be missing."""
    drawn, plain = np.flatnonzero(areas), np.flatnonzero(areas == 0)
    count = min(len(drawn), MOST_SLICES - min(len(plain), round(_PLAIN_SHARE * MOST_SLICES)))
    parts = ((drawn, count), (plain, min(len(plain), MOST_SLICES - count)))
    return np.sort(np.concatenate([own[np.linspace(0, len(own) - 1, n).round().astype(int)] for own, n in parts]))


def _jpeg(pixels: np.ndarray) -> bytes:
    picture, buffer = Image.fromarray(np.moveaxis(pixels, 0, -1) if len(pixels) > 1 else pixels[0]), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _outlines(masks: list[np.ndarray], z: int) -> list[Outline]:
    return [
        Outline(index - 1, "".join(map(_path, outlines(mask[z] == index))), is_reference=bool(number))
        for number, mask in enumerate(masks)
        for index in np.unique(mask[z][mask[z] > 0]).tolist()
    ]


def _path(points: np.ndarray) -> str:
    halves = (2 * points[:, ::-1] + 1).astype(int)
    return f"M{halves[0, 0]} {halves[0, 1]}l{' '.join(map(str, np.diff(halves, axis=0).ravel().tolist()))}z"


def _place(z: int, grid: Grid, orientation: Orientation) -> str:
    """Slices count from 1, in the order of the mask's file."""
    axis = orientation.order[0]
    if (count := grid.shape[axis]) == 1:
        return ""
    index = (np.array(grid.shape) - 1) / 2
    index[axis] = count - 1 - z if axis in orientation.flips else z
    number = f"Slice {index[axis] + 1:.0f} of {count}"
    if not grid.has_sides:
        return number
    along = int(abs(grid.affine[:3, axis]).argmax())
    return f"{number}\n{'xyz'[along]} = {grid.affine[along] @ [*index, 1]:.1f} mm"


def _sides(grid: Grid, orientation: Orientation) -> dict[str, str]:
    letters = (letter for ends in axis_ends(grid, orientation)[1:] for letter in ends)
    return dict(zip(("top", "bottom", "left", "right"), letters))


def axis_ends(grid: Grid, orientation: Orientation) -> list[tuple[str, str]]:
    """The anatomical directions in which each axis starts and ends, if they are known."""
    steps = (
        grid.affine[:3, axis] / grid.spacing[axis] * (-1 if axis in orientation.flips else 1)
        for axis in orientation.order
    )
    return [(_letters(-step), _letters(step)) for step in steps] if grid.has_sides else []


def _letters(direction: np.ndarray) -> str:
    axes = [axis for axis in np.argsort(-abs(direction)) if abs(direction[axis]) > _OBLIQUE]
    return "".join(("LPS" if direction[axis] > 0 else "RAI")[axis] for axis in axes)
