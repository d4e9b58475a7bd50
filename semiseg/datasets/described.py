"""Folders with a dataset.json: nnU-Net raw datasets and Medical Segmentation Decathlon tasks."""

import json
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from semiseg.datasets.cases import Dataset, Description
from semiseg.datasets.channels import ANY
from semiseg.datasets.folders import read_folders
from semiseg.datasets.names import channel_kind
from semiseg.errors import SemisegError
from semiseg.files import read_json
from semiseg.images.selection import Selection
from semiseg.images.types import Label

FILE = "dataset.json"
_SPLITS_FILE = "splits_final.json"
_PROSTATE_TEST_CASES = 4


def read(folder: Path, selection: Selection) -> Dataset:
    described = read_json(folder / FILE)
    dataset = _read_labelled(folder, selection)
    selection = dataset.selection if dataset.selection.channels else replace(selection, channels=(ANY,))
    is_decathlon = "training" in described
    if is_decathlon and str(described.get("name")).casefold() == "prostate":
        patients = list(dict.fromkeys(case.patient for case in dataset.cases))
        dataset.roles = dict.fromkeys(patients, "train") | dict.fromkeys(patients[-_PROSTATE_TEST_CASES:], "test")
        dataset.notes.append(f"{folder}: as in the SM²C paper, 4 cases are for testing and imagesTs is left out.")
        return dataset
    _keep_first_fold(dataset, folder)
    for other in sorted(folder.iterdir()):
        if not other.is_dir() or not any(other.iterdir()):
            continue
        if other.name == "imagesTs" and (folder / "labelsTs").is_dir():
            dataset.roles |= dict.fromkeys(_add(dataset, read_folders(other, folder / "labelsTs", selection)), "test")
        elif other.name == "imagesTs" and not is_decathlon:
            dataset.notes.append(f"{other}: left out. Rename it to imagesUnlabeled to learn from it.")
        elif other.name != "imagesTr" and (other.name.startswith("images") or "unlabel" in other.name.casefold()):
            _add(dataset, read_folders(other, None, selection))
    return dataset


def read_training(images: Path, labels: Path | None, selection: Selection, drawn: Collection[Path]) -> Dataset:
    """Two folders. If they are a dataset's imagesTr and labelsTr, what it says about them holds."""
    folder = images.parent
    if (images.name, labels) != ("imagesTr", folder / "labelsTr") or not (folder / FILE).is_file():
        return read_folders(images, labels, selection, drawn)
    dataset = _read_labelled(folder, selection)
    _keep_first_fold(dataset, folder)
    return dataset


def by_number(selection: Selection, description: Description | None) -> Selection:
    """With the numbers of the channels that the dataset names."""
    if not description or not description.channels or all(map(str.isdecimal, selection.channels)):
        return selection
    numbers = {channel_kind(name): str(number) for number, name in enumerate(description.channels)}
    if not {*map(channel_kind, selection.channels)} <= {*numbers}:
        names = ", ".join(description.channels)
        raise SemisegError(f"--channels {','.join(selection.channels)} is not among the dataset's: {names}.")
    return replace(selection, channels=tuple(numbers[channel_kind(name)] for name in selection.channels))


def describe(dataset: Dataset, description: Description) -> None:
    picked = [int(name) for name in dataset.selection.channels if name.isdecimal()]
    names = [description.channels[number] for number in picked if number < len(description.channels)]
    dataset.description = replace(description, channels=names or description.channels)


def _read_labelled(folder: Path, selection: Selection) -> Dataset:
    try:
        description = _describe(read_json(folder / FILE))
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise SemisegError(
            f"{folder / FILE} needs 'labels' and 'channel_names' (or 'modality') as nnU-Net defines them; "
            f"the trouble is {error}. Correct it."
        ) from error
    selection = by_number(selection, description)
    # Here the channels are declared, so words such as ct in the names of cases say nothing.
    declared = replace(selection, channels=selection.channels or (ANY,))
    dataset = replace(read_folders(folder / "imagesTr", folder / "labelsTr", declared), selection=selection)
    describe(dataset, description)
    return dataset


def _add(dataset: Dataset, more: Dataset) -> list[str]:
    names = {case.name for case in dataset.cases}
    twins = [case for case in more.cases if case.name in names]
    dataset.problems += [*more.problems, *(f"{case.image}: imagesTr has this name too. Rename it." for case in twins)]
    dataset.cases += more.cases
    dataset.notes += more.notes
    return [case.patient for case in more.cases]


def _keep_first_fold(dataset: Dataset, folder: Path) -> None:
    """nnU-Net keeps its splits in nnUNet_preprocessed."""
    real = folder.resolve()
    roots = [os.environ.get("nnUNet_preprocessed"), real.parent.parent / "nnUNet_preprocessed"]  # noqa: SIM112
    places = [*(Path(root, real.name) for root in roots if root), folder]
    if not (path := next((place / _SPLITS_FILE for place in places if (place / _SPLITS_FILE).is_file()), None)):
        return
    try:
        folds = [(set(fold.get("train", ())), set(fold["val"])) for fold in json.loads(path.read_bytes())]
        training, validation = folds[0]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SemisegError(f"{path} is not a list of folds with 'train' and 'val'. Correct or remove it.") from error
    listed = set().union(*(train | val for train, val in folds))
    if unknown := sorted(map(str, listed - {case.name for case in dataset.cases})):
        dataset.problems.append(f"{path} lists {', '.join(unknown[:5])}, and imagesTr has no such case. Correct it.")
    dataset.roles = {case.patient: "train" for case in dataset.cases if case.masks}
    dataset.roles |= {case.patient: "val" for case in dataset.cases if case.name in validation}
    dataset.notes.append(f"{path}: its first fold is the split.")
    if moved := [
        case.name for case in dataset.cases if case.name in training and dataset.roles.get(case.patient) == "val"
    ]:
        dataset.notes.append(f"{len(moved)} of its training cases, such as {moved[0]}, validate with their patient.")
    if added := [
        case.name for case in dataset.cases if case.masks and case.name not in training and case.name not in validation
    ]:
        dataset.notes.append(f"{len(added)} labelled cases that it does not list, such as {added[0]}, are trained on.")


def _describe(described: dict[str, Any]) -> Description:
    channels = described.get("channel_names") or described["modality"]
    description = Description(channels=[str(channels[key]) for key in sorted(channels, key=int)])
    by_name = described["labels"]
    if all(key.isdecimal() for key in by_name):  # the Decathlon maps values to names
        by_name = {name: value for value, name in by_name.items()}
    groups = {name: [int(part) for part in (v if isinstance(v, list) else [v])] for name, v in by_name.items()}
    description.ignore_value = groups.pop("ignore", [None])[0]  # type: ignore[list-item]
    groups = {name: values for name, values in groups.items() if any(values)}
    names = {values[0]: name for name, values in groups.items() if len(values) == 1}
    description.labels = [Label(value, names.get(value)) for value in sorted(set().union(*groups.values()) - {0})]
    if any(len(values) > 1 for values in groups.values()):
        description.regions = groups
        description.region_values = [int(value) for value in described["regions_class_order"]]
        if len(description.region_values) != len(groups) or not set(description.region_values) <= {
            label.value for label in description.labels
        }:
            raise ValueError("'regions_class_order', which needs one label value per region")
    return description
