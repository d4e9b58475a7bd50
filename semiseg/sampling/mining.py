"""Hard negative mining on the labelled volumes.

Few patches lie far from the foreground, so in a large scan a network may never see what resembles it elsewhere, and
takes an arm's bone for the spine even in the scans that it learned from.
"""

import numpy as np
from scipy.ndimage import maximum_filter

from semiseg.sampling.pool import Pool
from semiseg.sampling.survey import Survey

_NEAR = 0.25  # of a patch: what lies nearer to the foreground is seen often anyway


class Mining(Survey):
    def __init__(self, pool: Pool, patch: tuple[int, ...]) -> None:
        super().__init__(pool)
        self.reach = [2 * int(_NEAR * size) + 1 for size in (1, *patch)[-3:]]

    def study(self, index: int, indices: np.ndarray) -> None:
        is_near = maximum_filter(self.pool.labels_of(index) > 0, self.reach)  # unknown voxels too
        self.add_hard_negatives(index, (indices > 0) & ~is_near)
