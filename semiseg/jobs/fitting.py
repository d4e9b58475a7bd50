"""Taking a request to a finished run: plan it or pick up its stored plan, train, score and record."""

import logging
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import torch

from semiseg import __version__
from semiseg.devices import describe
from semiseg.engine import distributed
from semiseg.engine.loop import Outcome
from semiseg.jobs.budget import Deadline, allowance, time_step, usable_steps
from semiseg.jobs.finished import Run
from semiseg.jobs.memory import within_memory
from semiseg.jobs.request import Request
from semiseg.jobs.run_folder import RunFolder
from semiseg.jobs.scoring import NO_EVIDENCE, Evidence, Scored, score_model
from semiseg.planners.training_set import TrainingSet
from semiseg.records.comparison import Comparison
from semiseg.records.plans import Plans
from semiseg.records.settings import WITHOUT_EFFECT_ON_WEIGHTS, Settings
from semiseg.records.training import Identity, RunRecord, Started
from semiseg.sampling.loading import training_data, used_unlabeled
from semiseg.workspace import locked, read_run

log = logging.getLogger(__name__)


def fit(
    cases: TrainingSet,
    request: Request,
    path: Path,
    device: torch.device,
    *,
    resume: bool = True,
    overwrite: bool = False,
    deadline: Deadline | None = None,
    evidence: Evidence = NO_EVIDENCE,
    comparison: Comparison | None = None,
    is_fold: bool = False,
) -> Run:
    """A request with `minutes` needs a `deadline`. `evidence` and `comparison` come from other runs' validation."""
    folder, identity = RunFolder(path), distributed.from_first(request.identity(cases, device))
    request.plans(cases, identity.settings)  # whatever is wrong shows before anything is created or removed
    with ExitStack() as held:

        def claim() -> RunRecord | Started | None:
            held.enter_context(locked(path, wait=False))
            return folder.claim(lambda stored: request.changes_since(stored, identity), resume, overwrite)

        stored = distributed.in_first_process(claim)
        if isinstance(stored, RunRecord):
            is_older = stored.identity.release != __version__
            log.info(f"{path} is already finished{f', by release {stored.identity.release}' * is_older}.")
            return Run(path, stored)
        started = stored or _plan(cases, request, identity, deadline, device)
        free = {name: identity.settings[name] for name in WITHOUT_EFFECT_ON_WEIGHTS}
        started = replace(started, settings=started.settings.changed(free))
        plans, outcome = _train(cases, request, started, folder, device)
        predictions = {}

        def finish() -> None:
            scored = score_model(plans, outcome.export.weights, cases, evidence, device, is_fold)
            record = _record(cases, request, started.identity, outcome, scored, device)
            folder.finish(scored.plans, outcome.export.weights, replace(record, comparison=comparison))
            predictions.update(scored.predictions)

        distributed.in_first_process(finish)
    return Run(path, read_run(path), predictions)


def _plan(
    cases: TrainingSet, request: Request, identity: Identity, deadline: Deadline | None, device: torch.device
) -> Started:
    settings = identity.settings
    if not (request.minutes and deadline):
        return Started(identity, settings, None)
    step_seconds = time_step(cases, request, settings, device)
    plans, uses_unlabeled = request.plans(cases, settings), request.method.uses_unlabeled(settings)
    left = distributed.in_first_process(
        lambda: allowance(request.minutes or 0, deadline, plans, step_seconds, uses_unlabeled)
    )
    if left.steps < usable_steps(len(cases.classes)) and not (request.earlier or distributed.rank()):
        log.warning(
            f"--minutes {request.minutes:g} leaves time for about {left.steps} steps, too few for a usable model, so "
            f"every mask will be flagged. Stop with Ctrl-C and pass --minutes {left.needed_minutes} or more."
        )
    return Started(identity, replace(settings, steps=left.steps), left.seconds)


def _train(
    cases: TrainingSet, request: Request, started: Started, folder: RunFolder, device: torch.device
) -> tuple[Plans, Outcome]:
    def attempt(settings: Settings) -> tuple[Plans, Outcome]:
        plans, weights = request.plans(cases, settings), request.weights
        loading = time.monotonic()
        data = training_data(cases, plans, device, weights, with_unlabeled=request.method.uses_unlabeled(settings))
        trainer = request.method.create(plans, data, device, weights)
        if not distributed.rank():
            folder.start(replace(started, settings=settings))
            log.info(_announce(cases, request, plans, device))
        trainer.seconds = time.monotonic() - loading  # pretrained features make this a real part
        return plans, trainer.fit(folder.work, started.seconds)

    plans, outcome = within_memory(attempt, request, started.settings, device, lambda: not folder.has_checkpoint())
    steps = outcome.history[-1].step
    is_undertrained = bool(request.minutes and not request.earlier) and steps < usable_steps(len(cases.classes))
    return plans.with_info(settings=replace(plans.info.settings, steps=steps), is_undertrained=is_undertrained), outcome


def _announce(cases: TrainingSet, request: Request, plans: Plans, device: torch.device) -> str:
    settings = plans.info.settings
    uses_unlabeled = request.method.uses_unlabeled(settings)
    batch = f"{settings.labeled_batch}" + f" + {settings.unlabeled_batch}" * uses_unlabeled
    scans = f"{len(cases.labeled)} labelled" + f" and {len(used_unlabeled(cases, plans))} unlabelled" * uses_unlabeled
    return (
        f"Training {request.method.title(settings)} on {scans} scans ({describe(device)}): "
        f"{'about ' * bool(request.minutes)}{settings.steps} steps of {batch} patches "
        f"of {'x'.join(map(str, plans.patch))}."
        + "\nOnly its side tells a class from its twin, so no view is mirrored or turned across that axis."
        * bool(plans.info.sided_axes)
    )


def _record(
    cases: TrainingSet, request: Request, identity: Identity, outcome: Outcome, scored: Scored, device: torch.device
) -> RunRecord:
    info, warnings = scored.plans.info, outcome.export.warnings + outcome.warnings + scored.warnings
    if info.is_undertrained:
        warnings.append(f"The time allowed only {info.settings.steps} steps, so the model has barely started to learn.")
    if identity.release != __version__:
        warnings.append(f"Release {identity.release} began this run, and {__version__} finished it.")
    return RunRecord(
        dataset=cases.prepared.name,
        dataset_folder=str(cases.prepared.folder.absolute()),
        configuration=cases.configuration,
        trainer=request.method.title(info.settings),
        reference=request.method.reference,
        identity=identity,
        settings=info.settings,
        patients=cases.roles,
        labeled_scans=len(cases.labeled),
        unlabeled_scans=len(used_unlabeled(cases, scored.plans)) * request.method.uses_unlabeled(info.settings),
        hidden_labels=sorted(case.name for case in {*cases.unlabeled} - {*cases.labeled} if case.masks),
        device=describe(device),
        seconds=outcome.seconds,
        step_seconds=outcome.step_seconds,
        collapsed=outcome.export.collapsed,
        warnings=warnings,
        versions={"semiseg": __version__, "python": sys.version.split()[0]}
        | {package: version(package) for package in ("torch", "nnunetv2")},
        finished=datetime.now(UTC).isoformat(),
        history=outcome.history,
        choices=request.choices,
        scores=scored.scores,
        specks=scored.specks,
    )
