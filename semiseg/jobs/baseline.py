"""`run`'s training: the comparison with a labelled-only model, and then the final model on every label."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from semiseg.evaluation.comparison import MEAN, compare
from semiseg.evaluation.scores import mean
from semiseg.files import digest, read_json, write_json
from semiseg.jobs.finished import Run
from semiseg.jobs.fitting import fit
from semiseg.jobs.schedule import announce, make_schedule
from semiseg.jobs.settings import choose_settings
from semiseg.jobs.setup import Roles, Setup, sides_apart
from semiseg.planners.prepared import Prepared
from semiseg.trainers import DEFAULT, find_trainer
from semiseg.workspace import RUN_FILE, Workspace

log = logging.getLogger(__name__)
BASELINE = "Supervised"


def train_with_baseline(
    prepared: Prepared, recipe: str, minutes: float | None, seed: int, device: torch.device, store: Workspace
) -> Path:
    """The final run's folder. Runs that are already there are not repeated."""
    everyone = Roles([patient for role in prepared.split.values() for patient in role], [], [])

    def build(
        prepared: Prepared, configuration: str, trainer: str = DEFAULT, roles: Roles = everyone, **given: int
    ) -> Setup:
        method = find_trainer(trainer)
        settings = choose_settings(method, recipe, given, device, int(configuration[0]))
        return Setup(prepared, configuration, method, roles, settings, seed)

    default = sides_apart(build, prepared, prepared.plans["default_configuration"][0])
    setup = partial(build, default.prepared, default.configuration)
    key = digest(default.identity(), minutes)[:8]
    comparisons, folder = prepared.folder / "comparisons" / key, store.run_folder(f"{prepared.name}-{key}")
    if not (stored := comparisons / "schedule.json").exists():  # it comes from a timing, so a rerun must reuse it
        write_json(stored, make_schedule(default, setup(BASELINE), minutes, device))
    schedule = read_json(stored)
    if not folder.exists():
        log.info(announce(schedule))

    folds: dict[str, list[Run]] = {DEFAULT: [], BASELINE: []}
    gains: dict[str, list[dict[str, float]]] = {DEFAULT: [], BASELINE: []}
    for number, held_out in enumerate(schedule["folds"]):
        roles = replace(everyone, labeled=[p for p in everyone.labeled if p not in held_out], val=held_out)
        for trainer in folds:
            own = setup(trainer, roles, steps=schedule["comparison_steps"])
            folds[trainer].append(fold := fit(own, comparisons / f"{trainer}-{number}", device, {}))
            gains[trainer].append(dict(zip((label.title for label in own.classes), fold.record["cleanup_gains"])))
    rows = {trainer: [row for fold in folds[trainer] for row in fold.scores("val").rows] for trainer in folds}
    classes = compare(rows[DEFAULT], rows[BASELINE])
    winner = BASELINE if classes[MEAN]["verdict"] == "loss" else DEFAULT

    final = setup(winner, steps=schedule["steps"])
    cleanup = [mean(fold.get(label.title, np.nan) for fold in gains[winner]) for label in final.classes]
    record: dict[str, Any] = fit(final, folder, device, {}, cleanup_gains=cleanup).record
    if schedule["folds"]:
        record["comparison"] = {"classes": classes, "folds": len(folds[winner]), "steps": schedule["comparison_steps"]}
        record["fold_scores"] = rows[winner]
        record["fold_models"] = {
            case: str(fold.folder.absolute()) for fold in folds[winner] for case in fold.scores("val").by_case()
        }
        write_json(folder / RUN_FILE, record)
    return folder
