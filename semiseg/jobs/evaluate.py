"""`evaluate`: a folder of predicted masks against their references."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.classes import class_table, is_ignored, merge_classes
from semiseg.datasets.conventions import Conventions, settle_conventions
from semiseg.datasets.drawings import Drawing, MaskFile, read_drawing
from semiseg.datasets.mask_checks import look_alikes
from semiseg.datasets.references import Compared, pair_with_references
from semiseg.datasets.sources import apply_selection
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Row, Scores, score_class, unit_of
from semiseg.images.geometry import Grid
from semiseg.images.io import about, read_scan
from semiseg.images.selection import Classes, ClassRule, Selection
from semiseg.images.types import UNKNOWN, Label, Source
from semiseg.parallel import in_threads, or_error
from semiseg.progress import tracked
from semiseg.records.receipts import all_receipts
from semiseg.workspace import PathLike

_BINARY = [Label(value) for value in (0, 1, 255)]  # how programs mark the only class


@dataclass
class _Side:
    """What one case's reference, or its prediction, turned out to hold."""

    files: list[tuple[Source, MaskFile]] = field(default_factory=list)
    classes: list[Label] = field(default_factory=list)


@dataclass
class _Scored:
    case: str
    rows: list[Row] = field(default_factory=list)
    absent: Row | None = None  # the row of a class that neither mask has
    reference: _Side = field(default_factory=_Side)
    prediction: _Side = field(default_factory=_Side)
    problem: str | None = None


def evaluate(
    predictions: PathLike,
    references: PathLike | None = None,
    *,
    cases: PathLike | None = None,
    classes: Classes | None = None,
    spacing: str | None = None,
    ignore_value: int | None = None,
) -> Scores:
    """Score each reference, in world space. One without a readable prediction scores as if that were empty.

    Args:
        predictions: A folder of masks. If `predict` wrote it, its model's classes and spacing are the defaults.
        references: A folder of reference masks, with or without their scans.
        cases: A table of cases, whose masks are the references.
        classes: Each class's mask values, colours, segment names or patterns, as in `{"GTV": "GTV*"}`.
        spacing: The voxel size of files that have none, as in `"0.2x0.2x2um"`.
        ignore_value: The references' value for voxels that do not count.
    """
    if (references is None) == (cases is None):
        raise SemisegError("Pass either --references DIR or --cases CSV.")
    receipts = all_receipts(Path(predictions))  # a model knows the names of its classes, which NIfTI cannot hold
    known = receipts[0].labels if receipts else []
    known = known if all(receipt.labels == known for receipt in receipts) else []
    stored = receipts[0].selection if known else Selection()
    selection = Selection.parse(classes, None, spacing).over(stored)
    compared = pair_with_references(Path(predictions), Path(cases or references or ""), bool(cases), selection)
    drawn, predicted = compared.references, compared.predictions
    drawn.description.ignore_value = ignore_value
    predicted.selection = Selection(_for_predictions(selection.classes, known), (), selection.spacing)
    predicted.description.labels = known
    for dataset in (drawn, predicted):
        apply_selection(dataset)
    if known:
        predicted.selection = replace(predicted.selection, background=stored.background or 0)
        predicted.cases = list(map(Conventions(stored.background or 0).applied, predicted.cases))
    declared = predicted.description.labels
    scored = _score_all(compared, declared)
    if _read_by_conventions(compared, scored):
        scored = _score_all(compared, declared)
    if _join_only_classes(compared, scored):
        scored = _score_all(compared, [])
    problems = [each.problem for each in scored if each.problem]
    scores = Scores([row for each in scored for row in each.rows], drawn.problems + problems, drawn.notes)
    _compare_classes(scores, scored, bool(selection.classes))
    _add_absent_classes(scores, scored)
    if len(units := set(map(unit_of, scores.rows))) > 1 and "px" in units:
        scores.notes.append(f"Only some masks have a spacing, and mean distances are of those in {scores.unit}.")
    return scores


def _for_predictions(rules: tuple[ClassRule, ...], known: list[Label]) -> tuple[ClassRule, ...]:
    """A prediction without names holds a class as the value that training would have given it."""
    return rules if known else tuple(replace(rule, sources=(*rule.sources, rule.label.value_text)) for rule in rules)


def _score_all(compared: Compared, declared: list[Label]) -> list[_Scored]:
    predicted = {case.name: case for case in compared.predictions.cases}
    cases, ignore_value = compared.references.cases, compared.references.description.ignore_value

    def score(case: Case) -> _Scored:
        return _score(case, predicted.get(case.name), declared, ignore_value)

    results = tracked(in_threads(or_error(score), cases), "Scoring", len(cases))
    return [
        _Scored(case.name, problem=str(result)) if isinstance(result, SemisegError) else result
        for case, result in zip(cases, results, strict=True)
    ]


def _score(case: Case, predicted: Case | None, declared: list[Label], ignore_value: int | None) -> _Scored:
    reference, prediction = read_drawing(case, _grid_for(case, predicted), overlapping=True), None
    grid = reference.content.grid
    scored = _Scored(case.name)
    try:
        if predicted is None:
            raise SemisegError(f"{case.masks[0]}: it has no prediction. Predict it, or move it away.")
        prediction = read_drawing(replace(predicted, image=Source(case.name, ())), grid, overlapping=True, strict=False)
        scored.prediction.files = list(zip(predicted.masks, prediction.files))
        if grid.unit == "px" and _may_have_unit(predicted):
            grid = read_scan(predicted.masks[0]).grid
    except SemisegError as error:
        scored.problem = f"{error} It is scored as a miss."
    scored.reference.files = list(zip(case.masks, reference.files))
    own = prediction.labels if prediction else []
    with about(case.masks[0]):
        classes = merge_classes(own + [x for x in reference.labels if not is_ignored(x, ignore_value)], declared)
    places = _places(reference, classes, ignore_value), _places(prediction, classes, None) if prediction else {}
    counted = ~reference.inside(places[0][UNKNOWN]) if UNKNOWN in places[0] else None
    nothing = np.zeros(np.minimum(grid.shape, 2), bool)
    scored.absent = score_class(case.name, Label(1), nothing, nothing, grid.spacing, grid.unit)
    for index, label in enumerate(classes, 1):
        true = reference.inside(places[0].get(index, []))
        found = prediction.inside(places[1].get(index, [])) if prediction else np.zeros_like(true)
        if counted is not None:
            true, found = true & counted, found & counted
        scored.rows.append(score_class(case.name, label, found, true, grid.spacing, grid.unit))
        scored.reference.classes += [label] * bool(true.any())
        scored.prediction.classes += [label] * bool(found.any())
    return scored


def _grid_for(case: Case, predicted: Case | None) -> Grid | None:
    """Contours have no grid of their own, and only a series knows where its tilted or uneven slices lay."""
    if case.image.dicom:
        return read_scan((*case.image.channels, case.image)[0]).grid
    scan = predicted.masks[0] if predicted else case.image
    return read_scan(scan).grid if case.masks[0].dicom and scan.files else None


def _may_have_unit(predicted: Case) -> bool:
    """A prediction has its scan's calibration, which a mask from another program has often lost."""
    return predicted.masks[0].files[0].suffix.lower() not in (".png", ".bmp", ".jpg", ".jpeg", ".gif")


def _places(drawing: Drawing, classes: list[Label], ignore_value: int | None) -> dict[int, list[int]]:
    """For each class's index, the places of its labels in the drawing."""
    places: dict[int, list[int]] = {}
    for place, label in enumerate(drawing.labels):
        places.setdefault(int(class_table([label], classes, ignore_value)[1]), []).append(place)
    return places


def _read_by_conventions(compared: Compared, scored: list[_Scored]) -> bool:
    """Have both sides read as all their masks together say. Whether that changes anything."""
    sides = [each.reference for each in scored], [each.prediction for each in scored]
    changed, expected = False, list(_classes(scored)[1].values())
    for dataset, own in zip((compared.references, compared.predictions), sides):
        conventions = settle_conventions(dataset, [file for side in own for file in side.files], expected)
        cases = list(map(conventions.applied, dataset.cases))
        changed, dataset.cases = changed or cases != dataset.cases, cases
    return changed


def _join_only_classes(compared: Compared, scored: list[_Scored]) -> bool:
    """0/1 against 0/255, or against one named segment, is one class. Whether that is the case."""
    true, found = _classes(scored)
    if len(true) != 1 or len(found) != 1 or true.keys() == found.keys():
        return False
    labels = [*true.values(), *found.values()]
    if not all(label.name or label in _BINARY for label in labels) or all(label.name for label in labels):
        return False
    label = max(labels, key=lambda label: bool(label.name))
    compared.references.notes.append(f"Each side has one class, so {labels[1].title} is scored as {labels[0].title}.")
    for dataset, own in zip((compared.references, compared.predictions), labels):
        _rename(dataset, ClassRule(Label(label.value, label.title), (own.name or own.value_text,)))
    return True


def _rename(dataset: Dataset, rule: ClassRule) -> None:
    dataset.selection = replace(dataset.selection, classes=(rule,))
    apply_selection(dataset)


def _classes(scored: list[_Scored]) -> tuple[dict[str, Label], dict[str, Label]]:
    """By title, those of the references and those of the predictions."""
    true = {label.title: label for each in scored for label in each.reference.classes}
    return true, {label.title: label for each in scored for label in each.prediction.classes}


def _compare_classes(scores: Scores, scored: list[_Scored], are_chosen: bool) -> None:
    true, found = _classes(scored)
    read = [each for each in scored if each.reference.files]
    cases: dict[str, set[str]] = defaultdict(set)
    for each in read:
        for label in each.reference.classes:
            cases[label.title].add(each.case)
    for title in true | found:
        if len(cases[title]) < len(read):
            scores.notes.append(
                f"{title} is drawn in {len(cases[title])} of {len(read)} references. "
                "Where it is predicted and not drawn, its Dice is 0."
            )
    if (true and found and not true.keys() & found.keys()) or (are_chosen and read and not true):
        held = dict.fromkeys(x.title for each in read for _, file in each.reference.files for x in file.labels)
        scores.problems.append(
            f"The predictions ({', '.join(found)}) and the references ({', '.join(held)}) have no class in common. "
            "Pass --class NAME=SOURCE,SOURCE with each class's value or name on both sides."
        )
    if not are_chosen:
        scores.problems += look_alikes({label: cases[title] for title, label in true.items()})


def _add_absent_classes(scores: Scores, scored: list[_Scored]) -> None:
    """Give every case a row for every class, also where neither mask has it."""
    values = {row["name"]: row["label"] for row in scores.rows}
    rows = {(row["case"], row["name"]): row for row in scores.rows}
    scores.rows = [
        (rows.get((each.case, name)) or each.absent | {"name": name}) | {"label": values[name]}
        for each in scored
        if each.absent
        for name in sorted(values, key=lambda name: (isinstance(values[name], str), values[name]))
    ]
