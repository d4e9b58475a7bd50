"""Scoring a new model on held-out patients, and deciding its clean-up and calibration on the validation patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table
from semiseg.evaluation.scores import Scores, is_defined, score_case
from semiseg.images.geometry import Grid
from semiseg.images.io import read_scan
from semiseg.images.types import Scan, Source
from semiseg.inference.cells import Example, best_cut
from semiseg.inference.cleanup import ORDINARY, find_specks, supported_limit
from semiseg.inference.model import Model, Prediction, Preprocessed
from semiseg.inference.model_files import PLANS
from semiseg.jobs.finished import Run
from semiseg.parallel import in_threads
from semiseg.planners.training_set import TrainingSet
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.records.plans import HeldOut, Plans
from semiseg.records.training import Speck

SCANS_FOR_USUAL_SCORE = 9
_SCANS_FOR_CUT = 5


@dataclass(frozen=True)
class Evidence:
    """What other models of the same data did on scans that they had not learned from."""

    specks: Sequence[Speck] = ()  # for the clean-up
    held_out: Sequence[HeldOut] = ()  # for the quality score

    @classmethod
    def of(cls, *runs: Run) -> "Evidence":
        held_out = [each for run in runs for each in Plans.read(run.folder / PLANS).info.held_out]
        return cls([speck for run in runs for speck in run.record.specks], held_out)


NO_EVIDENCE = Evidence()


@dataclass(frozen=True)
class Scored:
    plans: Plans  # with the clean-up and the calibration
    scores: dict[str, list[Row]] = field(default_factory=dict)
    specks: list[Speck] = field(default_factory=list)
    predictions: dict[Source, Prediction] = field(default_factory=dict)  # of unlabelled scans, not yet `finished`
    warnings: list[str] = field(default_factory=list)


def score_model(
    plans: Plans, weights: dict[str, Tensor], cases: TrainingSet, others: Evidence, device: torch.device, is_fold: bool
) -> Scored:
    """The test patients decide nothing. The model of a fold is never delivered, and predicts no unlabelled scan."""
    prepared, labels = cases.prepared, plans.info.labels
    if not prepared.origin.folder.exists():
        return Scored(plans, warnings=["The model was not scored, because the source scans are gone."])
    model, everything = Model.unsaved(plans, weights, device), cases.classes_in(prepared.cases)
    ceilings, specks = [ORDINARY * size for size in cases.anatomy.smallest_object], list(others.specks)

    validated = []
    for case, scan, prediction in predictions(model, cases.validation, "Scoring the validation scans"):
        reference = prepared.read_reference(case, scan.grid, labels)
        found = find_specks(prediction.indices, reference, ceilings, prediction.voxel_volume)
        specks += [Speck(labels[index - 1].title, case.patient, *rest) for index, *rest in found]  # type: ignore[arg-type]
        validated.append((case, scan.grid, prediction))
    sample = [] if is_fold else cases.unlabeled[: max(0, SCANS_FOR_USUAL_SCORE - len(validated))]
    sampled = {case.image: prediction for case, _, prediction in predictions(model, sample, "Predicting")}
    limits = [supported_limit([speck for speck in specks if speck.label == label.title]) for label in labels]
    usual = np.median([each.quality.score for each in (*sampled.values(), *(last for *_, last in validated))])
    plans = plans.with_info(speck_limits=list(map(min, limits, ceilings)), usual_score=float(usual))
    if examples := _cell_examples(model, cases, validated):
        most_doubt, waist = best_cut(examples)
        plans = plans.with_info(cell_doubt=most_doubt, cell_waist=waist)

    def rows(case: Case, grid: Grid, prediction: Prediction) -> list[Row]:
        own = class_table(labels, everything)[prediction.finished(plans.info).indices]
        reference = prepared.read_reference(case, grid, everything)
        scored = score_case(case.name, own, reference, everything, grid.spacing, grid.unit)
        return [row | {"patient": case.patient} for row in scored]

    tested = predictions(model, prepared.cases_of(cases.roles.test), "Scoring the test scans")
    scores = {
        "val": [row for each in validated for row in rows(*each)],
        "test": [row for case, scan, prediction in tested for row in rows(case, scan.grid, prediction)],
    }
    dice = Scores(scores["val"]).by_case()
    own = [HeldOut(each.quality.score, dice[case.name]) for case, _, each in validated if is_defined(dice[case.name])]
    return Scored(plans.with_info(held_out=[*others.held_out, *own]), scores, specks, sampled)


def _cell_examples(model: Model, cases: TrainingSet, validated: list[tuple[Case, Grid, Prediction]]) -> list[Example]:
    """None unless the masks number their cells. Without validation scans, they are of training scans."""
    numbered = [case for case in cases.labeled if case.masks[0].cells]
    if not numbered or len(model.labels) > 1:
        return []
    trained_on = predictions(model, [] if validated else numbered[:_SCANS_FOR_CUT], "Parting cells")
    return [
        Example(prediction.indices > 0, prediction.doubt, prediction.spacing, cells)
        for case, grid, prediction in validated[:_SCANS_FOR_CUT] + [(c, scan.grid, p) for c, scan, p in trained_on]
        if prediction.doubt is not None and (cells := case.read_cells(grid)) is not None
    ]


def predictions(
    model: Model, cases: list[Case], title: str, tta: bool = True
) -> Iterator[tuple[Case, Scan, Prediction]]:
    """The network's own result for each case, with progress under `title`."""

    def read(case: Case) -> tuple[Case, Scan, Preprocessed]:
        scan = read_scan(case.image)
        return case, scan, model.preprocess(scan)[0]

    def segment(loaded: tuple[Case, Scan, Preprocessed]) -> tuple[Case, Scan, Prediction]:
        return loaded[0], loaded[1], model.segment(loaded[2], tta)

    segmented = model.in_turn(segment, in_threads(read, cases, ahead=1), len(cases), lambda loaded: [loaded[2]])
    return tracked(segmented, title, len(cases))
