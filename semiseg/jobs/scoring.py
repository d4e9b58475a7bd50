"""Scoring a new model on held-out patients, and deciding its clean-up on the validation patients."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table, merge_classes
from semiseg.evaluation.scores import Row, mean, score_case
from semiseg.images.io import read_scan
from semiseg.images.types import Scan
from semiseg.inference.cleanup import ORDINARY, remove_specks
from semiseg.inference.model import Model, Prediction, Ready
from semiseg.jobs.setup import Setup
from semiseg.parallel import in_threads

_MEASURABLE_GAIN = 0.0005
_CASES_FOR_USUAL_SCORE = 5


def score_model(model: Model, setup: Setup, cleanup_gains: list[float] | None) -> dict[str, Any]:
    """Score `model`, and complete `model.training`. Given `cleanup_gains` stand in for validation patients."""
    prepared = setup.prepared
    everything = merge_classes(setup.labels_in(prepared.cases), prepared.description.labels)
    own = class_table(model.labels, everything)
    limits = [ORDINARY * size for size in setup.anatomy.smallest_object]

    def rows(case: Case, scan: Scan, *masks: np.ndarray) -> list[list[Row]]:
        truth = prepared.read_reference(case, scan.grid, everything)
        scored = [score_case(case.name, own[mask], truth, everything, scan.grid.spacing) for mask in masks]
        return [[row | {"patient": case.patient} for row in each] for each in scored]

    plain: list[Row] = []
    cleaned: list[Row] = []
    quality = []
    for case, scan, prediction in predictions(model, prepared.cases_of(setup.roles.val)):
        without_specks = remove_specks(prediction.indices, limits, prediction.voxel_volume)
        as_is, as_cleaned = rows(case, scan, prediction.indices, without_specks)
        plain += as_is
        cleaned += as_cleaned
        quality.append(prediction.quality.score)
    titles = [everything[own[index] - 1].title for index in range(1, len(model.labels) + 1)]
    gains = cleanup_gains or [
        mean(after["dice"] - before["dice"] for before, after in zip(plain, cleaned) if before["name"] == title)
        for title in titles
    ]
    helped = {title for title, gain in zip(titles, gains) if gain > _MEASURABLE_GAIN}
    model.training["speck_limits"] = [limit * (title in helped) for limit, title in zip(limits, titles)]
    others = predictions(model, setup.unlabeled_cases[: max(0, _CASES_FOR_USUAL_SCORE - len(quality))])
    model.training["usual_score"] = float(np.median(quality + [prediction.quality.score for *_, prediction in others]))

    scores = {
        "val": [after if after["name"] in helped else before for before, after in zip(plain, cleaned)],
        "test": [],
    }
    for case, scan, prediction in predictions(model, prepared.cases_of(setup.roles.test)):
        scores["test"] += rows(case, scan, prediction.indices)[0]
    return {"scores": scores, "cleanup_gains": gains}


def predictions(model: Model, cases: list[Case], tta: bool = True) -> Iterator[tuple[Case, Scan, Prediction]]:
    def read(case: Case) -> tuple[Scan, Ready]:
        scan = read_scan(case.image)
        return scan, model.preprocess(scan)[0]

    for case, (scan, ready) in zip(cases, in_threads(read, cases, ahead=1)):
        yield case, scan, model.segment(ready, tta)
