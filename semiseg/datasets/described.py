"""Folders with a dataset.json: nnU-Net raw datasets and Medical Segmentation Decathlon tasks."""

import json
from pathlib import Path
from typing import Any

from semiseg.datasets.cases import Dataset, Description
from semiseg.datasets.folders import read_folders
from semiseg.errors import SemisegError
from semiseg.files import read_json
from semiseg.images.types import Label

_PROSTATE_TEST_CASES = 4


def read(folder: Path) -> Dataset | None:
    path = folder / "dataset.json"
    if not path.is_file():
        return None
    described = read_json(path)
    try:
        description = _describe(described)
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise SemisegError(
            f"{path} needs 'labels' and 'channel_names' (or 'modality') as nnU-Net defines them; "
            f"the trouble is {error}. Correct it."
        ) from error
    dataset = read_folders(folder / "imagesTr", folder / "labelsTr")
    dataset.description = description
    is_decathlon = "training" in described
    if is_decathlon and str(described.get("name")).casefold() == "prostate":
        patients = list(dict.fromkeys(case.patient for case in dataset.cases))
        dataset.roles = dict.fromkeys(patients, "train") | dict.fromkeys(patients[-_PROSTATE_TEST_CASES:], "test")
        dataset.notes.append(f"{folder}: as in the SM²C paper, 4 cases are for testing and imagesTs is left out.")
        return dataset
    _keep_first_fold(dataset, folder / "splits_final.json")
    for other in sorted(folder.iterdir()):
        if not other.is_dir() or not any(other.iterdir()):
            continue
        if other.name == "imagesTs" and (folder / "labelsTs").is_dir():
            dataset.roles |= dict.fromkeys(_add(dataset, read_folders(other, folder / "labelsTs")), "test")
        elif other.name == "imagesTs" and not is_decathlon:
            dataset.notes.append(f"{other}: left out. Rename it to imagesUnlabeled to learn from it.")
        elif other.name != "imagesTr" and (other.name.startswith("images") or "unlabel" in other.name.casefold()):
            _add(dataset, read_folders(other, None))
    return dataset


def _add(dataset: Dataset, more: Dataset) -> list[str]:
    names = {case.name for case in dataset.cases}
    twins = [case for case in more.cases if case.name in names]
    dataset.problems += [*more.problems, *(f"{case.image}: imagesTr has this name too. Rename it." for case in twins)]
    dataset.cases += more.cases
    dataset.notes += more.notes
    return [case.patient for case in more.cases]


def _keep_first_fold(dataset: Dataset, path: Path) -> None:
    if not path.is_file():
        return
    try:
        validation = set(json.loads(path.read_bytes())[0]["val"])
    except (ValueError, LookupError, TypeError) as error:
        raise SemisegError(f"{path} is not a list of folds with 'train' and 'val'. Correct or remove it.") from error
    dataset.roles = {case.patient: "train" for case in dataset.cases if case.masks}
    dataset.roles |= {case.patient: "val" for case in dataset.cases if case.name in validation}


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
