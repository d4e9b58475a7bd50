"""Logging from inside a captured step."""

import torch
from torch import Tensor


class RunningMeans:
    """Running sums that stay on the device until someone asks for their means."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}  # the last element counts the additions

    def add(self, name: str, value: Tensor) -> None:
        value = value.detach().float().flatten()
        if name not in self.sums:
            self.sums[name] = value.new_zeros(len(value) + 1)
        self.sums[name][:-1] += value
        self.sums[name][-1:] += 1

    def non_finite(self) -> list[str]:
        return [name for name, total in self.sums.items() if not torch.isfinite(total).all()]

    def take_means(self) -> dict[str, list[float]]:
        means = {name: (total[:-1] / total[-1]).tolist() for name, total in self.sums.items() if total[-1] > 0}
        for total in self.sums.values():
            total.zero_()
        return means
