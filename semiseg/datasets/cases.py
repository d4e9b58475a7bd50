"""The cases of a dataset: what discovery proposes, the table of cases holds, and every command reads."""

from dataclasses import dataclass, field, replace

from semiseg.images.geometry import Grid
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
