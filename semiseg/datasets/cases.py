"""The cases of a dataset: what discovery proposes, the table of cases holds, and every command reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from semiseg.images.geometry import Grid
from semiseg.images.io import read_cells
from semiseg.images.selection import ClassRule, Selection
from semiseg.images.types import Label, Mask, Source


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    image: Source
    masks: tuple[Source, ...] = ()  # none if unlabelled
    mask_names: tuple[str, ...] = ()  # the class that each mask file holds, or "" if the file itself says
    classes: tuple[ClassRule, ...] = ()  # if there are none, every label is a class
    raters: bool = False  # the masks are opinions on one outline, not parts of it

    def read_mask(self, grid: Grid) -> Mask:
        from semiseg.datasets.drawings import read_drawing  # which needs this class

        return read_drawing(self, grid).mask()

    def read_cells(self, grid: Grid) -> np.ndarray | None:
        """Each voxel's cell, if the mask numbers them. In a clinical volume, `--class NAME=*` only merges values."""
        is_numbered = len(self.masks) == 1 and self.masks[0].cells and not self.masks[0].dicom
        return read_cells(self.masks[0], grid) if is_numbered and not (self.classes and grid.is_clinical) else None

    def read_seams(self, grid: Grid) -> np.ndarray:
        """The flat indices of the voxels where its cells touch."""
        if (cells := self.read_cells(grid)) is None:
            return np.zeros(0, int)
        from semiseg.images.seams import seams  # late: SciPy is slow to import

        return np.flatnonzero(seams(cells, grid.spacing.tolist()))

    def moved(self, move: Callable[[Path], Path]) -> "Case":
        def source(old: Source) -> Source:
            return replace(old, files=tuple(map(move, old.files)), channels=tuple(map(source, old.channels)))

        return replace(self, image=source(self.image), masks=tuple(map(source, self.masks)))

    def with_masks(self, masks: list[tuple[Source, str]]) -> "Case":
        names = tuple(name for _, name in masks)
        return replace(self, masks=tuple(mask for mask, _ in masks), mask_names=names if any(names) else ())

    @property
    def named_masks(self) -> list[tuple[Source, str]]:
        return list(zip(self.masks, self.mask_names or [""] * len(self.masks)))


@dataclass
class Description:
    """What a dataset says about itself. Plain folders say nothing."""

    labels: list[Label] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    regions: dict[str, list[int]] = field(default_factory=dict)  # nnU-Net's overlapping targets, by label value
    region_values: list[int] = field(default_factory=list)  # nnU-Net's regions_class_order
    ignore_value: int | None = None


@dataclass
class Dataset:
    cases: list[Case]
    description: Description = field(default_factory=Description)
    roles: dict[str, str] = field(default_factory=dict)  # patient -> train, val or test, where the source decides
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    selection: Selection = field(default_factory=Selection)  # the user's, completed by what the files say
    splits: dict[str, str] = field(default_factory=dict)  # case -> role, until the patients are settled
    strays: list[Source] = field(default_factory=list)  # masks that are no case's
    unnamed: list[Source] = field(default_factory=list)  # files that are no channel, and may be masks
    patient_doubt: str | None = None  # a problem, unless the user says who the patients are
