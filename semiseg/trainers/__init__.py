"""The training methods: the base class `Trainer`, and one short file per method."""

import importlib
import runpy
from pathlib import Path
from typing import TYPE_CHECKING

from semiseg.errors import SemisegError

if TYPE_CHECKING:
    from semiseg.trainers.base import Trainer

DEFAULT = "EMASM2C"
MODULES = {
    "EMASM2C": "ema_sm2c",
    "MPLSM2C": "mpl_sm2c",
    "MPL": "mpl",
    "UniMatch": "unimatch",
    "AAAFPF": "aaafpf",
    "Supervised": "supervised",
    "FixMatch": "fixmatch",
    "MeanTeacher": "mean_teacher",
    "UAMT": "uamt",
    "ICT": "ict",
    "CPS": "cps",
    "CCT": "cct",
    "URPC": "urpc",
    "CrossTeaching": "cross_teaching",
    "S4CVnet": "s4cvnet",
    "BCP": "bcp",
}
_SPELLINGS = {name.casefold(): name for name in MODULES} | {"aaafpm": "AAAFPF"}


def trainer_name(name: str) -> str:
    """The proper spelling of a built-in method's name. Checking it imports nothing."""
    if name.casefold() not in _SPELLINGS:
        raise SemisegError(f"There is no trainer {name}. Use one of {', '.join(MODULES)}, or a .py file of your own.")
    return _SPELLINGS[name.casefold()]


def find_trainer(name: "str | type[Trainer]") -> "type[Trainer]":
    """A built-in method by name in any letter case, or the one `Trainer` subclass that a .py file defines."""
    if not isinstance(name, str):
        return name
    if not name.endswith(".py"):
        name = trainer_name(name)
        return getattr(importlib.import_module(f"semiseg.trainers.{MODULES[name]}"), name)
    if not Path(name).is_file():
        raise SemisegError(f"The trainer file {name} does not exist. Check the path.")

    from semiseg.trainers.base import Trainer

    classes = [value for value in runpy.run_path(name, run_name="user_trainer").values() if isinstance(value, type)]
    own = [value for value in classes if issubclass(value, Trainer) and value.__module__ == "user_trainer"]
    if len(own) != 1:
        raise SemisegError(
            f"{name} defines {len(own)} subclasses of semiseg.trainers.base.Trainer. Define exactly one."
        )
    return own[0]
