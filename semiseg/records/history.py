"""What training measures after each epoch."""

from dataclasses import dataclass, field

PerClass = list[float | None]  # per foreground head; None where the patches lack the class


@dataclass(frozen=True)
class Epoch:
    step: int
    training_dice: PerClass  # on fixed patches
    validation_dice: PerClass | None = None
    pseudo_share: list[float] | None = None  # of the unlabelled voxels, by pseudo-label
    pseudo_kept: list[float] | None = None  # of each class's pseudo-labels, those confident enough to keep
    means: dict[str, list[float]] = field(default_factory=dict)  # each loss term, and whatever else a method logs
    other_networks: dict[str, PerClass] = field(default_factory=dict)  # their validation Dice, in the last epoch
