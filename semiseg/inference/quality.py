"""How far to trust a mask, judged without a reference."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import find_objects, maximum_filter

from semiseg.images.appearance import ASPECTS, UNUSUAL, deviations
from semiseg.images.objects import numbered_objects
from semiseg.inference.calibration import expected_dice
from semiseg.records.plans import ModelInfo

_NEAR = (3, 7, 7)  # voxels
_LOW_SCORE, _GOOD_SCORE = 0.7, 0.85
_UNUSUAL_DOUBT = 1.15  # times the usual; so where every mask is middling, only the less sure ones are flagged
_VOLUME_FACTOR = 4
_STRAY_SHARE = 0.1


@dataclass(frozen=True)
class Quality:
    score: float  # 0 to 1: the network's confidence in the mask, and once it is `calibrated`, the Dice to expect
    strangeness: float  # how many spreads the scan's most unusual aspect lies from the training scans'
    concerns: list[str]  # why the mask needs a look; empty if it does not

    def calibrated(self, info: ModelInfo) -> "Quality":
        """With a concern if there is none yet, and the score is low, or middling and below the model's usual."""
        score = expected_dice(self.score, info.held_out)
        is_below_usual = 1 - self.score > _UNUSUAL_DOUBT * (1 - info.usual_score)
        is_unsure = score < (_GOOD_SCORE if is_below_usual else _LOW_SCORE)
        return replace(self, score=score, concerns=self.concerns or ["the model is unsure"] * is_unsure)


def judge(
    indices: np.ndarray,
    doubt: np.ndarray,
    voxel_volume: float,
    appearance: list[float],
    info: ModelInfo,
) -> Quality:
    """`doubt` is each voxel's chance of being wrong, in 255ths."""
    concerns, scores = ["the model had too little time to train"] * info.is_undertrained, []
    offsets = abs(deviations(appearance, info.appearance))
    if offsets.max() > UNUSUAL:
        aspects = " and ".join(dict.fromkeys(aspect for aspect, offset in zip(ASPECTS, offsets) if offset > UNUSUAL))
        concerns.append(f"unlike the training scans in {aspects}: check the modality and body part")
    boxes, seen = find_objects(indices, len(info.labels)), np.transpose(info.volumes)
    for index, (label, box, known) in enumerate(zip(info.labels, boxes, seen), 1):
        if box is None:
            if known.min() > 0:
                scores.append(0.0)
                concerns.append(f"no {label.title} was found")
            continue
        box = tuple(slice(max(part.start - size, 0), part.stop + size) for part, size in zip(box, _NEAR))
        mask = indices[box] == index
        sizes = numbered_objects(mask)[1]
        # The network can be sure of a look-alike, but if labelled scans have one object, a second is likely wrong.
        stray = sizes.sum() - sizes.max() if info.single_objects else 0
        errors = doubt[box][maximum_filter(mask, _NEAR)].sum() / 255 + stray
        scores.append(2 * sizes.sum() / (2 * sizes.sum() + errors))
        if stray > _STRAY_SHARE * sizes.sum():
            concerns.append(f"{label.title} has {len(sizes)} separate parts, and one in every training mask")
        if not known.min() / _VOLUME_FACTOR <= sizes.sum() * voxel_volume <= known.max() * _VOLUME_FACTOR:
            concerns.append(f"{label.title} has an unusual volume")
    score = float(np.mean(scores or [1 - doubt.max() / 255]))
    return Quality(score, float(offsets.max()), concerns)
