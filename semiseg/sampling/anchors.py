"""Where patches are cut. The host draws anchors, and the device cuts at them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from semiseg.images.types import UNKNOWN

Locations = np.ndarray  # (class, sample, zyx), for the classes that a volume has
_SAMPLES_PER_CLASS = 256
_SCATTER = 0.25  # of the patch, either way
_OVERHANG = 0.06
_NO_BOX = [[-(2**31)] * 3, [2**31] * 3]


@dataclass
class Findings:
    """By volume: what its labels, or the foreground prior, say about where the anatomy is."""

    locations: dict[int, Locations] = field(default_factory=dict)
    boxes: dict[int, list[list[int]]] = field(default_factory=dict)  # first and last (z, y, x) that may be foreground
    hard_negatives: dict[int, np.ndarray] = field(default_factory=dict)  # (z, y, x) of foreground predicted elsewhere


@dataclass(frozen=True)
class Candidates:
    """The volumes that are on the device. It caches, so a change of findings needs a new one."""

    offsets: dict[int, int]
    shapes: list[tuple[int, ...]]
    findings: Findings

    @cached_property
    def volumes(self) -> list[int]:
        """Those that something is known about, as soon as there are any."""
        return [index for index in self.offsets if index in self.findings.locations] or list(self.offsets)

    @cached_property
    def with_foreground(self) -> list[int]:
        return [index for index in self.volumes if len(self.findings.locations.get(index, ()))]

    @cached_property
    def hard_negatives(self) -> np.ndarray:
        """Rows of (volume, z, y, x)."""
        found = self.findings.hard_negatives
        return np.concatenate(
            [np.zeros((0, 4), int), *(np.insert(found[i], 0, i, 1) for i in self.volumes if i in found)]
        )


def class_locations(indices: np.ndarray) -> Locations:
    """Voxels of each class, equally many from each slice that has it, so small objects and their ends get a turn."""
    random = np.random.default_rng(0)
    by_class: dict[int, list[np.ndarray]] = {}
    for z, plane in enumerate(indices):
        rows, columns = np.nonzero(plane)
        values = plane[rows, columns]
        for value in np.flatnonzero(np.bincount(values)[:UNKNOWN]).tolist():
            chosen = random.choice(np.flatnonzero(values == value), _SAMPLES_PER_CLASS)
            by_class.setdefault(value, []).append(np.stack([np.full(len(chosen), z), rows[chosen], columns[chosen]], 1))
    samples = [random.choice(np.concatenate(found), _SAMPLES_PER_CLASS, replace=False) for found in by_class.values()]
    return np.array(samples, np.int32).reshape(-1, _SAMPLES_PER_CLASS, 3)


def draw_anchors(
    candidates: Candidates,
    count: int,
    patch: tuple[int, ...],
    foreground: float,
    random: np.random.Generator,
    sides: dict[int, float],
    hard_negatives: float = 0,
) -> np.ndarray:
    """Rows of (offset, *size, *centre in half voxels, *box's first, *box's last).

    A share `hard_negatives` of them lie near one, and a share `foreground` of the rest near foreground. `sides` has an
    entry for each sided axis: the relative position that all patches of one step share, so that nothing pasted
    between them changes side. The first patch fills in those that are NaN.
    """
    dimensions, size = len(patch), np.array(patch)
    rows = []
    for _ in range(count):
        index, centres = _draw_centres(candidates, size, foreground, hard_negatives, random)
        shape = np.array(candidates.shapes[index])
        offside = sum(abs(centres[:, axis] / shape[axis] - side) for axis, side in sides.items())
        centre = centres[np.nan_to_num(offside).argmin()]
        for axis in sides:
            sides[axis] = centre[axis] / shape[axis] if np.isnan(sides[axis]) else sides[axis]
            centre[axis] = sides[axis] * shape[axis]
        middle = (shape[-dimensions:] - 1) / 2
        reach = np.maximum(middle - (size - 1) / 2, 0) + random.uniform(0, _OVERHANG, dimensions) * size
        inside = middle + (centre[-dimensions:] - middle).clip(-reach, reach)
        plane = 0 if dimensions == 3 else int(np.clip(round(centre[0]), 0, shape[0] - 1))
        # Unturned patches then fall on whole voxels, and are not blurred.
        doubled = 2 * (inside - (size - 1) / 2).round() + size - 1
        first, last = (corner[-dimensions:] for corner in candidates.findings.boxes.get(index, _NO_BOX))
        offset = candidates.offsets[index] + plane * shape[1] * shape[2]
        rows.append([offset, *shape[-dimensions:], *doubled, *first, *last])
    return np.array(rows, np.int64)


def _draw_centres(
    candidates: Candidates, size: np.ndarray, foreground: float, hard_negatives: float, random: np.random.Generator
) -> tuple[int, np.ndarray]:
    """A volume, and a few (z, y, x) in it of which any could be the patch's centre."""
    if len(candidates.hard_negatives) and random.random() < hard_negatives:
        index, *place = candidates.hard_negatives[random.integers(len(candidates.hard_negatives))].tolist()
        centres = np.array([place], float)
    elif candidates.with_foreground and random.random() < foreground:
        index = candidates.with_foreground[random.integers(len(candidates.with_foreground))]
        known = candidates.findings.locations[index]
        centres = known[random.integers(len(known), size=8), random.integers(_SAMPLES_PER_CLASS, size=8)] + 0.0
        centres[:, 0] += random.choice((-1, 1)) * (random.random() < 0.3)  # the slices just past an object's ends
    else:
        index = candidates.volumes[random.integers(len(candidates.volumes))]
        return index, random.random((8, 3)) * candidates.shapes[index] - 0.5
    centres[:, -len(size) :] += random.uniform(-_SCATTER, _SCATTER, len(size)) * size
    return index, centres
