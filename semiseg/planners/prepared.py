"""A dataset as it is stored in the workspace: one manifest, and arrays named by a digest of what went into them."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import blosc2
import numpy as np

from semiseg.datasets.cases import Case, Description
from semiseg.datasets.classes import class_table
from semiseg.datasets.fingerprints import Fingerprint
from semiseg.datasets.sources import Origin
from semiseg.datasets.splits import Split
from semiseg.errors import SemisegError
from semiseg.files import atomic, digest
from semiseg.images.geometry import Grid, Orientation
from semiseg.images.selection import AS_FOUND, Selection
from semiseg.images.types import UNKNOWN, Label, Mask
from semiseg.images.units import Unit
from semiseg.records.storage import read_record, write_record
from semiseg.workspace import Move

MANIFEST = "manifest.json"


@dataclass
class Prepared:
    folder: Path
    origin: Origin
    description: Description
    cases: list[Case]
    fingerprints: dict[str, Fingerprint]
    split: Split
    roles: dict[str, str]  # of every case that has ever had one, by name and by image digest
    plans: dict[str, Any]
    selection: Selection = AS_FOUND  # the user's, completed by what the files say
    unit: Unit = "mm"
    reserved: list[str] = field(default_factory=list)  # patients whom the user, and not our split, keeps for testing
    saved_in: Path | None = field(default=None, compare=False)  # by which a move is noticed

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def workspace(self) -> Path:
        return self.folder.parent.parent

    @property
    def by_signature(self) -> dict[str, Fingerprint]:
        return {each.signature: each for each in self.fingerprints.values()}

    @property
    def has_only_pictures(self) -> bool:
        return "3d_fullres" not in self.plans["configurations"]

    def cases_of(self, patients: list[str]) -> list[Case]:
        """The labelled cases of these patients."""
        wanted = set(patients)
        return [case for case in self.cases if case.patient in wanted and case.masks]

    def image_path(self, case: Case, configuration: str) -> Path:
        image, plan = self.fingerprints[case.name].image, self.plans["configurations"][configuration]
        settings = [plan[key] for key in ("spacing", "normalization_schemes", "use_mask_for_norm")]
        key = digest(image.digest, image.shape, image.spacing, settings, self.plans["transpose_forward"])
        return self.folder / configuration / f"{key}.b2nd"

    def labels_path(self, case: Case, configuration: str) -> Path:
        image, mask = self.image_path(case, configuration), self.fingerprints[case.name].mask
        return image.with_name(f"{digest(image.name, mask and mask.digest, self.origin.undrawn)}_seg.b2nd")

    def tokens_path(self, case: Case, backbone: str) -> Path:
        """Where the first run with pretrained features leaves them."""
        image = self.image_path(case, "2d")
        return image.with_stem(f"{image.stem}_{backbone}")

    def paths(self, case: Case, configuration: str) -> list[Path]:
        labels = [self.labels_path(case, configuration)] if case.masks else []
        return [self.image_path(case, configuration), *labels]

    def read_mask(self, case: Case, grid: Grid) -> Mask:
        """A case's mask from its source, with undrawn slices unknown if the user declared them so."""
        mask, known = case.read_mask(grid), self.fingerprints[case.name].mask
        if known and known.sparse_axis is not None and self.origin.undrawn == "unknown":
            slices = np.moveaxis(Orientation.anatomical(grid).apply(mask.indices), known.sparse_axis, 0)
            slices[~slices.any((1, 2))] = UNKNOWN
        return mask

    def read_reference(self, case: Case, grid: Grid, classes: list[Label]) -> np.ndarray:
        """That mask as indices into `classes`."""
        mask = self.read_mask(case, grid)
        return class_table(mask.labels, classes, self.description.ignore_value)[mask.indices]

    def save(self) -> None:
        write_record(self.folder / MANIFEST, replace(self, saved_in=self.folder.resolve()))

    @classmethod
    def load(cls, folder: Path) -> "Prepared":
        if not (folder / MANIFEST).is_file():
            raise SemisegError(
                f"There is no dataset {folder.name} in {folder.parent.parent}. "
                f"Run `semiseg plan-and-preprocess -d {folder.name}` first."
            )
        stored = read_record(folder / MANIFEST, cls, folder=str(folder))
        if stored.saved_in in (None, folder.resolve()):
            return stored
        move = Move(stored.saved_in, folder.resolve())
        return replace(stored, origin=stored.origin.moved(move), cases=[case.moved(move) for case in stored.cases])


def save_array(path: Path, array: np.ndarray) -> None:
    """In nnU-Net's preprocessed format: a (channel, z, y, x) blosc2 array."""
    compression = blosc2.CParams(codec=blosc2.Codec.LZ4, clevel=1, nthreads=1)
    chunks = (1, max(1, min(array.shape[1], (1 << 22) // array[0, 0].size)), *array.shape[2:])
    frame = blosc2.asarray(np.ascontiguousarray(array), chunks=chunks, cparams=compression).to_cframe()
    with atomic(path) as partial:
        partial.write_bytes(frame)


def open_array(path: Path) -> Any:
    """An array that is decompressed only when it is indexed."""
    try:
        if os.name == "nt" and not str(path.absolute()).isascii():  # which blosc2 cannot open there
            return blosc2.ndarray_from_cframe(path.read_bytes(), copy=True)
        return blosc2.open(str(path), mode="r", dparams=blosc2.DParams(nthreads=1))
    except (OSError, RuntimeError) as error:
        raise SemisegError(f"{path} is missing or damaged. Delete it and repeat the command.") from error
