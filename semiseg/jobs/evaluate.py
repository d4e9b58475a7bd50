"""`evaluate`: a folder of predicted masks against a folder of references."""

from pathlib import Path

import numpy as np

from semiseg.datasets.classes import class_table, merge_classes
from semiseg.datasets.pairing import Matcher, separate
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import Row, Scores, score_case
from semiseg.images.discovery import list_folder, shorten_names
from semiseg.images.io import about, read_mask, read_scan
from semiseg.images.types import Label, Source
from semiseg.parallel import in_threads, or_error
from semiseg.records.receipts import all_receipts
from semiseg.workspace import PathLike


def evaluate(predictions: PathLike, references: PathLike, *, ignore_value: int | None = None) -> Scores:
    """Score each reference, in world space. One without a readable prediction scores as if that were empty."""
    predicted = list_folder(Path(predictions), [Path(references)], whole_names=None)
    drawn = list_folder(Path(references), [Path(predictions)], whole_names=None)
    others, beside_images = separate([source for source in drawn.scans if not source.dicom])
    masks = (beside_images or others) + drawn.structures
    matcher = Matcher(predicted.scans)
    candidates = {mask: matcher.candidates(mask) for mask in masks}
    if not any(candidates.values()):
        raise SemisegError(f"No mask in {predictions} has the name of one in {references}. Check both paths.")
    used = [found for matches in candidates.values() for found in matches]
    if len(set(used)) < len(used) or any(len(matches) > 1 for matches in candidates.values()):
        raise SemisegError("\n".join(matcher.pair([mask for mask in masks if candidates[mask]])[1]))
    names = dict(zip([*predicted.scans, *masks], shorten_names(predicted.scans) + shorten_names(masks)))
    receipts = all_receipts(Path(predictions))  # a model knows the names of its classes, which NIfTI cannot hold
    known = receipts[0].labels if receipts else []
    known = known if all(receipt.labels == known for receipt in receipts) else []
    scores = Scores([], predicted.problems + drawn.problems, predicted.notes + drawn.notes)

    def score(mask: Source) -> tuple[list[Row], str | None]:
        match = next(iter(candidates[mask]), None)
        return _score(names[match or mask].name, match, mask, known, ignore_value)

    for result in in_threads(or_error(score), masks):
        rows, problem = ([], str(result)) if isinstance(result, SemisegError) else result
        scores.rows += rows
        scores.problems += [problem] if problem else []
    if unscored := len(predicted.scans) - len(used):
        scores.notes.append(f"{unscored} predictions have no reference, and are not scored.")
    _add_absent_classes(scores)
    return scores


def _score(
    case: str, predicted: Source | None, drawn: Source, known: list[Label], ignore_value: int | None
) -> tuple[list[Row], str | None]:
    reference = read_mask(drawn, read_scan(predicted).grid if drawn.dicom and predicted else None)
    indices, labels, problem = np.zeros_like(reference.indices), [], None
    try:
        if predicted is None:
            raise SemisegError(f"{drawn}: it has no prediction. Predict it, or move it away.")
        prediction = read_mask(predicted, reference.grid, strict=False)
        indices, labels = prediction.indices, prediction.labels
    except SemisegError as error:
        problem = f"{error} It is scored as a miss."
    with about(drawn):
        classes = merge_classes(
            [label for label in labels + reference.labels if label != Label(ignore_value or 0)], known
        )
    truth = class_table(reference.labels, classes, ignore_value)[reference.indices]
    return score_case(case, class_table(labels, classes)[indices], truth, classes, reference.grid.spacing), problem


def _add_absent_classes(scores: Scores) -> None:
    """Give every case a row for every class, also where neither mask has it."""
    values = {row["name"]: row["label"] for row in scores.rows}
    rows = {(row["case"], row["name"]): row for row in scores.rows}
    nothing = np.zeros((1, 1, 1), np.uint8)
    (absent,) = score_case("", nothing, nothing, [Label(1)], np.ones(3))
    scores.rows = [
        rows.get((case, name), absent | {"case": case, "name": name}) | {"label": values[name]}
        for case in dict.fromkeys(case for case, _ in rows)
        for name in sorted(values, key=lambda name: (isinstance(values[name], str), values[name]))
    ]
