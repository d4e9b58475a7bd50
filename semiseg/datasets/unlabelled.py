"""For `predict`: the scans in a folder or a table, with the channels and spacing that a model expects."""

import logging
from dataclasses import replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.channels import Stacked, modality_problem, stack_channels
from semiseg.datasets.folders import misnamed_scans
from semiseg.datasets.pairing import separate
from semiseg.datasets.sources import apply_selection
from semiseg.datasets.table import read_table
from semiseg.errors import SemisegError
from semiseg.images.discovery import list_folder, name_clashes, shorten_names
from semiseg.images.selection import Selection

log = logging.getLogger(__name__)


def find_scans(inputs: Path, is_table: bool, output: Path, selection: Selection) -> Dataset:
    """Scans whose names clash are left out, and listed among the problems."""
    dataset = read_table(inputs, selection, masks=False) if is_table else _read_folder(inputs, output, selection)
    clashes = name_clashes([case.image for case in dataset.cases])
    dataset.problems = list(dict.fromkeys([*dataset.problems, *clashes.values()]))
    dataset.cases = [case for case in dataset.cases if case.name.casefold() not in clashes]
    apply_selection(dataset)
    return dataset


def _read_folder(folder: Path, output: Path, selection: Selection) -> Dataset:
    if output.resolve() == (folder if folder.is_dir() else folder.parent).resolve():
        raise SemisegError(f"{output} holds the scans, and masks have their scans' names. Choose another -o.")
    listing = list_folder(folder, skip=[output])
    scans, masks = separate(listing.scans)
    if not scans and not listing.problems:
        raise SemisegError(f"{folder} holds no scans in a supported format. Check the path.")
    if masks:
        log.info(f"{len(masks)} files are masks of the scans beside them, and are skipped, such as {masks[0]}.")
    if not selection.channels and (problem := modality_problem(scans)):
        raise SemisegError(problem)
    stacked = stack_channels(scans, [], selection.channels) if selection.channels else Stacked(scans)
    cases = [Case(scan.name, scan.name, scan) for scan in shorten_names(stacked.scans)]
    problems, notes = listing.problems + misnamed_scans(masks) + stacked.problems, listing.notes + stacked.notes
    return Dataset(cases, problems=problems, notes=notes, selection=replace(selection, classes=()))
