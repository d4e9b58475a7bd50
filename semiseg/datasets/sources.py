"""Where a dataset comes from, and which reader it needs."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from semiseg.datasets import acdc, described, patients, scgm
from semiseg.datasets.cases import Dataset, Description
from semiseg.datasets.folders import read_folders
from semiseg.datasets.table import read_table
from semiseg.errors import SemisegError
from semiseg.images.selection import Channels, Classes, ClassRule, Selection
from semiseg.images.types import Label
from semiseg.workspace import Move, PathLike

_DOWNLOADS = {
    "acdc": "https://www.creatis.insa-lyon.fr/Challenge/acdc",
    "scgm": "the Spinal Cord Grey Matter Segmentation Challenge (Prados et al., 2017)",
    "prostate": "http://medicaldecathlon.com (Task05_Prostate)",
}


@dataclass(frozen=True)
class Origin:
    """All that is needed to read a dataset again. Paths are absolute."""

    source: str | None = None
    images: str | None = None
    labels: str | None = None
    patient_pattern: str | None = None
    patients: str | None = None
    undrawn: str | None = None
    cases: str | None = None
    selection: Selection = field(default_factory=Selection)

    def __post_init__(self) -> None:
        if self.undrawn not in (None, "unknown", "background"):
            raise SemisegError(f"--undrawn {self.undrawn} should be unknown or background.")
        if (self.source or self.cases) and (self.images or self.labels):
            raise SemisegError(f"Pass either {'--source' if self.source else '--cases'}, or --images and --labels.")

    @classmethod
    def given(
        cls,
        source: PathLike | None,
        images: PathLike | None,
        labels: PathLike | None,
        cases: PathLike | None,
        classes: Classes | None,
        channels: Channels | None,
        spacing: str | None,
        patient_pattern: str | None,
        patients: PathLike | None,
        undrawn: str | None,
    ) -> "Origin":
        """From a user's arguments."""
        folders, selection = (
            (absolute(source), absolute(images), absolute(labels)),
            Selection.parse(classes, channels, spacing),
        )
        return cls(*folders, patient_pattern, absolute(patients), undrawn, absolute(cases), selection)

    @property
    def folder(self) -> Path:
        """The folder or table that names the scans."""
        return Path(self.cases or self.source or self.images or "")

    def over(self, earlier: "Origin") -> "Origin":
        """With what `earlier` says wherever this says nothing."""
        given = {key: value for key, value in vars(self).items() if value}
        return replace(replace(earlier, **given), selection=self.selection.over(earlier.selection))

    def moved(self, move: Move) -> "Origin":
        paths = {name: getattr(self, name) for name in ("source", "images", "labels", "patients", "cases")}
        moved: dict[str, Any] = {name: str(move(path)) for name, path in paths.items() if path}
        return replace(self, **moved)

    def read(self, drawn: Collection[Path] = ()) -> Dataset:
        """`drawn` are files among the images that are masks by their content."""
        if self.cases:
            description = _read_download(Path(self.source), Selection(), ()).description if self.source else None
            dataset = read_table(Path(self.cases), described.by_number(self.selection, description))
            described.describe(dataset, description or Description())
        elif self.images:
            images, labels = Path(self.images), Path(self.labels) if self.labels else None
            dataset = described.read_training(images, labels, self.selection, drawn)
        else:
            dataset = _read_download(self.folder, self.selection, drawn)
        if self.patient_pattern:
            patients.apply_pattern(dataset, self.patient_pattern)
        if self.patients:
            patients.apply_table(dataset, Path(self.patients))
        patients.settle_roles(dataset)
        apply_selection(dataset)
        return dataset


def apply_selection(dataset: Dataset) -> None:
    """Have each case read by --class and --spacing. A class may list the names that the dataset declares."""
    description, selection = dataset.description, dataset.selection
    if selection.classes:
        rules = tuple(_with_declared(rule, description.labels) for rule in selection.classes)
        dataset.selection = selection = replace(selection, classes=rules)
        dataset.description = replace(description, labels=[rule.label for rule in rules], regions={}, region_values=[])
    ignored = description.ignore_value
    kept = [ClassRule(Label(ignored), (str(ignored),))] if ignored is not None and selection.classes else []
    if selection.classes or selection.spacing:
        classes, spacing = (*selection.classes, *kept), selection.spacing
        dataset.cases = [
            replace(
                case,
                image=replace(case.image, spacing=spacing),
                masks=tuple(replace(mask, spacing=spacing) for mask in case.masks),
                classes=classes,
            )
            for case in dataset.cases
        ]


def _with_declared(rule: ClassRule, declared: list[Label]) -> ClassRule:
    named = [label for label in declared if rule.takes(label)]
    return replace(rule, sources=tuple(dict.fromkeys([*rule.sources, *(label.value_text for label in named)])))


def absolute(path: PathLike | None) -> str | None:
    return None if path is None else str(Path(path).absolute())


def find_source(name: str) -> Path:
    """Look in ./NAME, ./data/NAME and nnUNet_raw, where Dataset027_NAME and Task05_NAME count too."""
    pattern = re.compile(rf"((dataset|task)\d+_)?{re.escape(name)}|dataset0*{re.escape(name)}_.+", re.IGNORECASE)
    for parent in (".", "data", os.environ.get("nnUNet_raw", "nnUNet_raw")):  # noqa: SIM112
        for folder in sorted(Path(parent).glob("*/")):
            if pattern.fullmatch(folder.name):
                return folder
    download = _DOWNLOADS.get(name.casefold())
    remedy = f"Download it from {download} and pass" if download else "Pass --images DIR --labels DIR, or"
    raise SemisegError(f"The dataset {name} is not in ./{name}, ./data/{name} or nnUNet_raw. {remedy} --source DIR.")


def _read_download(folder: Path, selection: Selection, drawn: Collection[Path]) -> Dataset:
    if not folder.is_dir():
        raise SemisegError(f"{folder} is not a folder. Check --source.")
    if (folder / described.FILE).is_file():
        return described.read(folder, selection)
    for reader in (acdc, scgm):
        if (dataset := reader.read(folder)) is not None:
            return replace(dataset, selection=selection)
    if (folder / "images").is_dir() and (folder / "labels").is_dir():
        return read_folders(folder / "images", folder / "labels", selection, drawn)
    raise SemisegError(
        f"{folder} is not laid out as ACDC, SCGM, a Decathlon task or an nnU-Net raw dataset. "
        "Pass --images DIR --labels DIR instead."
    )
