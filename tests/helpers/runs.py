"""Running commands and small trainings."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

import semiseg
from semiseg.datasets.phantom import write_phantoms

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")
TINY = {"patch": 32, "width": 8, "max_width": 32, "stages": 4}
TINY_ARGUMENTS = [f"--set={key}={value}" for key, value in TINY.items()]


def command(*arguments):
    return [sys.executable, "-m", "semiseg", *map(str, arguments)]


def cli(*arguments, ok=True):
    result = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def prepare_phantoms(root, labeled=10, unlabeled=4, shape=(4, 32, 32), spacing=(8.0, 1.5, 1.5), name="P"):
    write_phantoms(root, labeled, unlabeled, shape, spacing)
    return semiseg.prepare(name, images=root / "images", labels=root / "labels", workspace=root / "workspace")


def run_phantoms(root):
    write_phantoms(root, 1, 5, (4, 32, 32))
    folders = (root / name for name in ("images", "labels", "out"))
    semiseg.run(*folders, steps=150, settings=TINY, workspace=root / "semiseg-workspace")
    return root


def workspace_of(prepared):
    return prepared.folder.parent.parent


def data_of(prepared):
    return prepared.folder.parent.parent.parent


def train(prepared, *arguments, settings=None, **options):
    settings = TINY | (settings or {})
    return semiseg.train(prepared.name, *arguments, settings=settings, workspace=workspace_of(prepared), **options)


def weights_of(run):
    from semiseg.inference.model_files import load_model

    return load_model(Path(run))[1]


def same_weights(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


@dataclass
class Setup:
    """A tiny run, up to where training would begin."""

    cases: object
    request: object

    @classmethod
    def small(cls, prepared, trainer, recipe="fast", configuration=None, **settings):
        from semiseg.jobs.request import Request, parse_options
        from semiseg.planners.training_set import TrainingSet, first_patients
        from semiseg.trainers import find_trainer

        method, configuration = find_trainer(trainer), configuration or prepared.plans["default_configuration"][0]
        given = TINY | {"labeled_batch": 4, "steps": 100} | ({"unlabeled_batch": 4} if method.unlabeled_draws else {})
        given |= settings | ({} if configuration == "2d" else {"patch": 16})
        roles = first_patients(prepared, min(3, len(prepared.split["train"])))
        return cls(TrainingSet(prepared, configuration, roles), Request(method, recipe, parse_options(method, given)))

    @cached_property
    def plans(self):
        return self.request.plans(self.cases, self.request.settings(self.cases, device()))

    def trainer(self, on=None):
        from semiseg.sampling.loading import training_data

        return self.request.method.create(self.plans, training_data(self.cases, self.plans, device()), on or device())


def device():
    import torch

    return torch.device("cpu")


def shorten_default(monkeypatch, steps):
    """Make the device's plan a tiny one."""
    from semiseg.planners.recipe import RunSize

    monkeypatch.setattr("semiseg.jobs.request.plan_size", lambda *_: RunSize(32, 4, 4, 16, steps, 0.01, 2))


def make_trainer(prepared, trainer, recipe="fast", **settings):
    """A trainer that is past every warm-up, and one batch for it."""
    made = Setup.small(prepared, trainer, recipe, **settings).trainer()
    made.progress.fill_(0.5)
    made.rate.fill_(1e-2)
    made.done.fill_(1000)
    made.batches.anchors.copy_(made.batches.draw(0))
    return made, made.batches.cut_labeled(), made.batches.cut_unlabeled()
