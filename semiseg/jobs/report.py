"""`report`: gathering the pictures and numbers of one run."""

from dataclasses import replace
from pathlib import Path

from semiseg.datasets.cases import Case
from semiseg.datasets.unlabelled import find_scans
from semiseg.errors import SemisegError
from semiseg.files import write_text
from semiseg.inference.model import Model
from semiseg.inference.outputs import quality_rows
from semiseg.jobs.finished import Run
from semiseg.jobs.galleries import example_gallery, predicted_gallery, scored_gallery
from semiseg.records.rounds import read_rounds
from semiseg.reports import page
from semiseg.reports.mechanisms import draw_mechanisms
from semiseg.workspace import PathLike


def report(
    run: PathLike,
    output: PathLike | None = None,
    *,
    masks: PathLike | None = None,
    inputs: PathLike | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Path:
    """Write one self-contained HTML file, and return its path.

    Args:
        run: A run, its name or a model folder.
        output: By default report.html in the run's folder.
        masks: A folder from `predict`, which adds its volumes, quality scores and pictures.
        inputs: The scans or the table of cases behind those masks, if they are not of the run's dataset.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names and the run's dataset are looked up.
    """
    opened, folder = Run.open(run, workspace), Path(masks) if masks else None
    if folder and not quality_rows(folder):
        raise SemisegError(f"{folder} holds no masks from `predict` or `run`. Check --masks.")
    if inputs and not folder:
        raise SemisegError("-i names the scans of the masks. Pass their folder as --masks too.")
    path, model, scans = Path(output) if output else opened.folder / "report.html", Model(opened, device=device), None
    if inputs and folder:
        scans = find_scans(Path(inputs), Path(inputs).suffix.lower() == ".csv", folder, model.info.selection).cases
    return write_report(opened, model, path, folder, workspace, scans)


def write_report(
    run: Run, model: Model, path: Path, masks: Path | None, workspace: PathLike | None, scans: list[Case] | None = None
) -> Path:
    """`scans` are those of the `masks`, by default the dataset's."""
    content = page.Content(
        run.folder.name,
        run.record,
        model.plans,
        *run.held_out(),
        quality_rows(masks) if masks else [],
        read_rounds(run.folder),
    )
    try:
        prepared = run.dataset(workspace)
    except SemisegError as error:
        content = replace(content, missing_pictures=str(error))
    else:
        labeled, scans = set(run.record.patients.labeled), prepared.cases if scans is None else scans
        example = min(prepared.cases, key=lambda case: case.patient in labeled)
        scored, mechanisms = scored_gallery(run, model, prepared), draw_mechanisms(model, example.image)
        content = replace(content, scored_cases=scored, mechanisms=mechanisms)
        if not (scored.cards or content.predicted):
            content = replace(content, predicted_cases=example_gallery(model, example))
    if masks and scans is not None:
        content = replace(content, predicted_cases=predicted_gallery(content.predicted, masks, model, scans))
    write_text(path, page.render(content))
    return path
