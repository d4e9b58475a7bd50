"""`run`: from two folders to masks, a model and a report."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from semiseg.datasets.drafts import Drafts
from semiseg.datasets.sources import Origin
from semiseg.errors import Interrupted, SemisegError
from semiseg.images.selection import Channels, Classes
from semiseg.inference.outputs import MaskFolder, OutputOptions, Predicted
from semiseg.inference.retiring import retire_masks
from semiseg.jobs.finished import Run
from semiseg.jobs.labelling import Labelling
from semiseg.jobs.prepare import prepare_origin
from semiseg.jobs.project import Project
from semiseg.records.receipts import FOLDER, all_receipts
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
    dicom_seg: bool = False,
    rtstruct: bool = False,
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
        dicom_seg, rtstruct: As for `predict`.
        seed: Decides the initial weights and every random draw. By default 0.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where the preprocessed data and every model are kept.
    """
    if output is None:
        raise SemisegError("Pass -o DIR.")
    started = time.monotonic()
    origin = Origin.given(None, images, labels, cases, classes, channels, spacing, patient_pattern, patients, undrawn)
    project = Project.open(output, origin, workspace)
    given = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    training = project.training.changed(recipe, minutes, seed, {name: str(given[name]) for name in given})
    project = replace(
        project, training=training, dicom_seg=dicom_seg or project.dicom_seg, rtstruct=rtstruct or project.rtstruct
    )
    try:
        with locked(project.folder / FOLDER / "run", wait=False):
            return _run(project, afresh, started, device)
    except Interrupted as error:
        raise Interrupted("Stopped. The work so far is saved, and the same command continues it.") from error


def _run(project: Project, afresh: bool, started: float, device: str | None) -> Result:
    prepared, _ = prepare_origin(project.dataset, project.origin, Workspace(project.workspace))
    unlabeled = [case.image for case in prepared.cases if not case.masks]
    if (project.dicom_seg or project.rtstruct) and (other := next((x for x in unlabeled if not x.dicom), None)):
        option = "--rtstruct" if project.rtstruct else "--dicom-seg"
        raise SemisegError(f"{other} is no DICOM series, which {option} needs. Give the series, or omit {option}.")
    if all_receipts(project.reviewed):
        Labelling(project).update_reviewed()

    # Late, so that a problem with the files is reported before torch has loaded.
    from semiseg.devices import choose_device
    from semiseg.inference.model import Model
    from semiseg.jobs.report import write_report
    from semiseg.jobs.rounds import learn

    delivered = learn(project, prepared, afresh, started, choose_device(device))
    accepted = {receipt.case for receipt in all_receipts(project.reviewed)}  # also while it trained
    unlabeled = [source for source in unlabeled if source.name not in accepted]
    model, names = Model(delivered, device=device), {source.name for source in unlabeled}
    set_aside = retire_masks(project.masks, lambda case: case not in names)
    options = OutputOptions(dicom_seg=project.dicom_seg, rtstruct=project.rtstruct, for_review=True)
    masks = MaskFolder(project.masks, model, options).fill(unlabeled, "unedited", delivered.predictions)
    for receipt in all_receipts(project.masks):
        if receipt.outline:
            Drafts(project.workspace).remember(prepared.folder, receipt.case, receipt.outline)
    page = write_report(delivered, model, project.folder / "report.html", project.masks, project.workspace)
    return Result(delivered, replace(masks, set_aside=set_aside), page, read_rounds(project.model))
