"""`run`: from two folders to masks, a model, and an honest answer to whether the unlabelled scans helped."""

import logging
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from semiseg.devices import choose_device
from semiseg.errors import SemisegError
from semiseg.evaluation.comparison import MEAN, compare
from semiseg.evaluation.scores import mean
from semiseg.files import digest, read_json, write_json
from semiseg.images.receipts import FOLDER
from semiseg.inference.folders import Choices, Predicted, write_masks
from semiseg.inference.model import Model
from semiseg.jobs.fitting import fit
from semiseg.jobs.report import report
from semiseg.jobs.runs import Run
from semiseg.jobs.schedule import announce, make_schedule
from semiseg.jobs.setup import Roles, Setup, choose_settings
from semiseg.planners.prepare import prepare
from semiseg.planners.prepared import Prepared
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.workspace import RUN_FILE, PathLike, Workspace, locked

log = logging.getLogger(__name__)


@dataclass
class Result:
    run: Run  # OUT/model
    masks: Predicted
    report: Path


def run(
    images: PathLike,
    labels: PathLike,
    output: PathLike,
    *,
    minutes: float | None = None,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
    seed: int = 0,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Result:
    """Check, plan, train and predict. Called again, it does only what new scans or labels require."""
    output, store, chosen = Path(output), Workspace(workspace), choose_device(device)
    if (minutes is not None and not minutes > 0) or seed < 0:
        raise SemisegError("--minutes must be above 0, and --seed cannot be negative.")
    _refuse_overlap(output, [Path(images), Path(labels)])
    title = re.sub(r"\W+", "_", output.resolve().name)
    with locked(output / FOLDER / "run", wait=False):
        prepared = prepare(
            f"{title}-{digest(output.resolve())[:6]}",
            images=images,
            labels=labels,
            patient_pattern=patient_pattern,
            patients=patients,
            undrawn=undrawn,
            workspace=workspace,
        )
        everyone = Roles([patient for role in prepared.split.values() for patient in role], [], [])
        final = _setup(prepared, DEFAULT, everyone, seed, chosen)
        key = digest(final.identity(), minutes)[:8]
        schedule_file = prepared.folder / "comparisons" / key / "schedule.json"
        if not schedule_file.exists():  # it comes from a timing, and a rerun has to find the same runs
            baseline = _setup(prepared, "Supervised", everyone, seed, chosen)
            write_json(schedule_file, make_schedule(final, baseline, minutes, chosen))
        schedule = read_json(schedule_file)
        folder = store.run_folder(f"{prepared.name}-{key}")
        if not folder.exists():
            log.info(announce(schedule))
        comparison, gains = _compare(final, schedule, schedule_file.parent, chosen)
        is_baseline_better = comparison and comparison["classes"][MEAN]["verdict"] == "loss"
        final = _setup(
            prepared, "Supervised" if is_baseline_better else DEFAULT, everyone, seed, chosen, schedule["steps"]
        )
        trained = fit(final, folder, chosen, {}, cleanup_gains=gains)
        if comparison:
            write_json(folder / RUN_FILE, trained.record | comparison.pop("record") | {"comparison": comparison})
        delivered = _deliver(folder, output / "model")
        unlabeled = [case.image for case in prepared.cases if not case.masks]
        masks = write_masks(Model(delivered, device=device), unlabeled, output / "masks", Choices(), "unedited")
        page = report(delivered, output / "report.html", masks=output / "masks", device=device, workspace=workspace)
    return Result(delivered, masks, page)


def _refuse_overlap(output: Path, sources: list[Path]) -> None:
    for own in (output / "masks", output / "model"):
        for source in sources:
            if own.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(own.resolve()):
                raise SemisegError(f"{own} overlaps {source}, so results would pass for your data. Choose another -o.")
    if (output / "model").exists() and not (output / "model" / RUN_FILE).exists():
        raise SemisegError(f"{output / 'model'} exists and is not a semiseg model. Move it away, or choose another -o.")


def _setup(
    prepared: Prepared, trainer: str, roles: Roles, seed: int, device: torch.device, steps: int | None = None
) -> Setup:
    method, (configuration, _) = find_trainer(trainer), prepared.plans["default_configuration"]
    settings = choose_settings(method, "fast", {"steps": steps} if steps else {}, device, int(configuration[0]))
    return Setup(prepared, configuration, method, roles, settings, seed)


def _compare(
    final: Setup, schedule: dict[str, Any], folder: Path, device: torch.device
) -> tuple[dict[str, Any] | None, list[float] | None]:
    """The paired comparison, and what clean-up was worth for each class."""
    if not schedule["folds"]:
        return None, None
    rows: dict[str, list[Any]] = {DEFAULT: [], "Supervised": []}
    gains: dict[str, list[dict[str, float]]] = {trainer: [] for trainer in rows}
    folds: dict[str, dict[str, str]] = {trainer: {} for trainer in rows}
    for number, held_out in enumerate(schedule["folds"]):
        roles = replace(final.roles, labeled=[p for p in final.roles.labeled if p not in held_out], val=held_out)
        for trainer in rows:
            setup = _setup(final.prepared, trainer, roles, final.seed, device, schedule["comparison_steps"])
            fold = fit(setup, folder / f"{trainer}-{number}", device, {})
            rows[trainer] += fold.scores("val").rows
            gains[trainer].append(dict(zip((label.title for label in setup.classes), fold.record["cleanup_gains"])))
            folds[trainer] |= dict.fromkeys(fold.scores("val").by_case(), str(fold.folder.absolute()))
    classes = compare(rows[DEFAULT], rows["Supervised"])
    winner = "Supervised" if classes[MEAN]["verdict"] == "loss" else DEFAULT
    comparison = {"classes": classes, "folds": len(schedule["folds"]), "steps": schedule["comparison_steps"]}
    comparison["record"] = {"fold_scores": rows[winner], "fold_models": folds[winner]}
    return comparison, [mean(fold.get(label.title, np.nan) for fold in gains[winner]) for label in final.classes]


def _deliver(folder: Path, target: Path) -> Run:
    """The workspace keeps every model, so the copy in OUT can be replaced. It is never a mix of two."""
    staged, replaced = (target.parent / FOLDER / name for name in ("model", "replaced"))
    for leftover in (staged, replaced):
        shutil.rmtree(leftover, ignore_errors=True)
    shutil.copytree(folder, staged)
    if target.exists():
        target.rename(replaced)
    staged.rename(target)
    shutil.rmtree(replaced, ignore_errors=True)
    return Run.open(target)
