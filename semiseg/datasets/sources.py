"""Where a dataset comes from, and which reader it needs."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from semiseg.datasets import acdc, described, patients, scgm
from semiseg.datasets.cases import Dataset
from semiseg.datasets.folders import read_folders
from semiseg.errors import SemisegError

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

    def __post_init__(self) -> None:
        if self.undrawn not in (None, "unknown", "background"):
            raise SemisegError(f"--undrawn {self.undrawn} should be unknown or background.")
        if self.source and (self.images or self.labels):
            raise SemisegError("Pass either --source, or --images and --labels.")

    @property
    def folder(self) -> Path:
        return Path(self.source or self.images or "")

    def read(self) -> Dataset:
        if self.images:
            dataset = read_folders(Path(self.images), Path(self.labels) if self.labels else None)
        else:
            dataset = _read_download(self.folder)
        if self.patient_pattern:
            patients.apply_pattern(dataset, self.patient_pattern)
        if self.patients:
            patients.apply_table(dataset, Path(self.patients))
        return dataset


def absolute(path: str | os.PathLike[str] | None) -> str | None:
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


def _read_download(folder: Path) -> Dataset:
    if not folder.is_dir():
        raise SemisegError(f"{folder} is not a folder. Check --source.")
    for reader in (described, acdc, scgm):
        if (dataset := reader.read(folder)) is not None:
            return dataset
    if (folder / "images").is_dir() and (folder / "labels").is_dir():
        return read_folders(folder / "images", folder / "labels")
    raise SemisegError(
        f"{folder} is not laid out as ACDC, SCGM, a Decathlon task or an nnU-Net raw dataset. "
        "Pass --images DIR --labels DIR instead."
    )
