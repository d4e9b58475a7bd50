"""`run`'s training: the comparison with a labelled-only model, and then the final model on every training label."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from semiseg.evaluation.paired import compare
from semiseg.files import digest
from semiseg.jobs.budget import OVERHEAD, Deadline, scan_seconds, time_step, usable_steps
from semiseg.jobs.choosing import with_choices
from semiseg.jobs.finished import Run
from semiseg.jobs.fitting import fit
from semiseg.jobs.galleries import MOST_SCORED
from semiseg.jobs.request import Request
from semiseg.jobs.scoring import Evidence
from semiseg.planners.training_set import TrainingSet
from semiseg.records.comparison import MEAN, Comparison, ComparisonPlan
from semiseg.records.settings import Settings
from semiseg.records.storage import read_record, write_record
from semiseg.records.training import Roles
from semiseg.trainers import find_trainer
from semiseg.workspace import Workspace

log = logging.getLogger(__name__)
BASELINE = "Supervised"
BASELINE_COST = 0.45  # of a default step: half of the patches, and no teacher
_FOLD_COST = 1.25 + BASELINE_COST  # both models, and the trials
_ENOUGH_HELD_OUT = 5  # patients; with fewer, cross-validation gives a better estimate
_MOST_FOLDS = 5
_SHORTEST_COMPARISON = 0.25  # of the final run; with more folds than this allows, neither model would be mature
_SHORTEST_DEFAULT_SECONDS = 600
_CLOSING_SECONDS = 7  # loading the data and the model, and the report


def train_with_baseline(cases: TrainingSet, request: Request, key: str, started: float, device: torch.device) -> Run:
    """The final run. Runs that are there already under this `key` are not repeated. A budget runs from `started`."""
    unplanned = cases
    cases, request = with_choices(cases, request, device)
    # Without the device's plan, so that a stopped job continues on another card.
    prepared, identity = cases.prepared, request.identity(cases, device)
    key = digest(key, identity.release, identity.data, request.name(cases))[:8]
    comparisons = prepared.folder / "comparisons" / key
    folder = Workspace(prepared.workspace).run_folder(f"{prepared.name}-{key}")
    scans = sum(not case.masks for case in prepared.cases) + len(prepared.cases_of(prepared.reserved))
    deadline = Deadline(started, scans, _CLOSING_SECONDS)
    if not (stored := comparisons / "plan.json").exists():
        write_record(stored, _plan_comparison(cases, _self_training(request), deadline, device))
    plan = read_record(stored, ComparisonPlan)
    if not folder.exists():
        log.info(_announce(plan, len(cases.drawn_patients), "--steps" if "steps" in request.given else "--minutes"))
    if not plan.folds:
        return fit(cases, request, folder, device, deadline=deadline)

    is_doubted = bool(request.choices and request.choices.self_training == "none")
    requests = [_self_training(request), with_method(request, BASELINE)]
    folds = [_train_folds(unplanned, each, plan, comparisons, device) for each in requests]
    rows = [[row for fold in each for row in fold.scores("val").rows] for each in folds]
    classes = compare(*rows)
    winner = int(classes[MEAN].verdict != "gain" if is_doubted else classes[MEAN].verdict == "loss")
    models = {case: str(fold.folder.absolute()) for fold in folds[winner] for case in fold.scores("val").by_case()}
    spent = sum(fold.record.seconds for each in folds for fold in each)  # also before a stop
    scans += min(len(models), MOST_SCORED)  # which the report predicts again
    return fit(
        cases,
        requests[winner],
        folder,
        device,
        deadline=replace(deadline, started=min(started, time.monotonic() - spent), scans=scans),
        evidence=Evidence.of(*folds[winner]),
        comparison=Comparison(classes, len(plan.folds), plan.steps, rows[winner], models),
    )


def with_method(request: Request, name: str) -> Request:
    """For another method, without the settings that only the first one has a use for."""
    method = find_trainer(name)
    known = {key: value for key, value in request.given.items() if key in method.options}
    unused = method.without_effect(Settings().changed(known))
    return replace(request, method=method, given={key: known[key] for key in known if key not in unused})


def _self_training(request: Request) -> Request:
    """Gently, where the planner would not at all: the comparison is longer than a trial, and may show a gain."""
    if request.choices and request.choices.self_training == "none":
        return replace(request, choices=replace(request.choices, self_training="gentle"))
    return request


def _train_folds(
    cases: TrainingSet, request: Request, plan: ComparisonPlan, folder: Path, device: torch.device
) -> list[Run]:
    """The test patients take no part. Each fold has its own trials, so that no choice flatters its score."""
    request, runs = replace(request, given=request.given | {"steps": plan.steps}, minutes=None, choices=None), []
    kept = [case for case in cases.prepared.cases if case.patient not in cases.roles.test]
    cases = replace(cases, prepared=replace(cases.prepared, cases=kept))
    for number, held_out in enumerate(plan.folds):
        roles = Roles([patient for patient in cases.roles.labeled if patient not in held_out], held_out, [])
        own, planned = with_choices(replace(cases, roles=roles), request, device, logging.DEBUG)
        runs.append(
            fit(own, _self_training(planned), folder / f"{request.method.__name__}-{number}", device, is_fold=True)
        )
    return runs


def _plan_comparison(cases: TrainingSet, request: Request, deadline: Deadline, device: torch.device) -> ComparisonPlan:
    """The final model gets half of the time, up to its default length. Without a budget, the time is twice that."""
    split, patients, settings = cases.prepared.split, cases.roles.labeled, request.settings(cases, device)
    step_seconds = time_step(cases, request, settings, device)
    per_step, per_scan = OVERHEAD * step_seconds, scan_seconds(request.plans(cases, settings), step_seconds)
    other = time.monotonic() - deadline.started + deadline.closing_seconds + deadline.scans * per_scan
    scoring = 2 * len(cases.labeled) * per_scan
    default = max(2 * settings.steps * per_step, _SHORTEST_DEFAULT_SECONDS * ("steps" not in request.given))
    budget = 60 * request.minutes - other - scoring if request.minutes else default
    usable = usable_steps(len(cases.classes))
    final = min(budget / 2 / per_step, settings.steps)
    paired = (budget - final * per_step) / (_FOLD_COST * per_step)
    held_out = [patient for patient in split["val"] + split["test"] if patient in patients]
    drawn = cases.drawn_patients  # every model needs one to learn from, and one to be scored on
    if len(held_out) >= _ENOUGH_HELD_OUT and 0 < len({*drawn} & {*held_out}) < len(drawn):
        folds = [held_out]
    else:
        patients = sorted(patients, key=lambda patient: patient not in drawn)
        count = min(len(drawn), int(np.clip(paired / max(_SHORTEST_COMPARISON * final, usable), 2, _MOST_FOLDS)))
        folds = [patients[start::count] for start in range(count)] if count > 1 else []
    steps = round(min(paired / max(len(folds), 1), final))
    # Two models that have learned nothing yet would show no difference.
    folds = folds if steps >= min(usable, settings.steps) else []
    seconds = other + (final + len(folds) * steps * _FOLD_COST) * per_step + scoring * bool(folds)
    return ComparisonPlan(folds, steps, request.minutes or seconds / 60)


def _announce(plan: ComparisonPlan, patients: int, length: str) -> str:
    comparison = f"{len(plan.folds)} pair(s) of {plan.steps}-step runs with and without the unlabelled scans, then "
    return (
        f"This will take about {max(1, round(plan.minutes))} min: {comparison * bool(plan.folds)}"
        "a run with every training label, then the masks. Ctrl-C stops it, and the same command continues."
        + f"\nThat is too short to compare with a labelled-only model or to give a score. Raise {length} for those."
        * (patients > 1 and not plan.folds)
    )
