"""Segment medical scans from a few labels. The names below are the Python API; see docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "Entry",
    "Interrupted",
    "Model",
    "Review",
    "SemisegError",
    "Status",
    "View",
    "accept",
    "benchmark",
    "check",
    "evaluate",
    "predict",
    "prepare",
    "report",
    "run",
    "suggest",
    "train",
    "watched",
]

if TYPE_CHECKING:
    from semiseg.errors import Interrupted, SemisegError
    from semiseg.inference.model import Model
    from semiseg.jobs.accept import accept
    from semiseg.jobs.benchmark import benchmark
    from semiseg.jobs.check import check
    from semiseg.jobs.evaluate import evaluate
    from semiseg.jobs.predict import predict
    from semiseg.jobs.prepare import prepare
    from semiseg.jobs.report import report
    from semiseg.jobs.review import Entry, Review, View
    from semiseg.jobs.run import run
    from semiseg.jobs.suggest import suggest
    from semiseg.jobs.train import train
    from semiseg.progress import Status, watched

_MODULES = {  # the rest are jobs
    "Model": "inference.model",
    **dict.fromkeys(("Interrupted", "SemisegError"), "errors"),
    **dict.fromkeys(("Entry", "Review", "View"), "jobs.review"),
    **dict.fromkeys(("Status", "watched"), "progress"),
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and `semiseg --help` should not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'semiseg' has no attribute {name!r}")
    return getattr(importlib.import_module("semiseg." + _MODULES.get(name, f"jobs.{name}")), name)
