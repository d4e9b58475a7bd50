"""Are the bad masks flagged and the good ones not, and is the quality score near the true Dice?

python benchmarks/quality.py [--workspace DIR] [--trainer NAME] [--test]

It takes the runs that panel.py left in the workspace. Each is calibrated on its validation scans, as `train` does; a
validation scan is judged by a calibration on the others. Rules are chosen on those. --test shows the test scans.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import typer
from common import heading, row

import semiseg
from semiseg.evaluation.scores import is_defined
from semiseg.inference.quality import Quality
from semiseg.jobs.finished import Run
from semiseg.jobs.scoring import predictions
from semiseg.records.plans import HeldOut
from semiseg.trainers import DEFAULT
from semiseg.workspace import RUN_FILE

BAD, GOOD = 0.5, 0.85  # Dice


@dataclass
class Judged:
    dice: float
    calibrated: Quality
    uncalibrated: Quality  # as if no scan had been held out


def judge_run(run: Run, workspace: Path, is_test: bool) -> list[Judged]:
    model, prepared = semiseg.Model(run), run.dataset(workspace)

    def qualities(role: str) -> list[tuple[Quality, float]]:
        dice, cases = run.scores(role).by_case(), prepared.cases_of(getattr(run.record.patients, role))
        cases = [case for case in cases if is_defined(dice[case.name])]
        return [(each.quality, dice[case.name]) for case, _, each in predictions(model, cases, "Predicting")]

    validated = qualities("val")
    held_out = [HeldOut(quality.score, dice) for quality, dice in validated]
    info = replace(model.info, usual_score=float(np.median([each.confidence for each in held_out])))
    judged = []
    for index, (quality, dice) in enumerate(qualities("test") if is_test else validated):
        others = held_out if is_test else held_out[:index] + held_out[index + 1 :]
        judged.append(Judged(dice, *(quality.calibrated(replace(info, held_out=known)) for known in (others, []))))
    return judged


def summary(masks: list[Judged], kind: str) -> list[str]:
    qualities, dice = [getattr(each, kind) for each in masks], np.array([each.dice for each in masks])
    flagged = np.array([bool(each.concerns) for each in qualities])
    shares = [f"{flagged[own].sum()} of {own.sum()}" for own in (dice < BAD, dice > GOOD)]
    return [*shares, f"{abs(dice - [each.score for each in qualities]).mean():.2f}"]


def main(workspace: Path = Path("semiseg-workspace/panel"), trainer: str = DEFAULT, test: bool = False) -> None:
    runs = [Run.open(path.parent) for path in sorted(workspace.glob(f"runs/*/{RUN_FILE}"))]
    columns = (f"Flagged below {BAD}", f"Flagged above {GOOD}", "Mean error of the score")
    heading("Dataset", "Labelled", "Masks", *columns)
    everything = []
    for run in (run for run in runs if run.record.identity.trainer == trainer):
        everything += (masks := judge_run(run, workspace, test))
        row(run.record.dataset, len(run.record.patients.labeled), len(masks), *summary(masks, "calibrated"))
    row("All", "", len(everything), *summary(everything, "calibrated"))
    row("All, with no held-out scan", "", len(everything), *summary(everything, "uncalibrated"))


if __name__ == "__main__":
    typer.run(main)
