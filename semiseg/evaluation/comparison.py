"""Did the unlabelled scans help? A paired comparison over patients."""

import math
from collections import defaultdict
from typing import Any

from scipy.special import stdtrit

from semiseg.evaluation.scores import Row, is_defined, mean

MEAN = "mean"


def compare(semi: list[Row], baseline: list[Row]) -> dict[str, dict[str, Any]]:
    """Per class and for their mean: both Dice scores, the difference, and its 95% t interval over patients."""
    others = {(row["case"], row["name"]): row["dice"] for row in baseline}
    pairs: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in semi:
        both = row["dice"], others[row["case"], row["name"]]
        if any(map(is_defined, both)):
            # Undefined means that a class is rightly absent, which is as good as it gets.
            first, second = (dice if is_defined(dice) else 1.0 for dice in both)
            pairs[row["name"]][row["patient"]].append((first, second))
    everything: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for by_patient in pairs.values():
        for patient, scored in by_patient.items():
            everything[patient] += scored
    return {name: _paired(list(by_patient.values())) for name, by_patient in (*pairs.items(), (MEAN, everything))}


def _paired(patients: list[list[tuple[float, float]]]) -> dict[str, Any]:
    semi, baseline = ([mean(pair[side] for pair in pairs) for pairs in patients] for side in (0, 1))
    differences, count = [first - second for first, second in zip(semi, baseline)], len(patients)
    difference, margin = mean(differences), math.inf
    if count > 1:
        variance = sum((each - difference) ** 2 for each in differences) / (count - 1)
        margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    low, high = max(difference - margin, -1.0), min(difference + margin, 1.0)
    verdict = "gain" if low > 0 else "loss" if high < 0 else "no measurable gain"
    scores = {"semi": mean(semi), "baseline": mean(baseline), "difference": difference}
    return scores | {"low": low, "high": high, "patients": count, "verdict": verdict}
