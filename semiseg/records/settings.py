"""A run's settings, and what `--set KEY=VALUE` may give them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from semiseg.errors import SemisegError
from semiseg.records.backbones import BACKBONES

_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


@dataclass(frozen=True)
class Option:
    """A setting's default, which gives it its type, and its valid values. The device decides a `planned` one."""

    default: Any
    help: str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    planned: bool = False

    def parse(self, name: str, given: Any) -> Any:
        text, kind = str(given).strip(), type(self.default)
        try:
            value = _BOOLEANS[text.lower()] if kind is bool else kind(text.lower() if self.choices else text)
        except (KeyError, ValueError):
            value = None
        in_range = kind not in (int, float) or (
            value is not None and self.low <= value <= self.high and value < math.inf
        )
        if value is None or not in_range or (self.choices and value not in self.choices):
            raise SemisegError(f"{name}={text} is not valid. Use {self.allowed()}.")
        return value

    def allowed(self) -> str:
        if isinstance(self.default, bool | str):
            return " or ".join(("true", "false") if isinstance(self.default, bool) else self.choices or ("a name",))
        number = "a whole number" if isinstance(self.default, int) else "a number"
        return f"{number} from {self.low:g}" + (f" to {self.high:g}" if self.high < math.inf else " up")


def _option(default: Any, *arguments: Any, **keywords: Any) -> Any:
    return field(default=default, metadata={"option": Option(default, *arguments, **keywords)})


@dataclass(frozen=True)
class Settings:
    """The settings that every method has are fields. A method reads its own options by name: `settings["sigma"]`."""

    steps: int = _option(0, "length of the whole run", 2, 10**8, planned=True)
    labeled_batch: int = _option(0, "labelled patches per step", 2, 1024, planned=True)
    unlabeled_batch: int = _option(0, "unlabelled patches per step", 2, 1024, planned=True)
    patch: int = _option(0, "a patch has the voxels of a square or cube with this edge", 16, 2048, planned=True)
    coarsen: float = _option(0.0, "multiply the spacing by this; 0 decides from the anatomy's size", 0, 64)
    foreground: float = _option(0.8, "share of patches cut near labelled or predicted foreground", 0, 1)
    mining: float = _option(0.15, "share of labelled patches cut where the model sees foreground far from any", 0, 1)
    confine: bool = _option(True, "if every mask is one body of several classes, teach lone classes as background")
    look_alikes: float = _option(0.4, "share of unlabelled patches cut at those hard negatives", 0, 1)
    mirror: str = _option(
        "auto", "auto spares sides, and pose also what all scans share", choices=("auto", "pose", "on", "off")
    )
    network: str = _option(
        "plain", "nnU-Net's U-Net, a light one, or the papers'", choices=("plain", "light", "reference"), planned=True
    )
    backbone: str = _option("none", "pretrained features for pictures and slices", choices=("none", *BACKBONES))
    trials: bool = _option(True, "let the planner choose features, resolution, 2D or 3D, mirroring and self-training")
    width: int = _option(16, "channels of the first stage", 2, 256, planned=True)
    max_width: int = _option(0, "channels of the widest stage", 2, 1024, planned=True)
    stages: int = _option(6, "most resolution stages", 2, 8)
    head_init: str = _option("background", "what the output heads predict at first", choices=("background", "random"))
    augmentation: str = _option("fast", "the default views and jitter, or the papers'", choices=("fast", "paper"))
    dice: str = _option("nnunet", "nnU-Net's Dice loss, or the papers' squared one", choices=("nnunet", "squared"))
    optimizer: str = _option("muon", "the optimiser", choices=("muon", "adamw", "sgd"))
    learning_rate: float = _option(2e-3, "peak rate, which decays with poly 0.9", planned=True)
    warm_up: float = _option(0.025, "share of the run over which the rate rises", 0, 1)
    pretraining: float = _option(0.0, "share of the run, at its start, that uses labelled scans only", 0, 0.9)
    average: float = _option(0.99, "decay of the exported weight average; 0 exports the last weights", 0, 0.9999)
    pool_mb: float = _option(0.0, "device memory for training data; 0 is a quarter of what is free")
    checkpoint_minutes: float = _option(2.0, "time between checkpoints, beside one at every tenth of the run")
    method: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name) if name in COMMON else self.method[name]

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """A copy with these values, whether they are common settings or a method's options."""
        own = {name: value for name, value in values.items() if name not in COMMON}
        return replace(self, method=self.method | own, **{name: values[name] for name in values if name in COMMON})

    def by_name(self) -> dict[str, Any]:
        return {name: self[name] for name in (*COMMON, *self.method)}


COMMON: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings) if each.metadata}
ABOUT_UNLABELED = ("unlabeled_batch", "confine", "look_alikes", "pretraining")
WITHOUT_EFFECT_ON_WEIGHTS = ("checkpoint_minutes",)
