"""The cores and memory that this process may use. A container or a cluster job gets less than the machine has."""

import math
import os
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    """In bytes."""
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for our control group and each above it. In version 2 the controller is ""."""
    lines = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()] if _MEMBERSHIP.exists() else []
    groups = [Path(group.lstrip("/")) for _, controllers, group in lines if controller in controllers.split(",")]
    folders = [_CGROUPS / controller / level for group in groups for level in (group, *group.parents)]
    found = [
        " ".join((folder / name).read_text() for name in names).split()
        for folder in folders
        if os.access(folder / names[0], os.R_OK)
    ]
    return [list(map(int, words)) for words in found if words[0].isdecimal()]  # "max" and -1 mean no limit
