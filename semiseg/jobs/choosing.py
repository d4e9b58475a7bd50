"""What no rule can decide for all anatomy. Each question has a safe answer, and a trial may show a better one."""

import itertools
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from semiseg import __version__
from semiseg.devices import compute_dtype
from semiseg.engine import distributed
from semiseg.errors import SemisegError
from semiseg.files import digest
from semiseg.jobs.budget import OVERHEAD, time_step
from semiseg.jobs.prepare import preprocess
from semiseg.jobs.request import Request, parse_options
from semiseg.jobs.trials import STEP_COST, Result, Trial
from semiseg.networks.backbone import TOKENS, pretrained
from semiseg.planners.planner import is_borderline
from semiseg.planners.run_plans import SIDED_ACROSS_SLICES, needs_3d
from semiseg.planners.training_set import TrainingSet
from semiseg.records.backbones import BACKBONES
from semiseg.records.choices import Choices
from semiseg.records.settings import ABOUT_UNLABELED, COMMON, WITHOUT_EFFECT_ON_WEIGHTS
from semiseg.records.storage import read_record, write_record
from semiseg.trainers import DEFAULT, find_trainer

log = logging.getLogger(__name__)
# What only some methods have, or use, would give them different plans.
SHARED = COMMON.keys() - {*ABOUT_UNLABELED, *WITHOUT_EFFECT_ON_WEIGHTS}
_SHARE = 0.25  # of the time for trials and run together
_USUAL_COST = 9  # of all trials, in the steps of one
_TRIAL_STEPS, _STEPS_PER_CLASS = (100, 250), 100  # for each class after the first
_FEWEST_GUIDED_STEPS = {"dinov2-base": 1000, "dinov2": 200}  # a shorter run is over before the features are computed
_FEWEST_GUIDED_PIXELS = 96**2  # in a smaller picture, a token would hold little but its own position
_THINNEST_GUIDED = 1 / 3  # of a token
_SOLVED = 0.95  # Dice; features have nothing to add, and can tie an object to the sizes and places of the labels
_LEARNED = 0.3  # Dice; below it, a difference says little
_MATURE = 0.6  # Dice
_MARGIN = 0.02  # in Dice: small gains do not carry over from a short run to a long one
_MARGIN_WITHIN_PATIENT = 0.05
_OTHER_SCALE = 1.4  # a spacing that differs by less is not worth a trial


def with_choices(
    cases: TrainingSet,
    request: Request,
    device: torch.device,
    level: int = logging.INFO,
    free_configuration: bool = True,
) -> tuple[TrainingSet, Request]:
    """The run as the planner would have it. Its choices are stored, and are the same for every method and seed."""
    settings = request.unchecked_settings(cases, device)
    if free_configuration and needs_3d(cases, settings.mirror):
        log.info(f"Configuration: 3d_fullres after all, because {SIDED_ACROSS_SLICES}.")
        cases, free_configuration = in_configuration(cases, "3d_fullres"), False
    if request.recipe == "paper" or request.earlier or not settings.trials:
        return cases, request
    request.plans(cases, request.settings(cases, device))  # whatever is wrong shows before any trial
    neutral = neutral_request(request.recipe, request.given, request.minutes)
    key = digest(__version__, cases.digest(True), neutral.name(cases), free_configuration)
    path = cases.prepared.folder / "choices" / f"{key}.json"
    if not distributed.from_first(path.exists()):
        choices = _Chooser(cases, neutral, device, Choices(cases.configuration)).choose(free_configuration)
        distributed.in_first_process(lambda: write_record(path, choices))
    choices = distributed.in_first_process(lambda: read_record(path, Choices))
    for reason in choices.reasons if not distributed.rank() else ():
        log.log(level, reason)
    return in_configuration(cases, choices.configuration), replace(request, choices=choices)


def neutral_request(recipe: str, given: Mapping[str, Any], minutes: float | None = None) -> Request:
    """The default method with only the settings that every method shares, so that all get one plan."""
    method = find_trainer(DEFAULT)
    shared = parse_options(method, {name: value for name, value in given.items() if name in SHARED})
    return Request(method, recipe, shared, minutes=minutes)


def in_configuration(cases: TrainingSet, configuration: str) -> TrainingSet:
    if configuration == cases.configuration:
        return cases
    distributed.in_first_process(lambda: preprocess(cases.prepared, configuration))
    return replace(cases, configuration=configuration)


@dataclass
class _Chooser:
    """Goes through the questions, the weightiest first, for as long as the trials' share of the time lasts."""

    cases: TrainingSet
    request: Request
    device: torch.device
    best: Choices
    result: Result | None = None  # of `best`, without self-training
    steps: int = 0  # of a trial
    budget: float = 0  # in steps of the run
    reasons: list[str] = field(default_factory=list)

    def choose(self, free_configuration: bool) -> Choices:
        cases, given, started = self.cases, self.request.given, time.monotonic()
        backbone = None if "backbone" in given else self._backbone()
        safe = {"backbone": backbone} if backbone and self._suits_features() else {}
        safe |= {"mirror": "pose"} if "mirror" not in given and cases.fixed_axes else {}
        self.best = replace(self.best, settings=safe, self_training="none" if cases.dimensions == 3 else "full")
        self.budget = _SHARE * self._run_steps() / (1 if self.request.minutes else 1 - _SHARE)
        shortest = max(_TRIAL_STEPS[0], _STEPS_PER_CLASS * (len(cases.classes) - 1))
        self.steps = max(shortest, min(int(self.budget / _USUAL_COST), _TRIAL_STEPS[1]))
        last = 2.2 * STEP_COST * self.steps  # for self-training, which builds on the other answers
        reserved = last * (self.budget > 1.5 * last)
        self.budget -= reserved

        if backbone:
            title = BACKBONES[backbone].title
            if "backbone" in safe:
                self._ask("Pretrained features", title, {"none": self._with(backbone="none")}, enough=_SOLVED)
            else:
                self._ask("Pretrained features", "none", {title: self._with(backbone=backbone)})
        if "coarsen" not in given:
            self._ask("Resolution", *self._scales())
        other = "2d" if cases.dimensions == 3 else "3d_fullres"
        is_bound = 0 in cases.sided_axes or (self.best.settings | given).get("backbone", "none") != "none"
        if free_configuration and is_borderline(cases.prepared.plans) and not is_bound:
            self._ask("Configuration", cases.configuration, {other: replace(self.best, configuration=other)})
        if "mirror" in safe:
            self._ask("Mirroring", "not against the pose that all scans share", {"free": self._with(mirror="auto")})
        self.budget += reserved
        if self.best.self_training == "none":
            self._ask_to_self_train()
        else:
            self._ask_to_self_train_less()
        return replace(self.best, reasons=self.reasons, seconds=time.monotonic() - started)

    def _backbone(self) -> str | None:
        """The largest that is worth its time. On a CPU, none is for every slice of a volume."""
        cases, settings = self.cases, self.request.settings(self.cases, self.device)
        has_pictures = cases.prepared.has_only_pictures
        if cases.dimensions == 3 or settings.network == "reference" or not (has_pictures or self.device.type == "cuda"):
            return None
        if math.prod(cases.prepared.plans["original_median_shape_after_transp"][1:]) < _FEWEST_GUIDED_PIXELS:
            self.reasons.append("Pretrained features: none, because the images are too small for them.")
            return None
        steps, is_quick = self._run_steps(), has_pictures and compute_dtype(self.device) != torch.float32
        names = [name for name, fewest in _FEWEST_GUIDED_STEPS.items() if steps >= fewest]
        if not names:
            self.reasons.append("Pretrained features: none, because the run is too short for them.")
        return next(filter(self._is_at_hand, names if is_quick else names[-1:]), None)

    def _suits_features(self) -> bool:
        """Pictures do, unless a class is much thinner than a token, as vessels are."""
        plan = self.cases.prepared.plans["configurations"]["2d"]
        token = math.sqrt(math.prod(plan["median_image_size_in_voxels"]) * math.prod(plan["spacing"]) / TOKENS)
        return self.cases.prepared.has_only_pictures and self.cases.anatomy.thickness > _THINNEST_GUIDED * token

    def _is_at_hand(self, backbone: str) -> bool:
        try:
            return distributed.in_first_process(lambda: bool(pretrained(backbone)))
        except SemisegError as error:
            self.reasons.append(f"{error} Training goes on without it. To try again, pass --set backbone={backbone}.")
            return False

    def _run_steps(self) -> float:
        """Of a run that self-trains, since a trial's cost is counted in those."""
        request = replace(self.request, choices=replace(self.best, self_training="full"))
        settings = request.settings(self.cases, self.device)
        if not request.minutes:
            return settings.steps
        return 60 * request.minutes / (OVERHEAD * time_step(self.cases, request, settings, self.device))

    def _with(self, **settings: object) -> Choices:
        return replace(self.best, settings=self.best.settings | settings)

    def _scales(self) -> tuple[str, dict[str, Choices]]:
        """The rule's resolution; one at which a patch holds a whole scan; and a finer one."""
        plans, stored = self._trial(self.best).plans, self.cases.prepared.plans["configurations"]
        zoom = min(plans.spacing) / min(stored[self.cases.configuration]["spacing"])
        shape = plans.stock["configurations"][plans.configuration]["median_image_size_in_voxels"]
        whole = zoom * (math.prod(shape) / math.prod(plans.patch)) ** (1 / len(shape))
        others = [each for each in (whole, max(zoom / 2, 1)) if abs(math.log(each / zoom)) > math.log(_OTHER_SCALE)]
        return _scale_name(zoom), {_scale_name(each): self._with(coarsen=round(each, 2)) for each in others}

    def _trial(self, choices: Choices, method: str = "Supervised") -> Trial:
        request = replace(self.request, method=find_trainer(method), choices=choices)
        return Trial.of(in_configuration(self.cases, choices.configuration), request, self.steps, self.device)

    def _tried(self, trial: Trial, continues: bool = False) -> Result | None:
        """None if there is no time for it. The first call also runs the trial of the safe answers."""
        first = None if self.result else self._trial(self.best)
        if (cost := trial.cost() + (first.cost() if first else 0)) > self.budget:
            return None
        self.budget -= cost
        self.result = first.run() if first else self.result
        return trial.run(self.result, continues)

    def _is_clearly_better(self, result: Result, other: Result) -> bool:
        gains = result.dice - other.dice
        margin = _MARGIN if len(self.cases.roles.labeled) > 1 else _MARGIN_WITHIN_PATIENT
        return result.dice.mean() > _LEARNED and gains.mean() > max(margin, gains.std(ddof=1) / len(gains) ** 0.5)

    def _ask(self, question: str, answer: str, others: dict[str, Choices], enough: float = math.inf) -> None:
        """Another answer wins if it is clearly better, or if its Dice is `enough`."""
        safe = answer
        scores: dict[str, float] = {}
        for name, choices in others.items():
            if self.budget > self.steps and (result := self._tried(self._trial(choices))) and self.result:
                scores |= {answer: self.result.dice.mean(), name: result.dice.mean()}
                if result.dice.mean() >= enough or self._is_clearly_better(result, self.result):
                    answer, self.best, self.result = name, choices, result
        if others:
            self._explain(question, answer, safe, scores)

    def _ask_to_self_train(self) -> None:
        """Each fold goes on from its labelled-only weights. If those are immature, any further steps would help."""
        gentle, scores = replace(self.best, self_training="gentle"), {}
        if (result := self._tried(self._trial(gentle, DEFAULT), continues=True)) and self.result:
            scores = {"none": self.result.dice.mean(), "gentle": result.dice.mean()}
            if scores["none"] > _MATURE and self._is_clearly_better(result, self.result):
                self.best = gentle
        self._explain(f"Self-training in {DEFAULT}", self.best.self_training, "none", scores)

    def _ask_to_self_train_less(self) -> None:
        """The same, but more gently for as long as it clearly does harm."""
        scores: dict[str, float] = {}
        for level, gentler in itertools.pairwise(find_trainer(DEFAULT).self_training):
            if not (result := self._tried(self._trial(self.best, DEFAULT), continues=True)) or not self.result:
                break
            scores |= {"none": self.result.dice.mean(), level: result.dice.mean()}
            if not self._is_clearly_better(self.result, result):
                break
            self.best = replace(self.best, self_training=gentler)
        self._explain(f"Self-training in {DEFAULT}", self.best.self_training, "full", scores)

    def _explain(self, question: str, answer: str, safe: str, scores: dict[str, float]) -> None:
        listed = "; ".join(f"{name} {100 * dice:.1f}" for name, dice in scores.items())
        why = "the trials went against the safe answer" if answer != safe else "no trial was clearly better"
        reason = f"{why} (Dice: {listed})" if scores else "that is the safest, and there is no time for a trial"
        self.reasons.append(f"{question}: {answer}, because {reason}.")


def _scale_name(zoom: float) -> str:
    return "full" if zoom < 1.05 else f"1/{zoom:.1f}"
