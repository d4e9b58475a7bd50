"""A run's settings: the options' defaults, then the device's, the recipe's and the user's."""

from typing import Any

import torch

from semiseg.engine import distributed
from semiseg.errors import SemisegError
from semiseg.planners.recipe import device_settings
from semiseg.trainers.base import Trainer
from semiseg.trainers.options import parse_options

_BEST_LENGTH = 3  # times the default run


def choose_settings(
    method: type[Trainer], recipe: str, given: dict[str, Any], device: torch.device, dimensions: int
) -> dict[str, Any]:
    planned = {name: value for name, value in device_settings(device, dimensions).items() if name in method.options}
    longer = {"steps": _BEST_LENGTH * method.fast.get("steps", planned["steps"])}
    recipes = {"fast": method.fast, "best": method.fast | longer, "paper": method.paper}
    if recipe not in recipes:
        raise SemisegError(f"There is no recipe {recipe}. Use one of {', '.join(recipes)}.")
    settings = {name: option.default for name, option in method.options.items()} | planned | recipes[recipe]
    if recipe == "paper" and dimensions == 3:  # the papers are 2D, and their patch and batch would not fit
        settings |= {name: planned[name] for name in ("patch", "labeled_batch", "unlabeled_batch")}
    given = parse_options(method.options, given, method.__name__)
    settings |= given
    method.validate(settings)
    multiple = method.unlabeled_multiple(settings)
    if given.get("unlabeled_batch", 0) % multiple:
        raise SemisegError(f"With these settings {method.__name__} needs an unlabeled_batch divisible by {multiple}.")
    return divide_batch(method, settings, distributed.world_size())


def divide_batch(method: type[Trainer], settings: dict[str, Any], parts: int) -> dict[str, Any]:
    """One part's batch, as near as the method's smallest batch allows."""
    multiple = method.unlabeled_multiple(settings)
    labeled, unlabeled = (max(2, -(-settings[name] // parts)) for name in ("labeled_batch", "unlabeled_batch"))
    return settings | {"labeled_batch": labeled, "unlabeled_batch": -(-unlabeled // multiple) * multiple}
