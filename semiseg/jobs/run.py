"""`run`: from two folders to masks, a model and a report."""

import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from semiseg.errors import SemisegError
from semiseg.files import digest, swap_folder
from semiseg.images.selection import Channels, Classes
from semiseg.inference.outputs import MaskFolder, OutputOptions, Predicted
from semiseg.jobs.finished import Run
from semiseg.jobs.prepare import prepare
from semiseg.records.receipts import FOLDER
from semiseg.workspace import RUN_FILE, PathLike, locked


@dataclass(frozen=True)
class Result:
    run: Run  # OUT/model
    masks: Predicted
    report: Path


def run(
    images: PathLike | None = None,
    labels: PathLike | None = None,
    output: PathLike | None = None,
    *,
    cases: PathLike | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
    spacing: str | None = None,
    recipe: str = "fast",
    minutes: float | None = None,
    patient_pattern: str | None = None,
    patients: PathLike | None = None,
    undrawn: str | None = None,
    seed: int = 0,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Result:
    """Check, plan, train and predict. Called again, it does only what new scans or labels require.

    Args:
        images: A folder of scans. One without a mask is unlabelled.
        labels: A folder of masks, named as their scans.
        output: The folder for the masks, the model and the report.
        cases: A table of cases, in place of `images` and `labels`.
        classes, channels, spacing: As for `check`. The model remembers them.
        recipe: "fast", or "best", which takes three times as long.
        minutes: A time budget for the whole call.
        patient_pattern, patients, undrawn: As for `check`.
        seed: Decides the initial weights and every random draw.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where the preprocessed data and every model are kept.
    """
    if output is None or not (cases or (images and labels)):
        raise SemisegError("Pass --images DIR --labels DIR or else --cases CSV, and -o DIR.")
    output, started = Path(output), time.monotonic()
    if (minutes is not None and not minutes > 0) or seed < 0:
        raise SemisegError("--minutes must be above 0, and --seed cannot be negative.")
    if recipe not in ("fast", "best"):
        raise SemisegError(f"run has no recipe {recipe}. Use fast or best.")
    _refuse_overlap(output, [Path(source) for source in (images, labels, cases) if source])
    title = re.sub(r"\W+", "_", output.resolve().name)
    with locked(output / FOLDER / "run", wait=False):
        prepared = prepare(
            f"{title}-{digest(output.resolve())[:6]}",
            images=images,
            labels=labels,
            cases=cases,
            classes=classes,
            channels=channels,
            spacing=spacing,
            patient_pattern=patient_pattern,
            patients=patients,
            undrawn=undrawn,
            workspace=workspace,
        )

        # Late, so that a problem with the files is reported before torch has loaded.
        from semiseg.devices import choose_device
        from semiseg.inference.model import Model
        from semiseg.jobs.baseline import train_with_baseline
        from semiseg.jobs.report import write_report
        from semiseg.jobs.request import Request
        from semiseg.trainers import DEFAULT, find_trainer

        request = Request(find_trainer(DEFAULT), recipe, seed=seed, minutes=minutes)
        trained = train_with_baseline(prepared, request, started, choose_device(device))
        delivered = _deliver(trained.folder, output / "model")
        model, unlabeled = Model(delivered, device=device), [case.image for case in prepared.cases if not case.masks]
        masks = MaskFolder(output / "masks", model, OutputOptions()).fill(unlabeled, "unedited", trained.predictions)
        page = write_report(delivered, model, output / "report.html", output / "masks", workspace)
    return Result(delivered, masks, page)


def _refuse_overlap(output: Path, sources: list[Path]) -> None:
    for own in (output / "masks", output / "model"):
        for source in sources:
            if own.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(own.resolve()):
                raise SemisegError(f"{own} overlaps {source}, so results would pass for your data. Choose another -o.")
    if (output / "model").exists() and not (output / "model" / RUN_FILE).exists():
        raise SemisegError(f"{output / 'model'} exists and is not a semiseg model. Move it away, or choose another -o.")


def _deliver(folder: Path, target: Path) -> Run:
    """The workspace keeps every model, so the copy in OUT can be replaced. The user's own files in it stay."""
    staged = target.parent / FOLDER / "model"
    shutil.rmtree(staged, ignore_errors=True)
    if target.exists():
        shutil.copytree(target, staged, symlinks=True)
        shutil.rmtree(staged / "tensorboard", ignore_errors=True)  # these two are of the old model
        (staged / "report.html").unlink(missing_ok=True)
    shutil.copytree(folder, staged, dirs_exist_ok=True)
    swap_folder(staged, target)
    return Run.open(target)
