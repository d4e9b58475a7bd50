"""A model's plans.json: stock nnU-Net's entries, and ours under "semiseg"."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from semiseg.files import read_json, write_json
from semiseg.images.selection import AS_FOUND, Selection
from semiseg.images.types import Label
from semiseg.images.units import Unit
from semiseg.records.settings import Settings
from semiseg.records.storage import from_builtins, stamped


@dataclass(frozen=True)
class HeldOut:
    """How sure a model was of a scan that it had not learned from, and how right."""

    confidence: float
    dice: float


@dataclass(frozen=True)
class ModelInfo:
    """What a model knows of its classes and of the data that it learned from."""

    settings: Settings
    seed: int
    labels: list[Label]
    regions: dict[str, list[int]]  # nnU-Net's overlapping targets, by class index
    region_classes: list[int]  # the class that each region paints, in order
    sided_axes: list[int]  # of (z, y, x): the side along these tells classes apart
    mirror_axes: list[int]  # of the patch
    any_angle: bool
    file_ending: str
    appearance: dict[str, list[float]]  # the training scans' median and spread
    learned_scans: list[str]  # digests of the labelled ones
    volumes: list[list[float]]  # per labelled scan and class, in mm³
    compact: bool  # in every labelled scan, all foreground is one body
    single_objects: bool  # no class ever has two objects
    selection: Selection = AS_FOUND  # how its scans and masks were read
    unit: Unit = "mm"  # of its scans
    # Scoring decides the rest.
    speck_limits: list[float] = field(default_factory=list)  # per class, in mm³; 0 is no clean-up
    cell_waist: float | None = None  # of `inference.cells`; None unless the masks number their cells
    cell_doubt: int = 255  # likewise
    usual_score: float = 0.0  # its median confidence
    held_out: list[HeldOut] = field(default_factory=list)  # on which its quality score is calibrated
    is_undertrained: bool = False

    @property
    def target_names(self) -> list[str]:
        """Of the foreground heads."""
        return list(self.regions) or [label.title for label in self.labels]


@dataclass(frozen=True)
class Plans:
    stock: dict[str, Any]  # in nnU-Net's own format, with one configuration
    info: ModelInfo

    @property
    def configuration(self) -> str:
        return next(iter(self.stock["configurations"]))

    @property
    def patch(self) -> tuple[int, ...]:
        return tuple(self.stock["configurations"][self.configuration]["patch_size"])

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(self.stock["configurations"][self.configuration]["spacing"])

    @property
    def architecture(self) -> dict[str, Any]:
        return self.stock["configurations"][self.configuration]["architecture"]

    @property
    def channels(self) -> list[str]:
        return self.stock["channel_names"]

    @property
    def feature_channels(self) -> int:
        """Pretrained features, which follow the scan's own channels in a network's input."""
        return self.architecture["arch_kwargs"].get("feature_channels", 0)

    def with_info(self, **changes: Any) -> "Plans":
        return replace(self, info=replace(self.info, **changes))

    def dataset_json(self) -> dict[str, Any]:
        """What stock nnU-Net needs beside the plans."""
        info, reserved = self.info, ("background", "ignore")
        classes = {label.title + "_" * (label.title in reserved): index for index, label in enumerate(info.labels, 1)}
        return {
            "channel_names": {str(index): name for index, name in enumerate(self.channels)},
            "labels": {"background": 0} | (info.regions or classes),
            "file_ending": info.file_ending,
        } | ({"regions_class_order": info.region_classes} if info.regions else {})

    def write(self, path: Path) -> None:
        write_json(path, self.stock | {"semiseg": stamped(self.info)})

    @classmethod
    def read(cls, path: Path) -> "Plans":
        stock = read_json(path)
        return cls(stock, from_builtins(stock.pop("semiseg", {}), ModelInfo, path))
