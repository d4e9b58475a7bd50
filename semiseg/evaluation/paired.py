"""A paired comparison of two methods' Dice, over patients."""

import warnings
from collections import defaultdict

import numpy as np
from scipy.stats import ttest_rel

from semiseg.evaluation.scores import is_defined
from semiseg.records.comparison import MEAN, Difference, Row

Pair = tuple[float, float]


def compare(method: list[Row], baseline: list[Row]) -> dict[str, Difference]:
    """Per class and for their mean. The rows of several seeds are averaged for each case."""
    own, others = _by_case(method), _by_case(baseline)
    pairs: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    overall: dict[str, list[Pair]] = defaultdict(list)
    for name, patient, case in own:
        both = own[name, patient, case], others[name, patient, case]
        if any(is_defined(dice) for seeds in both for dice in seeds):
            # Undefined means that a class is rightly absent, which is as good as it gets.
            first, second = (float(np.mean([dice if is_defined(dice) else 1 for dice in seeds])) for seeds in both)
            pairs[name][patient].append((first, second))
            overall[patient].append((first, second))
    return {name: _paired(list(by_patient.values())) for name, by_patient in (*pairs.items(), (MEAN, overall))}


def holm(p_values: list[float]) -> list[float]:
    """Holm's correction for making all of these tests."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted[np.argsort(order)].tolist()


def _by_case(rows: list[Row]) -> dict[tuple[str, str, str], list[float]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["name"], row["patient"], row["case"]].append(row["dice"])
    return grouped


def _paired(patients: list[list[Pair]]) -> Difference:
    if not patients:
        return Difference(None, None, -1.0, 1.0, 0)
    method, baseline = np.transpose([np.mean(pairs, 0) for pairs in patients])
    with warnings.catch_warnings(action="ignore"):  # one patient, or no spread, gives NaN
        test = ttest_rel(method, baseline)
        low, high = test.confidence_interval()
    if len(patients) > 1 and np.isnan(low):
        low = high = np.mean(method - baseline)
    interval = float(np.fmax(low, -1)), float(np.fmin(high, 1))
    p_value = float(test.pvalue) if is_defined(test.pvalue) else None
    return Difference(float(method.mean()), float(baseline.mean()), *interval, len(patients), p_value)
