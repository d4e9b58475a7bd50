"""`report`: gathering the pictures and numbers of one run."""

from pathlib import Path

from semiseg.datasets.cases import Case
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Scores, is_defined
from semiseg.files import write_text
from semiseg.inference.model import Model
from semiseg.inference.outputs import quality_rows
from semiseg.jobs.finished import Run
from semiseg.jobs.scoring import predictions
from semiseg.planners.prepared import Prepared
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
    """Write one self-contained HTML file, by default in the run's folder. `masks` adds a prediction's volumes."""
    opened = Run.open(run, workspace)
    model = Model(opened, device=device)
    role, scores = opened.held_out()
    if "fold_scores" in opened.record:
        role, scores = "held-out", Scores(opened.record["fold_scores"])
    predicted = quality_rows(Path(masks)) if masks else []
    content = page.Content(opened.folder.name, opened.record, model, role, scores, predicted)
    try:
        prepared = opened.dataset(workspace)
    except SemisegError as error:
        content.missing_pictures = str(error)
    else:
        cases = {case.name: case for case in prepared.cases}
        for rank, name, dice in _spread(scores.by_case()):
            scorer = Path(opened.record.get("fold_models", {}).get(name, opened.folder))
            if name in cases and cases[name].masks and (scorer / RUN_FILE).exists():
                own = model if scorer == opened.folder else Model(scorer, device=device)
                caption = f"{rank} case: {name}, Dice {100 * dice:.1f}%"
                content.scored_pictures.append((caption, _overlay(own, cases[name], prepared)))
        for rank, name, quality in _spread({row["case"]: row["quality"] for row in predicted if row["case"] in cases}):
            caption = f"{rank} by quality score: {name}, {quality:.2f}"
            content.predicted_pictures.append((caption, _overlay(model, cases[name], None)))
        labeled = set(opened.record["patients"]["labeled"])
        examples = sorted(prepared.cases, key=lambda case: case.patient in labeled)[:4]
        if not content.scored_pictures and not content.predicted_pictures:
            content.predicted_pictures.append((examples[0].name, _overlay(model, examples[0], None)))
        content.mechanisms = draw_mechanisms(model, [case.image for case in examples])
    path = Path(output) if output else opened.folder / "report.html"
    write_text(path, page.render(content))
    return path


def _spread(values: dict[str, float]) -> list[tuple[str, str, float]]:
    ordered = sorted((name for name in values if is_defined(values[name])), key=values.__getitem__)
    picks = {ordered[len(ordered) // 2]: "Median", ordered[0]: "Worst", ordered[-1]: "Best"} if ordered else {}
    return sorted(((rank, name, values[name]) for name, rank in picks.items()), key=lambda pick: -pick[2])


def _overlay(model: Model, case: Case, prepared: Prepared | None) -> bytes:
    ((_, scan, prediction),) = predictions(model, [case])
    truth = prepared.read_reference(case, scan.grid, model.labels) if prepared else None
    return draw_case(scan, prediction.indices, truth, model.labels)
