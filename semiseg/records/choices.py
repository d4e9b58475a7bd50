"""What the planner's trials decided."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Choices:
    configuration: str
    settings: dict[str, Any] = field(default_factory=dict)  # for every method
    self_training: str = "full"  # for the default method: a key of its `self_training`
    reasons: list[str] = field(default_factory=list)  # a sentence for each question
    seconds: float = 0  # that it took to choose
