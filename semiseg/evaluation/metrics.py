"""Dice, Jaccard and surface distances for one class, defined as in medpy 0.5.2."""

import math
from collections.abc import Sequence

import numpy as np

from semiseg.images.geometry import bounding_box

DISTANCES = ("hd95", "assd")  # in the unit of the spacing
PAPER_METRICS = ("paper_dice", "paper_jaccard", "paper_hd95_voxels", "paper_asd_voxels")


def measure(prediction: np.ndarray, reference: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """Metrics of two boolean arrays. NaN means undefined, and is left out of every mean.

    The papers' convention counts voxels, takes the surface distance one way only, and gives an empty prediction
    0 for everything. It is there to compare with published tables, and nothing else.
    """
    thick = [axis for axis, size in enumerate(prediction.shape) if size > 1]  # a picture has no top or bottom face
    box = bounding_box(prediction | reference)
    prediction, reference = prediction[box], reference[box]
    predicted, true = np.count_nonzero(prediction), np.count_nonzero(reference)
    both = np.count_nonzero(prediction & reference)
    metrics = dict.fromkeys(("dice", "jaccard", *DISTANCES, *PAPER_METRICS), math.nan)
    if predicted + true:
        metrics["dice"] = metrics["paper_dice"] = 2 * both / (predicted + true)
        metrics["jaccard"] = metrics["paper_jaccard"] = both / (predicted + true - both)
    if not predicted:
        return metrics | dict.fromkeys(PAPER_METRICS, 0.0)
    if true:
        from scipy.spatial import KDTree  # late: `predict` imports this module, and never measures

        surfaces = _surface(prediction, thick), _surface(reference, thick)
        shared = np.zeros(np.count_nonzero(surfaces[0] & surfaces[1]))  # most of a good mask, and needs no search
        points = [np.argwhere(surface) for surface in surfaces]
        apart = [np.argwhere(surfaces[0] & ~surfaces[1]), np.argwhere(surfaces[1] & ~surfaces[0])]

        def distances(scale: np.ndarray) -> list[np.ndarray]:
            trees = (KDTree(cloud * scale, balanced_tree=False, compact_nodes=False) for cloud in points[::-1])
            return [np.append(tree.query(cloud * scale)[0], shared) for tree, cloud in zip(trees, apart)]

        in_units, in_voxels = np.concatenate(distances(np.array(spacing))), distances(np.ones(len(spacing)))
        metrics["hd95"], metrics["assd"] = float(np.percentile(in_units, 95)), float(in_units.mean())
        metrics["paper_hd95_voxels"] = float(np.percentile(np.concatenate(in_voxels), 95))
        metrics["paper_asd_voxels"] = float(in_voxels[0].mean())
    return metrics


def _surface(mask: np.ndarray, axes: list[int]) -> np.ndarray:
    padded, inner = np.pad(mask, 1), mask.copy()
    for axis in axes:
        for start in (0, 2):
            inner &= padded[
                tuple(slice(start, start + n) if k == axis else slice(1, -1) for k, n in enumerate(mask.shape))
            ]
    return mask & ~inner
