"""Running commands and small trainings."""

import subprocess
import sys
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


def make_setup(prepared, trainer, recipe="fast", configuration=None, **settings):
    import torch

    from semiseg.jobs.settings import choose_settings
    from semiseg.jobs.setup import Roles, Setup
    from semiseg.trainers import find_trainer

    method, configuration = find_trainer(trainer), configuration or prepared.plans["default_configuration"][0]
    given = TINY | {"labeled_batch": 4, "unlabeled_batch": 4, "steps": 100} | settings
    if configuration != "2d":
        given["patch"] = 16
    chosen = choose_settings(method, recipe, given, torch.device("cpu"), int(configuration[0]))
    return Setup(
        prepared, configuration, method, Roles.first(prepared, min(3, len(prepared.split["train"]))), chosen, 0
    )


def make_trainer(prepared, trainer, recipe="fast", **settings):
    """A trainer that is past every warm-up, and one batch for it."""
    import torch

    made = make_setup(prepared, trainer, recipe, **settings).trainer(torch.device("cpu"))
    made.progress.fill_(0.5)
    made.rate.fill_(1e-2)
    made.done.fill_(1000)
    made.batches.anchors.copy_(made.batches.draw(0))
    return made, made.batches.cut_labeled(), made.batches.cut_unlabeled()
