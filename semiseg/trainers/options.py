"""The settings of a method, and reading them from `--set KEY=VALUE`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from semiseg.errors import SemisegError

_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


@dataclass(frozen=True)
class Option:
    """The default's type is the option's. `planned` ones get their real default from the device."""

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


def parse_options(options: Mapping[str, Option], given: Mapping[str, Any], method: str) -> dict[str, Any]:
    for name in given:
        if name not in options:
            raise SemisegError(f"{method} has no option {name}. Its options are {', '.join(options)}.")
    return {name: options[name].parse(name, value) for name, value in given.items()}


COMMON = {
    "steps": Option(0, "length of the whole run", 2, 10**8, planned=True),
    "labeled_batch": Option(0, "labelled patches per step", 2, 1024, planned=True),
    "unlabeled_batch": Option(0, "unlabelled patches per step", 2, 1024, planned=True),
    "patch": Option(0, "a patch has the voxels of a square or cube with this edge", 16, 2048, planned=True),
    "coarsen": Option(0.0, "multiply the spacing by this; 0 decides from the anatomy's size", 0, 64),
    "foreground": Option(0.8, "share of patches cut near labelled or predicted foreground", 0, 1),
    "confine": Option(True, "if every mask is one body, make pseudo-labels far from it background"),
    "look_alikes": Option(0.4, "share of unlabelled patches cut at false finds outside that body", 0, 1),
    "mirror": Option("auto", "mirror and turn freely; auto looks for sided classes", choices=("auto", "on", "off")),
    "network": Option("plain", "nnU-Net's U-Net, or the papers'", choices=("plain", "reference")),
    "width": Option(16, "channels of the first stage", 2, 256),
    "max_width": Option(0, "channels of the widest stage", 2, 1024, planned=True),
    "stages": Option(6, "most resolution stages", 2, 8),
    "augmentation": Option("fast", "the default views and Dice loss, or the papers'", choices=("fast", "paper")),
    "optimizer": Option("muon", "the optimiser", choices=("muon", "adamw", "sgd")),
    "learning_rate": Option(2e-3, "peak rate, which decays with poly 0.9", planned=True),
    "warm_up": Option(0.025, "share of the run over which the rate rises", 0, 1),
    "pretraining": Option(0.0, "share of the run, at its start, that uses labelled scans only", 0, 0.9),
    "average": Option(0.99, "decay of the exported weight average; 0 exports the last weights", 0, 0.9999),
    "pool_mb": Option(0.0, "device memory for training data; 0 is a quarter of the device's"),
    "checkpoint_minutes": Option(2.0, "time between checkpoints, beside one at every tenth of the run"),
}
WITHOUT_EFFECT_ON_WEIGHTS = ("checkpoint_minutes",)

PAPER = {
    "steps": 30000,
    "labeled_batch": 12,
    "unlabeled_batch": 12,
    "patch": 256,
    "coarsen": 1.0,
    "foreground": 0.0,
    "network": "reference",
    "max_width": 256,
    "stages": 5,
    "augmentation": "paper",
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "warm_up": 0.0,
    "average": 0.0,
}
