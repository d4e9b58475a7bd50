"""Finding an organ whose mirror-image twin is left unlabelled. Mirrored, the twin would pass for the organ."""

import itertools
from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.ndimage import find_objects, uniform_filter
from scipy.signal import correlate
from skimage.feature import match_template

from semiseg.images.types import UNKNOWN

_ALIKE = 0.75  # correlation of an organ and its surroundings with the twin's; by chance it stays below 0.7
_OFF_CENTRE = 0.15  # of the image: how far from its mirrored place the twin may lie
_TEMPLATE_SIDE = 24  # voxels at most, after thinning
_MOST_SCANS = 5


def axes_with_unlabelled_twins(cases: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[int]:
    """The axes across which a class has a twin, on the same side, in most of the (z, y, x) images and their labels."""
    found: Counter[tuple[int, int, bool]] = Counter()
    present: Counter[int] = Counter()
    for image, indices in itertools.islice(cases, _MOST_SCANS):
        indices = np.where(indices == UNKNOWN, 0, indices)
        for index, box in enumerate(find_objects(indices), 1):
            present[index] += bool(box)
            for axis in range(3) if box else ():
                if twin_likeness(image, indices, index, box, axis) > _ALIKE:
                    found[index, axis, box[axis].start + box[axis].stop < image.shape[axis]] += 1
    return sorted({axis for (index, axis, _), count in found.items() if 2 * count > present[index]})


def twin_likeness(image: np.ndarray, indices: np.ndarray, index: int, box: tuple[slice, ...], axis: int) -> float:
    """How well a class, in its box, matches unlabelled tissue on the other side of the image's middle, mirrored."""
    size, own = image.shape[axis], box[axis]
    slack = (own.stop - own.start) // 8
    if own.start + slack < size / 2 < own.stop - slack or size < 2 * (own.stop - own.start):
        return 0
    sides = [part.stop - part.start for part in box]
    steps = [-(-side // _TEMPLATE_SIDE) for side in sides]
    margins = [max(side // 4, 2) for side in sides]
    reach = [round(_OFF_CENTRE * size) if other == axis else side // 4 for other, side in enumerate(sides)]

    def around(array: np.ndarray, extra: list[int]) -> np.ndarray:
        return array[tuple(slice(max(part.start - n, 0), part.stop + n) for part, n in zip(box, extra))]

    def thinned(array: np.ndarray) -> np.ndarray:
        smooth = uniform_filter(array.astype(np.float32), [max(step, 2) for step in steps])
        return smooth[tuple(slice(None, None, step) for step in steps)]

    wide = np.add(margins, reach).tolist()
    template, search = thinned(around(image, margins)), thinned(around(np.flip(image, axis), wide))
    organ, labelled = thinned(around(indices == index, margins)), thinned(around(np.flip(indices, axis), wide) > 0)
    is_free = correlate(labelled, organ, "valid") < np.square(organ).sum() / 4  # of labels, the organ's own included
    return float(match_template(search, template).max(where=is_free, initial=0))
