"""Taking a setup to a finished run, so that no kill, rerun or second job loses a model.

All work happens in NAME.unfinished. The finished folder is complete before it is renamed to NAME.
"""

import gc
import logging
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from semiseg import __version__
from semiseg.devices import describe
from semiseg.engine import distributed
from semiseg.errors import SemisegError
from semiseg.files import FORMAT_VERSION, REPLACED, read_json, swap_folder, write_json
from semiseg.inference.model import Model
from semiseg.inference.model_files import save_model
from semiseg.jobs.finished import Run
from semiseg.jobs.scoring import score_model
from semiseg.jobs.settings import divide_batch
from semiseg.jobs.setup import Setup
from semiseg.trainers.loop import Outcome
from semiseg.workspace import RUN_FILE, UNFINISHED, locked, read_run

log = logging.getLogger(__name__)
Result = TypeVar("Result")
_STARTED = "started.json"
_TRAINING_SHARE = 0.85  # of a time budget; the rest goes to validation, surveys, checkpoints and scoring


def fit(
    setup: Setup,
    folder: Path,
    device: torch.device,
    request: dict[str, Any],
    resume: bool = True,
    overwrite: bool = False,
    weights: dict[str, Tensor] | None = None,
    cleanup_gains: list[float] | None = None,
) -> Run:
    """`request` holds what the user asked for beyond the settings, such as `minutes`."""
    work, identity = folder.with_name(folder.name + UNFINISHED), setup.identity() | request
    identity["processes"] = distributed.world_size()
    _ = setup.plans  # whatever is wrong with the setup shows before anything is created or removed
    with ExitStack() as held:
        is_finished, adjusted = _in_first_process(lambda: _claim(held, folder, work, identity, resume, overwrite))
        if is_finished:
            log.info(f"{folder} is already finished.")
            return Run(folder, read_run(folder))
        setup, outcome = _train(setup, work, device, identity, adjusted, weights)
        record = _in_first_process(lambda: _finish(setup, outcome, work, folder, device, identity, cleanup_gains))
    return Run(folder, record)


def _in_first_process(work: Callable[[], Result]) -> Result:
    """Under torchrun, every process gets the first one's result or error, so none is left waiting."""
    result: Any = None
    try:
        result = None if distributed.rank() else work()
    except SemisegError as error:
        result = error
    if isinstance(result := distributed.from_first(result), SemisegError):
        raise result
    return result


def _claim(
    held: ExitStack, folder: Path, work: Path, identity: dict[str, Any], resume: bool, overwrite: bool
) -> tuple[bool, dict[str, Any] | None]:
    """Whether the run is finished already; and, if it was begun, the settings that were adjusted then."""
    held.enter_context(locked(folder, wait=False))
    if (work / REPLACED).exists() and not folder.exists():  # killed inside `swap_folder`
        (work / REPLACED).rename(folder)
    started = read_json(work / _STARTED) if (work / _STARTED).exists() else None
    has_progress = started is not None and any(work.glob("checkpoint_*"))
    if folder.exists() and not (folder / RUN_FILE).exists():
        raise SemisegError(f"{folder} exists and is not a run. Move it away, or choose another --name.")
    if not (resume or overwrite) and (has_progress or folder.exists()):
        remedy = "--resume to continue it, " * has_progress
        raise SemisegError(f"The run {folder} exists. Pass {remedy}--overwrite to replace it, or another --name.")
    if resume and started and (has_progress or (folder.exists() and started["identity"] == identity)):
        _refuse_changes(started["identity"], identity, folder)
        return False, started["adjusted"]
    if resume and folder.exists():
        _refuse_changes(read_run(folder)["identity"], identity, folder)
    shutil.rmtree(work, ignore_errors=True)
    return resume and folder.exists(), None


def _refuse_changes(before: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    changes = [
        "its scans or labels have changed" if key == "data" else f"{key} was {before[key]} and is now {now[key]}"
        for key in now
        if key in before and before[key] != now[key]  # a run from an earlier release lacks the newer options
    ]
    if changes:
        raise SemisegError(f"{folder} cannot be resumed: {'; '.join(changes)}. Pass --overwrite, or another --name.")


def _train(
    setup: Setup,
    work: Path,
    device: torch.device,
    identity: dict[str, Any],
    adjusted: dict[str, Any] | None,
    weights: dict[str, Tensor] | None,
) -> tuple[Setup, Outcome]:
    while True:
        current = replace(setup, settings=setup.settings | adjusted) if adjusted else setup
        try:
            trainer = current.trainer(device, weights)
            if identity.get("minutes") and "steps" not in (adjusted or {}):
                steps = _TRAINING_SHARE * 60 * identity["minutes"] / trainer.seconds_per_step()
                adjusted = (adjusted or {}) | {"steps": distributed.from_first(max(2, int(steps)))}
                del trainer
                continue
            if not distributed.rank():
                write_json(work / _STARTED, {"identity": identity, "adjusted": adjusted})
                log.info(_announce(current, device))
            return current, trainer.fit(work)
        except torch.OutOfMemoryError as error:
            smaller = divide_batch(setup.method, current.settings, 2)
            # A change of batch part-way, or in one process only, would not be the run that was asked for.
            if smaller == current.settings or distributed.world_size() > 1 or any(work.glob("checkpoint_*")):
                raise SemisegError(
                    f"{describe(device)} ran out of memory. Free it, or lower patch, pool_mb or the batch with --set."
                ) from error
            adjusted = (adjusted or {}) | {key: smaller[key] for key in ("labeled_batch", "unlabeled_batch")}
            log.warning(
                f"Out of memory; starting again with {smaller['labeled_batch']} + {smaller['unlabeled_batch']}."
            )
        trainer = None  # type: ignore[assignment]
        gc.collect()
        torch.cuda.empty_cache()


def _announce(setup: Setup, device: torch.device) -> str:
    settings, plan = setup.settings, setup.plans["configurations"][setup.configuration]
    uses_unlabeled, sided = bool(setup.method.unlabeled_draws), setup.plans["semiseg"]["sided_axes"]
    batch = f"{settings['labeled_batch']}" + f" + {settings['unlabeled_batch']}" * uses_unlabeled
    scans = f"{len(setup.labeled_cases)} labelled" + f" and {len(setup.unlabeled_cases)} unlabelled" * uses_unlabeled
    return (
        f"Training {setup.method.title(settings)} on {scans} scans ({describe(device)}): {settings['steps']} steps "
        f"of {batch} patches of {'x'.join(map(str, plan['patch_size']))}."
        + "\nSome classes differ only by side, so no view is mirrored or turned across that axis."
        * bool(sided)
    )


def _finish(
    setup: Setup,
    outcome: Outcome,
    work: Path,
    folder: Path,
    device: torch.device,
    identity: dict[str, Any],
    cleanup_gains: list[float] | None,
) -> dict[str, Any]:
    staged, prepared = work / "model", setup.prepared
    save_model(staged, setup.plans, outcome.weights)
    scored: dict[str, Any] = {"scores": {}, "cleanup_gains": None}
    if prepared.origin.folder.exists():
        model = Model.from_folder(staged, device)
        scored = score_model(model, setup, cleanup_gains)
        write_json(staged / "plans.json", setup.plans | {"semiseg": model.training})
    else:
        outcome.warnings.append("The model was not scored, because the source scans are gone.")
    record = {
        "format": FORMAT_VERSION,
        "dataset": prepared.name,
        "dataset_folder": str(prepared.folder.absolute()),
        "configuration": setup.configuration,
        "trainer": setup.method.title(setup.settings),
        "reference": setup.method.reference,
        "identity": identity,
        "settings": setup.settings,
        "patients": asdict(setup.roles),
        "labeled_scans": len(setup.labeled_cases),
        "unlabeled_scans": len(setup.unlabeled_cases) * bool(setup.method.unlabeled_draws),
        "hidden_labels": sorted(case.name for case in {*setup.unlabeled_cases} - {*setup.labeled_cases} if case.masks),
        "device": describe(device),
        "seconds": outcome.seconds,
        "warnings": outcome.warnings,
        "versions": {"semiseg": __version__, "python": sys.version.split()[0]}
        | {package: version(package) for package in ("torch", "nnunetv2")},
        "finished": datetime.now(UTC).isoformat(),
        "history": outcome.history,
        **scored,
    }
    write_json(staged / RUN_FILE, record)
    if (work / "tensorboard").exists():
        shutil.copytree(work / "tensorboard", staged / "tensorboard", dirs_exist_ok=True)
    swap_folder(staged, folder)
    (work / _STARTED).unlink()
    shutil.rmtree(work)
    return record
