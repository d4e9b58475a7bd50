"""What a method declares its options with, and the papers' common settings."""

from semiseg.records.settings import COMMON, Option

__all__ = ["COMMON", "PAPER", "Option"]

PAPER = {
    "steps": 30000,
    "labeled_batch": 12,
    "unlabeled_batch": 12,
    "patch": 256,
    "coarsen": 1.0,
    "foreground": 0.0,
    "mining": 0.0,
    "confine": False,
    "head_init": "random",
    "dice": "squared",
    "network": "reference",
    "max_width": 256,
    "stages": 5,
    "augmentation": "paper",
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "warm_up": 0.0,
    "average": 0.0,
}
