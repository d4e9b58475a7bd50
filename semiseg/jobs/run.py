"""`run`: from two folders to masks, a model and a report."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from semiseg.datasets.sources import Origin, absolute
from semiseg.errors import Interrupted, SemisegError
from semiseg.images.selection import Channels, Classes, Selection
from semiseg.inference.outputs import MaskFolder, OutputOptions, Predicted
from semiseg.jobs.finished import Run
from semiseg.jobs.prepare import prepare_origin
from semiseg.jobs.project import Project
from semiseg.records.receipts import FOLDER
from semiseg.records.rounds import Round, read_rounds
from semiseg.workspace import PathLike, Workspace, locked


@dataclass(frozen=True)
class Result:
    run: Run  # OUT/model
    masks: Predicted
    report: Path
    rounds: list[Round]


def run(
    images: PathLike | None = None,
    labels: PathLike | None = None,
    output: PathLike | None = None,
    *,
    cases: PathLike | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
    spacing: str | None = None,
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    afresh: bool = False,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Result:
    """Check, plan, train and predict. Called again, it learns the new labels in a short round.

    Without `images` or `cases`, the data and options of the last call are used, amended by those given.

    Args:
        images: A folder of scans. One without a mask is unlabelled.
        labels: A folder of masks, named as their scans.
        output: The folder for the masks, the model and the report.
        cases: A table of cases, in place of `images` and `labels`.
        classes, channels, spacing: As for `check`. The model remembers them.
        recipe: "fast", which is the default, or "best", which takes three times as long.
        minutes: A time budget for the whole call.
        steps: Or the final model's length.
        settings: Values for what `semiseg trainers` lists.
        afresh: Train from nothing, and not from the last model.
        patient_pattern, patients, undrawn: As for `check`.
        seed: Decides the initial weights and every random draw. By default 0.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where the preprocessed data and every model are kept.
    """
    if output is None:
        raise SemisegError("Pass -o DIR.")
    started, selection = time.monotonic(), Selection.parse(classes, channels, spacing)
    folders = absolute(images), absolute(labels)
    origin = Origin(None, *folders, patient_pattern, absolute(patients), undrawn, absolute(cases), selection)
    project = Project.open(output, origin, workspace)
    given = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    training = project.training.changed(recipe, minutes, seed, {name: str(given[name]) for name in given})
    project = replace(project, training=training)
    try:
        with locked(project.folder / FOLDER / "run", wait=False):
            return _run(project, afresh, started, device)
    except Interrupted as error:
        raise Interrupted("Stopped. The work so far is saved, and the same command continues it.") from error


def _run(project: Project, afresh: bool, started: float, device: str | None) -> Result:
    prepared, _ = prepare_origin(project.dataset, project.origin, Workspace(project.workspace))

    # Late, so that a problem with the files is reported before torch has loaded.
    from semiseg.devices import choose_device
    from semiseg.inference.model import Model
    from semiseg.jobs.report import write_report
    from semiseg.jobs.rounds import learn

    delivered = learn(project, prepared, afresh, started, choose_device(device))
    model, unlabeled = Model(delivered, device=device), [case.image for case in prepared.cases if not case.masks]
    masks = MaskFolder(project.masks, model, OutputOptions()).fill(unlabeled, "unedited", delivered.predictions)
    page = write_report(delivered, model, project.folder / "report.html", project.masks, project.workspace)
    return Result(delivered, masks, page, read_rounds(project.model))
