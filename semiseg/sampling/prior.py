"""The foreground prior: where the anatomy is in unlabelled volumes, so that their patches hold something to learn.

A patch is too small to tell a heart from a look-alike elsewhere, and a teacher that mistakes one gets its mistake
pasted and learned. A whole volume can tell. If every labelled mask is one body of several classes, they show that no
class comes alone. The prior then boxes the bodies that have every class, and pseudo-labels outside the box are
background. Patches are cut at those hard negatives on purpose. A body's size is no evidence against it: a second
lesion may be smaller than any in the masks.
"""

import numpy as np

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.inference.cleanup import ORDINARY
from semiseg.records.plans import ModelInfo
from semiseg.sampling.anchors import class_locations
from semiseg.sampling.pool import Pool
from semiseg.sampling.survey import Survey

_PROPORTION = 0.2  # of its most plentiful class, each measured by its least volume in the masks
_MARGIN = 0.1  # of the box's longest side, so that a part that was missed can still be found


class ForegroundPrior(Survey):
    def __init__(self, pool: Pool, info: ModelInfo) -> None:
        super().__init__(pool)
        self.smallest = np.min(info.volumes, 0)  # 0 for a class that some cases lack
        self.confines = info.compact and info.settings.confine and np.count_nonzero(self.smallest) > 1

    def study(self, index: int, indices: np.ndarray) -> None:
        findings = self.pool.findings
        findings.boxes.pop(index, None)
        if self.confines and indices.any():
            bodies = find_bodies(indices, self.smallest, self.pool.volumes[index].voxel_volume)
            first, last = findings.boxes[index] = _widened(bounding_box(bodies))
            outside = indices > 0
            outside[tuple(slice(max(low, 0), high + 1) for low, high in zip(first, last))] = False
            self.add_hard_negatives(index, outside)
            indices[~bodies] = 0
        findings.locations[index] = class_locations(indices)


def find_bodies(indices: np.ndarray, smallest: np.ndarray, voxel_volume: float) -> np.ndarray:
    """The connected body that is most like a labelled one, and every other that has its classes in proportion."""
    found = indices > 0
    bodies, sizes = numbered_objects(found)
    volumes = np.zeros((len(sizes) + 1, len(smallest)))
    np.add.at(volumes, (bodies[found], indices[found] - 1), voxel_volume)
    amounts = volumes[:, smallest > 0] / smallest[smallest > 0]
    kept = (amounts.min(1) > _PROPORTION * amounts.max(1)) | (amounts.min(1) >= ORDINARY)
    kept[1 + np.sqrt(amounts[1:].clip(max=1)).sum(1).argmax()] = True
    return kept[bodies]


def _widened(box: tuple[slice, ...]) -> list[list[int]]:
    margin = round(_MARGIN * max(part.stop - part.start for part in box))
    return [[part.start - margin for part in box], [part.stop - 1 + margin for part in box]]
