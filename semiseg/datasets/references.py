"""For `evaluate`: the reference masks as cases, each with its prediction."""

from dataclasses import dataclass, replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.channels import ANY
from semiseg.datasets.folders import read_folders
from semiseg.datasets.matching import is_named_as_mask
from semiseg.datasets.names import folded, words
from semiseg.datasets.pairing import pair_masks, separate
from semiseg.datasets.table import read_table
from semiseg.errors import SemisegError
from semiseg.images.discovery import list_folder, shorten_names
from semiseg.images.selection import Selection
from semiseg.images.types import Source


@dataclass
class Compared:
    references: Dataset
    predictions: Dataset  # its cases are named as their references


def pair_with_references(predictions: Path, references: Path, is_table: bool, selection: Selection) -> Compared:
    listing = list_folder(predictions, [references], whole_names=None)
    if is_table:
        drawn = read_table(references, replace(selection, channels=(ANY,)), images=False)
        compared = _by_case(listing.scans, drawn)
    else:
        found = list_folder(references, [predictions], whole_names=None)
        files, beside = separate([source for source in found.scans if not source.dicom])
        has_masks = found.structures or any(map(is_named_as_mask, files))
        has_series = has_masks and any(source.dicom for source in found.scans)
        if has_series or (beside and files):
            compared = _by_case(listing.scans, _among_scans(references, predictions, selection))
        else:
            compared = _by_prediction(listing.scans, files + found.structures, bool(selection.classes))
            compared.references.problems += found.problems
            compared.references.notes += found.notes
    if not compared.predictions.cases:
        problem = f"No mask in {predictions} has the name of one in {references}. Check both paths."
        raise SemisegError("\n".join([*compared.references.problems[:3], problem]))
    compared.references.problems += listing.problems
    compared.references.notes += listing.notes
    if unscored := len(listing.scans) - sum(len(case.masks) for case in compared.predictions.cases):
        compared.references.notes.append(f"{unscored} predictions have no reference, and are not scored.")
    compared.references.selection = selection
    return compared


def _among_scans(folder: Path, predictions: Path, selection: Selection) -> Dataset:
    """The scans only name the cases here, so several modalities do no harm."""
    for channels in dict.fromkeys([selection.channels, (), (ANY,)]):
        dataset = read_folders(folder, folder, replace(selection, channels=channels), skip=[predictions])
        if not dataset.problems:
            break
    return dataset


def _by_case(predicted: list[Source], drawn: Dataset) -> Compared:
    scans = {replace(case.image, name=case.name, dicom=False): case for case in drawn.cases}
    pairs = pair_masks(list(scans), predicted)
    drawn.cases = [case for case in drawn.cases if case.masks]
    cases = [
        replace(case, raters=False).with_masks(pairs.masks[scan])
        for scan, case in scans.items()
        if scan in pairs.masks and case.masks
    ]
    _refuse_ambiguous(pairs.ambiguities)
    return Compared(drawn, Dataset(cases))


def _by_prediction(predicted: list[Source], masks: list[Source], classes_given: bool) -> Compared:
    pairs = pair_masks(predicted, masks, classes_given)
    _refuse_ambiguous(pairs.ambiguities)
    compared = Compared(Dataset([]), Dataset([]))
    for source, short in zip(predicted, shorten_names(predicted)):
        if source in pairs.masks:
            case = Case(short.name, short.name, Source(short.name, ()))
            compared.references.cases.append(case.with_masks(pairs.masks[source]))
            compared.predictions.cases.append(case.with_masks([(source, "")]))
    classes = {folded(name): name for own in pairs.masks.values() for _, name in own if name}
    missed: dict[str, list[tuple[Source, str]]] = {}
    short_names = dict(zip(masks, shorten_names(masks)))
    for mask in pairs.strays:  # the files of one case's organs stay together
        parts = words(mask.name.replace("/", " "))
        cut = next((cut for cut in range(len(parts)) if folded("_".join(parts[cut:])) in classes), None)
        name = "_".join(parts[:cut]) if cut else short_names[mask].name
        missed.setdefault(name, []).append((mask, classes[folded("_".join(parts[cut:]))] if cut else ""))
    compared.references.cases += [Case(name, name, Source(name, ())).with_masks(own) for name, own in missed.items()]
    return compared


def _refuse_ambiguous(problems: list[str]) -> None:
    if problems:
        raise SemisegError("\n".join(problems))
