"""Arranging DICOM frames in volumes.

highdicom's assembly takes only even, untilted stacks, and ITK's misplaces the others without a word.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.dicom_headers import Frame, are_parallel
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.slices import Slices

_MISSING = 1.6  # times the gaps beside it


@dataclass
class Arranged:
    stacks: list[list[Frame]]  # one for each echo or time point, sorted by position
    grid: Grid
    notes: list[str] = field(default_factory=list)


def by_plane(cosines: Sequence[np.ndarray]) -> list[list[int]]:
    """The indices of the parallel ones together, with the largest set first."""
    sets: list[list[int]] = []
    for index, own in enumerate(cosines):
        found = next((members for members in sets if are_parallel(cosines[members[0]], own)), None)
        sets.append([index]) if found is None else found.append(index)
    return sorted(sets, key=len, reverse=True)


def arrange(frames: list[Frame]) -> Arranged:
    main, *others = by_plane([frame.cosines for frame in frames])
    if others and (len(main) < 3 or len(others[0]) > 1):
        raise SemisegError("its slices lie in different planes, as in a localiser. Export each stack by itself.")
    notes = [f"{len(others)} localiser(s) among its slices are left out"] if others else []
    frames = [frames[index] for index in main]
    first = frames[0]
    if len({(frame.header.Rows, frame.header.Columns, *frame.pixel_spacing.round(3)) for frame in frames}) > 1:
        raise SemisegError("its slices differ in size or pixel spacing. Export each part as a series of its own.")
    stacks = _stacks(frames)
    grid = replace(
        _grid(stacks[0]), series=first.get("SeriesInstanceUID"), unit="mm" if first.pixel_spacing.size else "px"
    )
    if grid.acquired:
        notes.append(f"its slices are tilted or unevenly spaced, so it is resampled to {grid}")
    return Arranged(stacks, grid, notes)


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    steps = frames[0].steps(1)
    depths = np.array([frame.position for frame in frames]) @ steps[:, 2]
    order = np.argsort(depths, kind="stable")
    tolerance = min(0.05, 0.1 * np.linalg.norm(steps[:, 0]))
    places = np.split(order, np.flatnonzero(np.diff(depths[order]) > tolerance) + 1)
    if len(counts := set(map(len, places))) > 1:
        raise SemisegError(
            f"a slice is missing or repeated: some positions have {min(counts)} images and others {max(counts)}. "
            "Export the series again, with each acquisition by itself."
        )
    if counts == {1}:
        return [[frames[index] for index in order]]
    return list(map(list, zip(*(sorted((frames[index] for index in place), key=Frame.order) for place in places))))


def _grid(stack: list[Frame]) -> Grid:
    first, positions = stack[0], np.array([frame.position for frame in stack])
    shape = (len(stack), first.header.Rows, first.header.Columns)
    if len(stack) == 1:
        return Grid.from_xyz(
            shape, first.steps(float(first.get("SliceThickness") or first.thickness or 1)), positions[0]
        )
    offsets = np.linalg.solve(first.steps(1), (positions - positions[0]).T).T[:, ::-1]  # mm, rows and columns
    depths, gaps = offsets[:, 0], np.diff(offsets[:, 0])
    even = np.linspace(0, depths[-1], len(stack))
    rounding = next(
        (unit for unit in (1, 0.1, 0.01) if np.allclose(positions / unit, (positions / unit).round(), 0)), 0
    )
    is_even = (
        abs(depths - even).max() <= np.clip(1.2 * rounding, 0.15 * even[1], 0.4 * even[1])
        and gaps.max() < _MISSING * gaps.min()
    )
    if is_even and abs(offsets[:, 1:]).max() <= 0.5:
        return Grid.from_xyz(shape, first.steps(even[1]), positions[0])
    if is_even:
        offsets[:, 0], step = even, even[1]
    else:
        _refuse_gaps(stack, gaps)
        step = depths[-1] / round(depths[-1] / _finest(gaps))
    before = np.floor(offsets.min(0).round(2)) * [0, 1, 1]
    starts = offsets / [step, 1, 1] - before
    size = tuple(int(n) for n in np.ceil(starts.max(0).round(2)) + np.array([1, *shape[1:]]))
    refuse_oversized(size)
    sheared = first.steps(1)
    sheared[:, 2] = (positions[-1] - positions[0]) / len(gaps)
    grid = Grid.from_xyz(size, first.steps(step), positions[0] + first.steps(step) @ before[::-1])
    return replace(grid, acquired=Slices(Grid.from_xyz(shape, sheared, positions[0]), starts))


def _finest(gaps: np.ndarray) -> float:
    """The smallest distance that slices keep for a while. Where two parts of a series meet, it may be any."""
    kept = gaps[1:][np.isclose(gaps[1:], gaps[:-1], rtol=0.2)]
    return float(kept.min() if kept.size else np.median(gaps))


def lone_gaps(gaps: np.ndarray) -> np.ndarray:
    """Which gaps are much wider than those beside them."""
    beside = np.maximum(np.pad(gaps, (1, 0))[:-1], np.pad(gaps, (0, 1))[1:])
    return (gaps > _MISSING * beside) & (beside > 0)


def _refuse_gaps(stack: list[Frame], gaps: np.ndarray) -> None:
    """A change of distance lasts, and skips no instance number."""
    numbers = abs(np.diff([int(frame.get("InstanceNumber") or 0) for frame in stack]))
    skips = (gaps > _MISSING * gaps.min()) & (numbers > numbers.min())
    if (missing := lone_gaps(gaps) | skips).any():
        index = int(missing.argmax())
        raise SemisegError(
            f"a slice is missing: the gap after {stack[index].position.round(2).tolist()} is {gaps[index]:.2f} mm, "
            f"and others are {gaps.min():.2f} mm. Export the whole series again."
        )
