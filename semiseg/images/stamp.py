"""The stamp in the header of a predicted mask. It holds a digest of the voxels, so any edit voids it."""

import re

import numpy as np

from semiseg.files import array_digest, digest
from semiseg.images.geometry import bounding_box

NOT_REVIEWED = "semiseg, not reviewed: "


def stamp_for(voxels: np.ndarray) -> str:
    box = bounding_box((voxels != 0).any(0))
    planes = (plane.astype(np.float32) for channel in voxels[:, *box] for plane in channel)
    return NOT_REVIEWED + digest(box, array_digest(planes))


def find_stamp(text: object) -> str | None:
    found = re.search(rf"{NOT_REVIEWED}[0-9a-f]+", str(text))
    return found and found[0]
