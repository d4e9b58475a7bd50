"""Telling numbered cells from classes. One mask of vertebrae looks like one of cells, so all masks decide together."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import cc3d
import numpy as np

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import are_single_objects
from semiseg.images.types import Mask

_FEW, _MANY = 5, 10  # values in a mask
_COMPARED = 40  # values whose places are kept; also more than there are teeth or vertebrae
_SAME_LAYOUT = 0.75  # correlation between two masks of the distances between their values
_NO_LAYOUT = 0.35
_ALIKE_SIZES = 4.0  # from the lower quartile to the upper


@dataclass(frozen=True)
class Numbering:
    """What one mask says about its values."""

    count: int
    is_certain: bool = False  # it has too many to be classes
    are_single: bool = True  # each marks one object
    are_counted: bool = True  # 1, 2, 3, ... with few left out
    are_alike: bool = True  # in size
    is_clinical: bool = False  # a volume in mm
    centres: dict[str, list[float]] = field(default_factory=dict)  # by value


def numbering(mask: Mask) -> Numbering | None:
    """None for a mask with few values, or with named ones."""
    if mask.is_cells:
        return Numbering(len(mask.labels), is_certain=True)
    if len(mask.labels) < _FEW or any(label.name for label in mask.labels):
        return None
    indices = np.pad(mask.indices[bounding_box(mask.indices > 0)], (0, 1))
    found = cc3d.statistics(indices)
    drawn = [(index, label) for index, label in enumerate(mask.labels, 1) if found["voxel_counts"][index:][:1].any()]
    if len(drawn) < _FEW:
        return None
    small, large = np.percentile([found["voxel_counts"][index] for index, _ in drawn], (25, 75))
    places = found["centroids"] * mask.grid.shown_spacing
    return Numbering(
        len(drawn),
        are_single=are_single_objects(indices),
        are_counted=sum(label.value in range(1, len(drawn) + 1) for _, label in drawn) >= 0.8 * len(drawn),
        are_alike=bool(large < _ALIKE_SIZES * small),
        is_clinical=mask.grid.is_clinical,
        centres={label.value_text: places[index].round(1).tolist() for index, label in drawn[:_COMPARED]},
    )


def are_cells(numberings: Sequence[Numbering | None]) -> bool | None:
    """Whether a dataset's values number the objects of one class. None if its masks cannot tell."""
    masks = [each for each in numberings if each]
    if not masks or np.mean([each.are_single for each in masks]) < 0.5:
        return False
    if any(each.is_certain for each in masks):
        return True
    most = max(each.count for each in masks)
    alike, counted = (np.mean(votes) >= 0.5 for votes in zip(*((each.are_alike, each.are_counted) for each in masks)))
    could_be = alike and most >= _MANY and not masks[0].is_clinical
    if len(masks) == 1:
        return None if could_be else False
    pairs = list(itertools.pairwise(masks))
    agreements = [agreement for pair in pairs if (agreement := _agreement(*pair)) is not None]
    is_same_set = all(one.count == other.count and one.centres.keys() == other.centres.keys() for one, other in pairs)
    if agreements and np.median(agreements) >= _SAME_LAYOUT:  # anatomy, or cells that were tracked through time
        return None if could_be and most > _COMPARED and not is_same_set else False
    if is_same_set and agreements and np.median(agreements) < _NO_LAYOUT and alike and not masks[0].is_clinical:
        return len(masks) > 2 or None  # the same number of cells was drawn in each
    if is_same_set:
        return None if could_be else False
    if counted and agreements:
        return True if alike or most >= _MANY else None
    is_fresh = len(masks) > 2 and len({value for each in masks for value in each.centres}) > _COMPARED
    return (is_fresh and not agreements) or None if could_be else False


def _agreement(one: Numbering, other: Numbering) -> float | None:
    """How alike two masks arrange the values that they share, wherever and however turned those lie."""
    from scipy.spatial.distance import pdist

    shared = [value for value in one.centres if value in other.centres]
    if len(shared) < _FEW - 1:
        return None
    distances = [pdist([each.centres[value] for value in shared]) for each in (one, other)]
    return float(np.corrcoef(*distances)[0, 1]) if all(map(np.ptp, distances)) else 1.0
