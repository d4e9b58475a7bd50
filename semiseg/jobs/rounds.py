"""One round of `run`: score the last model on the new labels, learn them, and deliver the better model."""

import logging
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from semiseg.errors import SemisegError
from semiseg.files import REPLACED, digest, file_digest, swap_folder
from semiseg.inference.model import Model
from semiseg.inference.model_files import WEIGHTS, load_model
from semiseg.jobs.baseline import BASELINE, BASELINE_COST, train_with_baseline, with_method
from semiseg.jobs.before_after import compare_models, scores_by_case
from semiseg.jobs.budget import Deadline
from semiseg.jobs.finished import Run
from semiseg.jobs.fitting import fit
from semiseg.jobs.prepare import refreshed
from semiseg.jobs.project import Project
from semiseg.jobs.request import EarlierModel, Request, parse_options
from semiseg.jobs.run_folder import RunFolder
from semiseg.jobs.scoring import Evidence
from semiseg.planners.prepared import Prepared
from semiseg.planners.run_plans import INHERITED, needs_3d
from semiseg.planners.training_set import TrainingSet
from semiseg.records.plans import HeldOut, Plans
from semiseg.records.receipts import FOLDER
from semiseg.records.rounds import Round, Training, read_rounds, write_rounds
from semiseg.records.training import Roles, RunRecord
from semiseg.reports.rounds import describe_unseen
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.workspace import Workspace, locked

log = logging.getLogger(__name__)
_SHARE = 0.2  # of all that the first round trained; with its predictions, a later one takes under a third of the time


@dataclass(frozen=True)
class _LastModel:
    run: Run
    model: Model
    is_comparable: bool
    why_unfit: str | None  # to be continued or kept
    scores: dict[str, HeldOut]  # on each new label

    @property
    def unseen(self) -> dict[str, float]:
        return {name: each.dice for name, each in self.scores.items()}

    def evidence(self) -> Evidence:
        """A mask that was accepted unchanged has a Dice of 1, however good it is, so it calibrates nothing."""
        earlier = Evidence.of(self.run)
        return replace(earlier, held_out=[*earlier.held_out, *(each for each in self.scores.values() if each.dice < 1)])

    @classmethod
    def judged(cls, run: Run, cases: TrainingSet, device: torch.device) -> "_LastModel":
        model = Model(run, device=device.type)
        if misfit := _misfit(model.plans, cases):
            return cls(run, model, False, misfit, {})
        return cls(run, model, True, _lost_labels(model.plans, cases), _score_new_labels(model, run.record, cases))


def learn(project: Project, prepared: Prepared, afresh: bool, started: float, device: torch.device) -> Run:
    """The model in the project's folder, after a round if the scans, labels or options have changed."""
    training, method = project.training, find_trainer(DEFAULT)
    request = Request(
        method, training.recipe, parse_options(method, training.settings), training.seed, training.minutes
    )
    cases, key = _every_training_label(prepared), digest(_data_digest(prepared), vars(training))
    request.settings(cases, device)  # options that cannot be followed are not remembered
    project.save()
    if (interrupted := project.folder / FOLDER / REPLACED).exists() and not project.model.exists():
        interrupted.rename(project.model)
    rounds = read_rounds(project.model)
    if rounds and rounds[-1].key == key and not (afresh and rounds[-1].is_continued):
        log.info("No scan, label or option has changed since the last round, so nothing is trained.")
        return Run.open(project.model)

    last = _LastModel.judged(Run.open(project.model), cases, device) if project.model.exists() else None
    why_afresh = last and (last.why_unfit or "you asked for it" * afresh or _obstacle(last.model.plans, cases, request))
    later_steps = rounds[-1].later_steps if rounds else _later_steps(last.run.record) if last else 0
    if last and not why_afresh:
        log.info(f"Round {len(rounds) + 1} continues from the model in {project.model}.")
        new = _continue(last, cases, _shortened(request, training, rounds, later_steps), key, started, device)
    else:
        if why_afresh:
            log.info(f"Round {len(rounds) + 1} starts afresh, because {why_afresh}.")
        new = train_with_baseline(cases, request, key, started, device)

    _remove_abandoned(project)
    compared = None
    if last and last.is_comparable:
        compared = compare_models(last.model, Model(new, device=device.type), prepared, cases.labeled, last.unseen)
    is_delivered = not (last and compared and compared.is_worse and not last.why_unfit)
    latest = Round(
        key=key,
        training=training,
        run=new.folder.name,
        labeled_scans=len(cases.labeled),
        steps=new.record.settings.steps,
        later_steps=max(later_steps * (not why_afresh), _later_steps(new.record)) if is_delivered else later_steps,
        seconds=max(time.monotonic() - started, new.record.seconds),  # a part may have been before a stop
        is_continued=bool(last and not why_afresh),
        why_afresh=why_afresh or None,
        unseen=last.unseen if last else {},
        compared=compared,
        is_delivered=is_delivered,
    )
    if not is_delivered:
        write_rounds(project.model, [*rounds, latest])
        return Run.open(project.model)
    _deliver(new.folder, project.model, [*rounds, latest])
    return replace(new, folder=project.model)


def _every_training_label(prepared: Prepared) -> TrainingSet:
    labeled = {case.patient for case in prepared.cases if case.masks} - {*prepared.reserved}
    patients = [patient for role in prepared.split.values() for patient in role if patient in labeled]
    cases = TrainingSet(prepared, prepared.plans["default_configuration"][0], Roles(patients, [], prepared.reserved))
    if not cases.drawn_patients:
        raise SemisegError("Only the masks of test patients have anything drawn. Label at least one other scan.")
    return cases


def _data_digest(prepared: Prepared) -> str:
    """By content, so that moving or copying the files changes nothing."""
    found = [(prepared.fingerprints[case.name], case.patient in prepared.reserved) for case in prepared.cases]
    files = sorted(
        digest(own.image.digest, own.image.spacing, own.mask and own.mask.digest, test) for own, test in found
    )
    return digest(files, prepared.description, prepared.selection, prepared.origin.undrawn)


def _misfit(plans: Plans, cases: TrainingSet) -> str | None:
    """Why a model cannot segment these cases at all."""
    prepared, selection = cases.prepared, plans.info.selection
    if plans.info.labels != cases.classes or list(plans.info.regions) != list(prepared.description.regions):
        return "the classes have changed"
    if plans.channels != prepared.plans["channel_names"] or selection.channels != prepared.selection.channels:
        return "the channels have changed"
    return "--spacing has changed" if selection.spacing != prepared.selection.spacing else None


def _lost_labels(plans: Plans, cases: TrainingSet) -> str | None:
    present = {cases.prepared.fingerprints[case.name].image.digest for case in cases.labeled}
    is_lost = not present.issuperset(plans.info.learned_scans)
    return "the last model learned from a label that is now gone, or kept for testing" if is_lost else None


def _obstacle(plans: Plans, cases: TrainingSet, request: Request) -> str | None:
    """Why a model that fits the cases is no good start."""
    if plans.info.is_undertrained:
        return "the last model had too little time to train"
    for name in INHERITED:
        if request.given.get(name, plans.info.settings[name]) != plans.info.settings[name]:
            return f"{name} has changed"
    is_planned = plans.configuration in cases.prepared.plans["configurations"]
    is_flat = plans.configuration == "2d" and needs_3d(cases, request.given.get("mirror", "auto"))
    return f"{plans.configuration} no longer suits the scans and labels" if is_flat or not is_planned else None


def _score_new_labels(old: Model, record: RunRecord, cases: TrainingSet) -> dict[str, HeldOut]:
    """Only on patients who are new altogether: another scan of a known patient would be too easy."""
    learned, fingerprints = set(old.info.learned_scans), cases.prepared.fingerprints
    known = {*record.patients.labeled}
    known |= {case.patient for case in cases.labeled if fingerprints[case.name].image.digest in learned}
    new = [case for case in cases.labeled if case.patient not in known]
    if scores := scores_by_case(old, cases.prepared, new, "Scoring the last model on the new labels"):
        log.info(describe_unseen({name: each.dice for name, each in scores.items()}))
    return scores


def _later_steps(record: RunRecord) -> int:
    compared = record.comparison.folds * record.comparison.steps * (1 + BASELINE_COST) if record.comparison else 0
    return max(2, round(min(_SHARE * (record.settings.steps + compared), record.settings.steps / 2)))


def _shortened(request: Request, training: Training, rounds: list[Round], steps: int) -> Request:
    """A length that is asked for anew is followed. Any other round is short, and within the length that was given."""
    if training.length != Training().length:
        if not rounds or training.length != rounds[-1].training.length:
            return request
        steps = min(steps, rounds[-1].steps)
    return replace(request, given=request.given | {"steps": steps}, minutes=None)


def _continue(
    last: _LastModel, cases: TrainingSet, request: Request, key: str, started: float, device: torch.device
) -> Run:
    """With the method that won the comparison, and its evidence for the clean-up and the quality score."""
    prepared, configuration, folder = cases.prepared, last.model.plans.configuration, last.run.folder
    if configuration != cases.configuration:
        prepared, _ = refreshed(prepared.name, configuration, prepared.workspace)
        cases = replace(cases, prepared=prepared, configuration=configuration)
    request = replace(request, earlier=EarlierModel(*load_model(folder), file_digest(folder / WEIGHTS)))
    request = replace(request, choices=last.run.record.choices)
    if last.run.record.identity.trainer == BASELINE:
        request = with_method(request, BASELINE)
    path = Workspace(prepared.workspace).run_folder(f"{prepared.name}-{digest(key, request.name(cases))[:8]}")
    deadline = Deadline(started, len(prepared.cases) + len(cases.labeled))
    return fit(cases, request, path, device, deadline=deadline, evidence=last.evidence())


def _remove_abandoned(project: Project) -> None:
    """Rounds that were stopped and then overtaken. Their checkpoints would keep unused arrays in the workspace."""
    store = Workspace(project.workspace)
    for name in store.unfinished_runs():
        if re.fullmatch(rf"{re.escape(project.dataset)}-[0-9a-f]{{8}}", name):
            with suppress(SemisegError), locked(folder := store.run_folder(name), wait=False):
                shutil.rmtree(RunFolder(folder).work)


def _deliver(folder: Path, target: Path, rounds: list[Round]) -> None:
    """The workspace keeps every model, so the copy in OUT can be replaced. The user's own files in it stay."""
    staged = target.parent / FOLDER / "model"
    shutil.rmtree(staged, ignore_errors=True)
    if target.exists():
        shutil.copytree(target, staged, symlinks=True)
        shutil.rmtree(staged / "tensorboard", ignore_errors=True)  # these two are of the old model
        (staged / "report.html").unlink(missing_ok=True)
    shutil.copytree(folder, staged, dirs_exist_ok=True)
    write_rounds(staged, rounds)
    swap_folder(staged, target)
