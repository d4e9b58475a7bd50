"""Dividing `run`'s time between the comparison, the final model and prediction."""

import math
from typing import Any

import numpy as np
import torch

from semiseg.jobs.setup import Setup

_ENOUGH_HELD_OUT = 5  # patients; with fewer, cross-validation gives a better estimate
_MOST_FOLDS = 5
_OVERHEAD = 1.1  # validation, surveys and checkpoints, on top of the steps
_SHORTEST_COMPARISON = 0.25  # of the final run; with more folds than this allows, neither model would be mature
_FEWEST_STEPS = 250  # two models that have learned nothing yet would show no difference
_FIXED_SECONDS = 20  # start-up, timing and the report


def make_schedule(final: Setup, baseline: Setup, minutes: float | None, device: torch.device) -> dict[str, Any]:
    """Without a budget, the comparison gets as long as the final model, and the two at least ten minutes."""
    split, patients, full = final.prepared.split, final.roles.labeled, final.settings["steps"]
    per_step = _OVERHEAD * final.trainer(device).seconds_per_step()
    per_pair = per_step + _OVERHEAD * baseline.trainer(device).seconds_per_step()
    scans = len(final.prepared.cases) + len(final.labeled_cases)  # the comparison predicts labelled scans twice
    other = _FIXED_SECONDS + scans * _steps_per_scan(final) * per_step
    budget = max(60 * minutes - other, 15 * minutes) if minutes else max(2 * full * per_step, 600)
    steps = int(np.clip((0.5 if len(patients) > 1 else 1) * budget / per_step, 2, full))
    paired_steps = (budget - steps * per_step) / per_pair
    if len(held_out := split["val"] + split["test"]) >= _ENOUGH_HELD_OUT:
        folds = [held_out]
    else:
        count = min(len(patients), int(np.clip(paired_steps / (_SHORTEST_COMPARISON * steps), 2, _MOST_FOLDS)))
        folds = [patients[start::count] for start in range(count)] if count > 1 else []
    compared = int(np.clip(paired_steps / max(len(folds), 1), 2, steps))
    is_too_short = bool(folds) and compared < min(_FEWEST_STEPS, full)
    if is_too_short:
        folds, steps = [], int(np.clip(budget / per_step, 2, full))
    seconds = steps * per_step + len(folds) * compared * per_pair + other
    return {
        "steps": steps,
        "folds": folds,
        "comparison_steps": compared,
        "minutes": seconds / 60,
        "short": is_too_short,
    }


def _steps_per_scan(setup: Setup) -> float:
    """A predicted voxel costs about a seventh of a trained one, and mirrored views cover about a patch."""
    plan = setup.plans["configurations"][setup.configuration]
    patch, image = math.prod(plan["patch_size"]), math.prod(plan["median_image_size_in_voxels"])
    slices = setup.plans["original_median_shape_after_transp"][0] if setup.configuration == "2d" else 1
    mirrored = 2 ** len(setup.plans["semiseg"]["mirror_axes"]) - 1
    return slices * (image + mirrored * min(image, 1.5 * patch)) / (7 * plan["batch_size"] * patch)


def announce(schedule: dict[str, Any]) -> str:
    folds, steps = len(schedule["folds"]), schedule["comparison_steps"]
    comparison = f"{folds} pair(s) of {steps}-step runs with and without the unlabelled scans, then "
    return (
        f"This will take about {max(1, round(schedule['minutes']))} min: {comparison * bool(folds)}"
        f"{schedule['steps']} steps with every label, then the masks. Ctrl-C stops it, and the same command continues."
        + "\nThat is too short to compare with a labelled-only model or to give a score. Raise --minutes for those."
        * schedule["short"]
    )
