"""From the network's own confidence to the Dice that such masks had on held-out scans."""

from collections.abc import Sequence

import numpy as np

from semiseg.records.plans import HeldOut

_POWERS = np.geomspace(0.25, 32, 225)
_USUAL_POWER = 2.5  # between those of the validation scans in benchmarks/quality.py
_PULL = 0.005  # towards the usual power, as a squared error in Dice for each squared doubling


def expected_dice(confidence: float, held_out: Sequence[HeldOut]) -> float:
    """A power of the confidence: it keeps the masks' order, and one number can be fitted on a handful of scans."""
    return float(confidence ** _power(held_out))


def calibration_error(held_out: Sequence[HeldOut]) -> float:
    """The mean difference between the expected and the true Dice."""
    power = _power(held_out)
    return float(np.mean([abs(each.confidence**power - each.dice) for each in held_out]))


def _power(held_out: Sequence[HeldOut]) -> float:
    confidences, dice = np.reshape([(each.confidence, each.dice) for each in held_out], (-1, 2)).T
    errors = ((confidences ** _POWERS[:, None] - dice) ** 2).sum(1)
    return _POWERS[np.argmin(errors + _PULL * np.log2(_POWERS / _USUAL_POWER) ** 2)]
