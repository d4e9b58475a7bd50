"""How a run was asked for, trained and scored."""

from dataclasses import dataclass, field

from semiseg.records.choices import Choices
from semiseg.records.comparison import Comparison, Row
from semiseg.records.history import Epoch
from semiseg.records.settings import WITHOUT_EFFECT_ON_WEIGHTS, Settings

ROLE_NAMES = {"test": "test", "val": "validation"}


@dataclass(frozen=True)
class Roles:
    """The patients whose labels a run sees, and those it must not touch. Everyone else is unlabelled."""

    labeled: list[str]
    val: list[str]
    test: list[str]


@dataclass(frozen=True)
class Identity:
    """What decides a run's weights."""

    trainer: str
    code: str | None  # a digest of a user's own trainer; None if it was not recorded
    release: str  # stands for the built-in methods and the recipe's constants
    recipe: str
    settings: Settings  # as asked for and planned, before a time budget or a lack of memory adjusted them
    given: list[str]  # the settings that the user named
    seed: int
    data: str  # a digest
    minutes: float | None
    init_from: str | None  # a digest of the weights
    processes: int

    def changes(self, now: "Identity") -> list[str]:
        """In words, what keeps `now` from continuing this run. Another release does not."""
        names = ("trainer", "recipe", "seed", "minutes", "init_from", "processes")
        before, after = (
            {name: getattr(each, name) for name in names} | each.settings.by_name() for each in (self, now)
        )
        changed = [name for name in before if name in after and before[name] != after[name]]
        return [
            *["its scans or labels have changed"] * (self.data != now.data),
            *["its trainer's code has changed"] * (self.code not in (None, now.code)),
            *(
                f"{name} was {before[name]} and is now {after[name]}"
                for name in changed
                if name not in WITHOUT_EFFECT_ON_WEIGHTS
            ),
        ]


@dataclass(frozen=True)
class Started:
    """An unfinished run's plan, which a resume follows on any device."""

    identity: Identity
    settings: Settings
    seconds: float | None  # for training, under a time budget


@dataclass(frozen=True)
class Speck:
    """A small stray object in a prediction for a validation patient."""

    label: str  # its class's title
    patient: str
    volume: float  # in mm³
    is_real: bool


@dataclass(frozen=True)
class RunRecord:
    """A finished run's run.json."""

    dataset: str
    dataset_folder: str
    configuration: str
    trainer: str  # with any caveat
    reference: str
    identity: Identity
    settings: Settings  # as trained
    patients: Roles
    labeled_scans: int
    unlabeled_scans: int
    hidden_labels: list[str]  # the labelled cases that served as unlabelled
    device: str
    seconds: float  # of training, with its loading, validation and checkpoints
    step_seconds: float  # of the steps alone
    collapsed: bool
    warnings: list[str]
    versions: dict[str, str]
    finished: str
    history: list[Epoch]
    scores: dict[str, list[Row]] = field(default_factory=dict)  # by "val" and "test"
    specks: list[Speck] = field(default_factory=list)  # the evidence for the clean-up
    comparison: Comparison | None = None
    choices: Choices | None = None

    @property
    def main_role(self) -> str:
        """The patients that the run is judged on: the test patients, or else the validation patients."""
        return "test" if self.scores.get("test") else "val"
