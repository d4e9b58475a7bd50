"""The rounds of learning that led to the model in `run`'s folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from semiseg.errors import SemisegError
from semiseg.records.storage import read_record, write_record

ROUNDS_FILE = "rounds.json"


@dataclass(frozen=True)
class Training:
    """The options of `run` that decide a model."""

    recipe: str = "fast"
    minutes: float | None = None
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)  # of --set and --steps

    def __post_init__(self) -> None:
        if self.recipe not in ("fast", "best"):
            raise SemisegError(f"run has no recipe {self.recipe}. Use fast or best.")
        if (self.minutes is not None and not self.minutes > 0) or self.seed < 0:
            raise SemisegError("--minutes must be above 0, and --seed cannot be negative.")
        if self.minutes and "steps" in self.settings:
            raise SemisegError("Pass either --steps or --minutes.")

    @property
    def length(self) -> tuple[str, float | None, str | None]:
        return self.recipe, self.minutes, self.settings.get("steps")

    def changed(self, recipe: str | None, minutes: float | None, seed: int | None, given: dict[str, str]) -> "Training":
        """With whichever of these are given. A new length replaces the old one, in minutes or in steps."""
        kept = self
        if minutes is not None or "steps" in given:
            kept = replace(self, minutes=minutes, settings={k: v for k, v in self.settings.items() if k != "steps"})
        return Training(recipe or kept.recipe, kept.minutes, kept.seed if seed is None else seed, kept.settings | given)


@dataclass(frozen=True)
class BeforeAfter:
    """The mean Dice of the model before a round and of the one after it, on the same scans."""

    on_test: bool  # or else on the labels that both learned from
    scans: int
    before: float
    after: float
    is_worse: bool


@dataclass(frozen=True)
class Round:
    key: str  # a digest of its scans, labels and options
    training: Training
    run: str  # its model's name in the workspace
    labeled_scans: int
    steps: int
    later_steps: int  # for a round that continues from it
    seconds: float
    is_continued: bool = False
    why_afresh: str | None = None  # if there was a model to continue from
    unseen: dict[str, float] = field(default_factory=dict)  # by newly labelled case: the Dice of the model before
    compared: BeforeAfter | None = None
    is_delivered: bool = True

    @property
    def is_worse(self) -> bool:
        return bool(self.compared and self.compared.is_worse)


@dataclass(frozen=True)
class Rounds:
    rounds: list[Round]


def read_rounds(model: Path) -> list[Round]:
    return read_record(model / ROUNDS_FILE, Rounds).rounds if (model / ROUNDS_FILE).exists() else []


def write_rounds(model: Path, rounds: list[Round]) -> None:
    write_record(model / ROUNDS_FILE, Rounds(rounds))
