"""Segment medical scans from a few labels. The names below are the Python API; see docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"
__all__ = ["Model", "SemisegError", "check", "evaluate", "predict", "prepare", "report", "run", "suggest", "train"]

if TYPE_CHECKING:
    from semiseg.datasets.checks import check
    from semiseg.errors import SemisegError
    from semiseg.evaluation.folders import evaluate
    from semiseg.inference.folders import predict
    from semiseg.inference.model import Model
    from semiseg.jobs.report import report
    from semiseg.jobs.run import run
    from semiseg.jobs.suggest import suggest
    from semiseg.jobs.train import train
    from semiseg.planners.prepare import prepare

_MODULES = {
    "check": "datasets.checks",
    "SemisegError": "errors",
    "evaluate": "evaluation.folders",
    "predict": "inference.folders",
    "Model": "inference.model",
    "prepare": "planners.prepare",
    **{name: f"jobs.{name}" for name in ("report", "run", "suggest", "train")},
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and `semiseg --help` should not wait for it."""
    if name not in _MODULES:
        raise AttributeError(f"module 'semiseg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"semiseg.{_MODULES[name]}"), name)
