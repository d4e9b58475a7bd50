"""Where patches are cut."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from semiseg.images.types import UNKNOWN

if TYPE_CHECKING:
    from semiseg.engine.pool import Pool

Spots = np.ndarray  # (class, spot, zyx), for the classes that a volume has
_SPOTS_PER_CLASS = 256
_SCATTER = 0.25  # of the patch, either way
_OVERHANG = 0.06
_NO_BOX = [[-(2**31)] * 3, [2**31] * 3]


class Choices(NamedTuple):
    volumes: list[int]  # the surveyed ones, as soon as there are any
    spotted: list[int]
    look_alikes: np.ndarray  # rows of (volume, z, y, x)


def find_spots(indices: np.ndarray) -> Spots:
    """Voxels of each class, equally many from each slice that has it, so small objects and their ends get a turn."""
    random = np.random.default_rng(0)
    by_class: dict[int, list[np.ndarray]] = {}
    for z, plane in enumerate(indices):
        rows, columns = np.nonzero(plane)
        values = plane[rows, columns]
        for value in np.flatnonzero(np.bincount(values)[:UNKNOWN]).tolist():
            chosen = random.choice(np.flatnonzero(values == value), _SPOTS_PER_CLASS)
            by_class.setdefault(value, []).append(np.stack([np.full(len(chosen), z), rows[chosen], columns[chosen]], 1))
    spots = [random.choice(np.concatenate(found), _SPOTS_PER_CLASS, replace=False) for found in by_class.values()]
    return np.array(spots, np.int32).reshape(-1, _SPOTS_PER_CLASS, 3)


def draw_anchors(
    pool: "Pool",
    count: int,
    patch: tuple[int, ...],
    foreground: float,
    random: np.random.Generator,
    sides: dict[int, float],
    look_alikes: float = 0,
) -> np.ndarray:
    """Rows of (offset, *size, *centre in half voxels, *box's first, *box's last).

    A share `look_alikes` of them lie near one, and a share `foreground` of the rest near a spot. `sides` has an
    entry for each sided axis: the relative position that all patches of one step share, so that nothing pasted
    between them changes side. The first patch fills in those that are NaN.
    """
    dimensions, size = len(patch), np.array(patch)
    rows = []
    for _ in range(count):
        index, centres = _draw_centres(pool, size, foreground, look_alikes, random)
        shape = np.array(pool.volumes[index].shape[1:])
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
        first, last = (corner[-dimensions:] for corner in pool.boxes.get(index, _NO_BOX))
        offset = pool.offsets[index] + plane * shape[1] * shape[2]
        rows.append([offset, *shape[-dimensions:], *doubled, *first, *last])
    return np.array(rows, np.int64)


def _draw_centres(
    pool: "Pool", size: np.ndarray, foreground: float, look_alikes: float, random: np.random.Generator
) -> tuple[int, np.ndarray]:
    """A volume, and a few (z, y, x) in it of which any could be the patch's centre."""
    choices = pool.choices()
    if len(choices.look_alikes) and random.random() < look_alikes:
        index, *place = choices.look_alikes[random.integers(len(choices.look_alikes))].tolist()
        centres = np.array([place], float)
    elif choices.spotted and random.random() < foreground:
        spots = pool.spots[index := choices.spotted[random.integers(len(choices.spotted))]]
        centres = spots[random.integers(len(spots), size=8), random.integers(_SPOTS_PER_CLASS, size=8)] + 0.0
        centres[:, 0] += random.choice((-1, 1)) * (random.random() < 0.3)  # the slices just past an object's ends
    else:
        index = choices.volumes[random.integers(len(choices.volumes))]
        return index, random.random((8, 3)) * pool.volumes[index].shape[1:] - 0.5
    centres[:, -len(size) :] += random.uniform(-_SCATTER, _SCATTER, len(size)) * size
    return index, centres
