"""`report`: gathering the pictures and numbers of one run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import is_defined
from semiseg.files import write_text
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Source
from semiseg.inference.model import Model
from semiseg.inference.outputs import quality_rows
from semiseg.jobs.finished import Run
from semiseg.jobs.scoring import predictions
from semiseg.parallel import or_error
from semiseg.planners.prepared import Prepared
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.reports import page
from semiseg.reports.mechanisms import draw_mechanisms
from semiseg.reports.overlays import draw_case
from semiseg.workspace import RUN_FILE, PathLike


def report(
    run: PathLike,
    output: PathLike | None = None,
    *,
    masks: PathLike | None = None,
    device: str | None = None,
    workspace: PathLike | None = None,
) -> Path:
    """Write one self-contained HTML file, and return its path.

    Args:
        run: A run, its name or a model folder.
        output: By default report.html in the run's folder.
        masks: A folder from `predict`, which adds its volumes, quality scores and pictures.
        device: "cuda", "cpu" or "mps". By default the GPU, if there is one.
        workspace: Where names and the run's dataset are looked up.
    """
    opened = Run.open(run, workspace)
    path = Path(output) if output else opened.folder / "report.html"
    return write_report(opened, Model(opened, device=device), path, Path(masks) if masks else None, workspace)


def write_report(run: Run, model: Model, path: Path, masks: Path | None, workspace: PathLike | None) -> Path:
    content = page.Content(
        run.folder.name, run.record, model.plans, *run.held_out(), quality_rows(masks) if masks else []
    )
    try:
        prepared = run.dataset(workspace)
    except SemisegError as error:
        content = replace(content, missing_pictures=str(error))
    else:
        labeled = set(run.record.patients.labeled)
        example = min(prepared.cases, key=lambda case: case.patient in labeled)
        scored = list(_scored_pictures(run, model, prepared))
        predicted = list(_predicted_pictures(content.predicted, masks, model, prepared)) if masks else []
        if not (scored or predicted):
            predicted = [(example.name, _overlay(model, example, None))]
        mechanisms = draw_mechanisms(model, example.image)
        content = replace(content, scored_pictures=scored, predicted_pictures=predicted, mechanisms=mechanisms)
    write_text(path, page.render(content))
    return path


def _scored_pictures(run: Run, model: Model, prepared: Prepared) -> Iterator[page.Picture]:
    cases = {case.name: case for case in prepared.cases}
    comparison = run.record.comparison if run.record.main_role != "test" else None
    for rank, name, dice in tracked(picks := _spread(run.held_out()[1].by_case()), "Drawing", len(picks)):
        scorer = Path(comparison.models[name]) if comparison else run.folder
        if name in cases and cases[name].masks and (scorer / RUN_FILE).exists():
            own = Model(scorer, device=model.window.device.type) if comparison else model
            yield f"{rank} case: {name}, Dice {100 * dice:.1f}%", _overlay(own, cases[name], prepared)


def _predicted_pictures(rows: list[Row], masks: Path, model: Model, prepared: Prepared) -> Iterator[page.Picture]:
    """From the masks as they were written."""
    cases = {case.name: case for case in prepared.cases}
    files = {row["case"]: masks / row["mask"] for row in rows}
    for rank, name, quality in _spread({row["case"]: row["quality"] for row in rows if row["case"] in cases}):
        scan = read_scan(cases[name].image)
        written = Source(name, (files[name],), background=model.info.selection.background or 0)
        mask = or_error(partial(read_mask, grid=scan.grid))(written)
        if not isinstance(mask, SemisegError):  # the user may have replaced it by anything
            indices = class_table(mask.labels, model.labels)[mask.indices]
            yield f"{rank} by quality score: {name}, {quality:.2f}", draw_case(scan, indices, None, model.labels)


def _spread(values: dict[str, float]) -> list[tuple[str, str, float]]:
    ordered = sorted((name for name in values if is_defined(values[name])), key=values.__getitem__)
    picks = {ordered[len(ordered) // 2]: "Median", ordered[0]: "Worst", ordered[-1]: "Best"} if ordered else {}
    return sorted(((rank, name, values[name]) for name, rank in picks.items()), key=lambda pick: -pick[2])


def _overlay(model: Model, case: Case, prepared: Prepared | None) -> bytes:
    ((_, scan, prediction),) = predictions(model, [case], "Drawing")
    truth = prepared.read_reference(case, scan.grid, model.labels) if prepared else None
    return draw_case(scan, prediction.finished(model.info).indices, truth, model.labels)
