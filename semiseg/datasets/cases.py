"""What every reader of a source folder returns."""

from dataclasses import dataclass, field

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid
from semiseg.images.io import read_mask
from semiseg.images.types import Label, Mask, Source


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    image: Source
    masks: tuple[Source, ...] = ()  # none if unlabelled, several for several raters

    def read_mask(self, grid: Grid) -> Mask:
        masks = [read_mask(source, grid) for source in self.masks]
        return masks[0] if len(masks) == 1 else _consensus(masks, self)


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


def _consensus(masks: list[Mask], case: Case) -> Mask:
    """SCGM's rule: cord where most raters marked 1 or 2, and grey matter (1) where most marked 1."""
    if any(label.value not in (1, 2) for mask in masks for label in mask.labels):
        raise SemisegError(f"{case.masks[0]}: a rater's mask holds values other than 0, 1 and 2. Download it again.")
    votes = np.stack([np.array([0, *(label.value for label in mask.labels)], np.uint8)[mask.indices] for mask in masks])
    cord, grey = (2 * marked.sum(0) > len(masks) for marked in (votes > 0, votes == 1))
    return Mask(np.where(grey, 1, 2 * cord).astype(np.uint8), [Label(1), Label(2)], masks[0].grid)
