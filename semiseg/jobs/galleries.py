"""Choosing and drawing the cases that a report shows."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.classes import class_table
from semiseg.errors import SemisegError
from semiseg.evaluation.scores import is_defined
from semiseg.images.io import read_cells, read_mask, read_scan
from semiseg.images.seams import parted
from semiseg.images.types import Scan, Source
from semiseg.inference.model import Model
from semiseg.jobs.finished import Run
from semiseg.jobs.scoring import predictions
from semiseg.parallel import or_error
from semiseg.planners.prepared import Prepared
from semiseg.progress import tracked
from semiseg.records.comparison import Row
from semiseg.records.receipts import read_receipt
from semiseg.reports.page import Card, Gallery, doubtful_first, quality_text
from semiseg.reports.stacks import stack
from semiseg.workspace import RUN_FILE, Move

MOST_SCORED = 20  # cases; each is predicted again
MOST_PREDICTED = 500
_SCORED_BYTES, _PREDICTED_BYTES = 10**7, 4 * 10**7  # of pictures


def predicted_gallery(rows: list[Row], masks: Path, model: Model, scans: list[Case]) -> Gallery:
    """The masks as they are in their folder, the most doubtful first. A time series shows its most doubtful frame."""
    sources, worst = {case.name: case.image for case in scans}, dict[str, Row]()
    for row in doubtful_first(rows):
        worst.setdefault(row["case"], row)
    at_hand, notes = [row for name, row in worst.items() if name in sources], []
    if absent := len(worst) - len(at_hand):
        notes.append(f"The scans of {absent} masks are not at hand. Give them to `semiseg report` with -i.")

    def card(row: Row) -> Card:
        frame = row.get("frame", 0)
        whole = read_scan(source := sources[row["case"]])
        if read_receipt(masks, row["case"]).scan not in (None, whole.digest()):
            raise SemisegError(f"{source} is not the scan that {row['mask']} was made for. Give that one with -i.")
        scan = whole.frames(model.channels)[max(frame - 1, 0)]
        is_cells, background = model.info.cell_waist is not None, model.info.selection.background or 0
        picked = (frame - 1,) if frame else ()
        written = Source(row["case"], (masks / row["mask"],), picked=picked, background=0 if is_cells else background)
        if is_cells:
            indices = parted(read_cells(written, scan.grid), scan.grid.spacing.tolist())
        else:
            mask = read_mask(written, scan.grid)
            indices = class_table(mask.labels, model.labels)[mask.indices]
        summary = f"frame {frame}; " * bool(frame) + "quality " * (row["quality"] is not None) + quality_text(row)
        summary += f"; {row['cells']} cells" if "cells" in row else ""
        return Card(row["case"], summary, row["needs_a_look"], stack(scan, indices, None, model.plans.channels))

    chosen = at_hand[:MOST_PREDICTED]
    drawn = _within(tracked(map(or_error(card), chosen), "Drawing", len(chosen)), _PREDICTED_BYTES)
    if len(drawn) < len(at_hand):
        limit = f"{MOST_PREDICTED} cases or {_PREDICTED_BYTES // 10**6} MB"
        notes.append(f"The {len(drawn)} most doubtful of {len(at_hand)} are shown, because a report ends at {limit}.")
    return _gallery(drawn, notes)


def scored_gallery(run: Run, model: Model, prepared: Prepared) -> Gallery:
    """The held-out cases, the worst first, each by the model that was scored on it."""
    cases = {case.name: case for case in prepared.cases if case.masks}
    comparison = run.record.comparison if run.record.main_role != "test" else None
    dice = {name: value for name, value in run.held_out()[1].by_case().items() if is_defined(value)}
    move = Move(Path(run.record.dataset_folder).resolve(), prepared.folder.resolve())
    scorers = {name: move(comparison.models[name]) if comparison else run.folder for name in dice if name in cases}
    at_hand = sorted((name for name in scorers if (scorers[name] / RUN_FILE).exists()), key=dice.__getitem__)

    @cache
    def loaded(folder: Path) -> Model:
        return Model(folder, device=model.window.device.type) if comparison else model

    def card(name: str) -> Card:
        own, case = loaded(scorers[name]), cases[name]
        scan, indices = _predicted(own, case)
        reference = prepared.read_reference(case, scan.grid, model.labels)
        reference.flat[case.read_seams(scan.grid)] = 0
        drawn = stack(scan, class_table(own.labels, model.labels)[indices], reference, model.plans.channels)
        return Card(name, f"Dice {100 * dice[name]:.1f}%", "", drawn)

    chosen = at_hand[:MOST_SCORED]
    drawn = _within(tracked(map(or_error(card), chosen), "Drawing", len(chosen)), _SCORED_BYTES)
    limit = f"{MOST_SCORED} such cases or {_SCORED_BYTES // 10**6} MB"
    notes = [f"The {len(drawn)} worst of {len(at_hand)} are shown, because a report ends at {limit}."]
    notes = notes if len(drawn) < len(at_hand) else []
    if absent := len(dice) - len(at_hand):
        notes.append(f"{absent} are not shown, because their masks or the models that were scored on them are gone.")
    return _gallery(drawn, notes)


def example_gallery(model: Model, case: Case) -> Gallery:
    scan, indices = _predicted(model, case)
    return Gallery([Card(case.name, "an example", "", stack(scan, indices, None, model.plans.channels))])


def _predicted(model: Model, case: Case) -> tuple[Scan, np.ndarray]:
    ((_, scan, raw),) = predictions(model, [case], "Drawing")
    return scan, raw.finished(model.info).parted


def _within(cards: Iterable[Card | SemisegError], budget: int) -> list[Card | SemisegError]:
    """The first ones, until they have used up so many bytes."""
    kept = []
    for card in cards:
        kept.append(card)
        if isinstance(card, Card) and (budget := budget - card.stack.size) <= 0:
            break
    return kept


def _gallery(drawn: list[Card | SemisegError], notes: list[str]) -> Gallery:
    """The user may have replaced a mask by anything."""
    failed = [f"Not shown: {each}" for each in drawn if isinstance(each, SemisegError)]
    return Gallery([each for each in drawn if isinstance(each, Card)], notes + failed)
