"""What a user asks a run to be, and the settings and identity that follow from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from semiseg import __version__
from semiseg.engine import distributed
from semiseg.errors import SemisegError
from semiseg.files import digest
from semiseg.jobs.code_digest import code_digest
from semiseg.planners.recipe import GPU_SIZES, guided, plan_size
from semiseg.planners.run_plans import INHERITED, plan_run
from semiseg.planners.training_set import TrainingSet
from semiseg.records.choices import Choices
from semiseg.records.plans import Plans
from semiseg.records.settings import ABOUT_UNLABELED, COMMON, WITHOUT_EFFECT_ON_WEIGHTS, Settings
from semiseg.records.training import Identity
from semiseg.trainers.base import Trainer

RECIPES = ("fast", "best", "paper")
_BEST_LENGTH = 3  # times the default run


@dataclass(frozen=True)
class EarlierModel:
    """The model of `--init-from`."""

    plans: Plans
    weights: dict[str, Tensor]
    digest: str


@dataclass(frozen=True)
class Request:
    method: type[Trainer]
    recipe: str = "fast"
    given: dict[str, Any] = field(default_factory=dict)  # from `parse_options`
    seed: int = 0
    minutes: float | None = None
    earlier: EarlierModel | None = None
    choices: Choices | None = None

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise SemisegError(f"There is no recipe {self.recipe}. Use one of {', '.join(RECIPES)}.")

    @property
    def weights(self) -> dict[str, Tensor] | None:
        """To start from."""
        return self.earlier.weights if self.earlier else None

    def name(self, cases: TrainingSet) -> str:
        """Runs that were asked for differently get different names."""
        options = {key: value for key, value in self.given.items() if key not in WITHOUT_EFFECT_ON_WEIGHTS}
        options |= {"minutes": self.minutes} if self.minutes else {}
        options |= {"init_from": self.earlier.digest} if self.earlier else {}
        parts = [cases.prepared.name, cases.configuration, self.method.__name__]
        parts += [f"{len(cases.roles.labeled)}labeled", f"seed{self.seed}", *[self.recipe] * (self.recipe != "fast")]
        parts += [f"{options.pop('steps')}steps"] if "steps" in options else []
        return "-".join(parts + [digest(options)[:6]] * bool(options))

    def unchecked_settings(self, cases: TrainingSet, device: torch.device) -> Settings:
        """The options' defaults, and over them the device's, the recipe's, the planner's and the user's."""
        method, is_paper = self.method, self.recipe == "paper"
        own = plan_size(device, cases.dimensions, len(cases.classes), cases.prepared.has_only_pictures)
        size = asdict(GPU_SIZES[cases.dimensions] if is_paper else own)
        values = {
            name: size.get(name, option.default) if option.planned else option.default
            for name, option in method.options.items()
        }
        values |= method.paper if is_paper else method.fast
        decided = self._decided()
        if not is_paper and (decided | self.given).get("backbone", "none") != "none":
            values |= guided(values["max_width"]) | method.guided
        if self.recipe == "best":
            values["steps"] *= _BEST_LENGTH
        if is_paper and cases.dimensions == 3:  # the papers are 2D, and their patch and batch would not fit
            values |= {name: size[name] for name in ("patch", "labeled_batch", "unlabeled_batch")}
        return Settings().changed(values | decided | self.given)

    def _decided(self) -> dict[str, Any]:
        """By the planner's trials, or by the earlier model. Self-training is left as it is if the user sets a part."""
        values = {name: self.earlier.plans.info.settings[name] for name in INHERITED} if self.earlier else {}
        if not self.choices:
            return values
        is_set = any(name in ABOUT_UNLABELED or name not in COMMON for name in self.given)
        own = {} if is_set else self.method.self_training
        return self.choices.settings | own.get(self.choices.self_training, {}) | values

    def without_effect(self, settings: Settings) -> dict[str, str]:
        """The given settings that would change nothing, each with why."""
        unused = self.method.without_effect(settings)
        for name in INHERITED:
            if self.earlier and (kept := self.earlier.plans.info.settings[name]) != settings[name]:
                unused[name] = f"--init-from keeps that model's {name}={kept}"
        return {name: reason for name, reason in unused.items() if name in self.given}

    def settings(self, cases: TrainingSet, device: torch.device) -> Settings:
        """The settings of one process, or an error if the given ones cannot be followed."""
        method, settings = self.method, self.unchecked_settings(cases, device)
        method.validate(settings)
        if settings.backbone != "none" and (cases.dimensions == 3 or settings.network == "reference"):
            raise SemisegError(
                f"backbone={settings.backbone} needs the configuration 2d, and a plain or light network."
            )
        for name, reason in self.without_effect(settings).items():
            raise SemisegError(f"{name} would have no effect, because {reason}. Leave it out.")
        if self.given.get("unlabeled_batch", 0) % (multiple := method.unlabeled_multiple(settings)):
            raise SemisegError(
                f"With these settings {method.__name__} needs an unlabeled_batch divisible by {multiple}."
            )
        return divide_batch(method, settings, distributed.world_size())

    def identity(self, cases: TrainingSet, device: torch.device) -> Identity:
        return Identity(
            trainer=self.method.__name__,
            code=code_digest(self.method),
            release=__version__,
            recipe=self.recipe,
            settings=self.settings(cases, device),
            given=sorted(self.given),
            seed=self.seed,
            data=cases.digest(with_unlabeled=bool(self.method.unlabeled_draws)),
            minutes=self.minutes,
            init_from=self.earlier.digest if self.earlier else None,
            processes=distributed.world_size(),
        )

    def changes_since(self, stored: Identity, now: Identity) -> list[str]:
        """What keeps this request from continuing a stored run. Another device's plan or release's defaults do not."""
        options, before = self.method.options, stored.settings.by_name()
        free = [name for name in options if options[name].planned or stored.release != now.release]
        kept = {name: before[name] for name in free if name in before and name not in (*stored.given, *now.given)}
        return stored.changes(replace(now, settings=now.settings.changed(kept)))

    def plans(self, cases: TrainingSet, settings: Settings) -> Plans:
        return plan_run(cases, settings, self.seed, self.earlier.plans if self.earlier else None)


def parse_options(method: type[Trainer], given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in method.options:
            raise SemisegError(f"{method.__name__} has no option {name}. Its options are {', '.join(method.options)}.")
    return {name: method.options[name].parse(name, value) for name, value in given.items()}


def divide_batch(method: type[Trainer], settings: Settings, parts: int) -> Settings:
    """One part's batch, as near as the method's smallest batch allows."""
    multiple = method.unlabeled_multiple(settings)
    labeled, unlabeled = (max(2, -(-count // parts)) for count in (settings.labeled_batch, settings.unlabeled_batch))
    return replace(settings, labeled_batch=labeled, unlabeled_batch=-(-unlabeled // multiple) * multiple)
