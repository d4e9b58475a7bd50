"""A run's size follows its device, and nothing else does."""

import pytest
import torch
from helpers.runs import Setup, make_trainer

from semiseg.jobs.request import Request
from semiseg.planners.recipe import GPU_SIZES, RunSize, fitted, step_bytes
from semiseg.trainers import MODULES, find_trainer


@pytest.mark.parametrize("dimensions", [2, 3])
def test_less_memory_never_gives_a_larger_step(dimensions):
    sizes = [fitted(GPU_SIZES[dimensions], dimensions, 3, torch.float16, 2**30 * gb) for gb in (40, 7, 3, 1, 0.3)]
    needs = [step_bytes(size, dimensions, 3, torch.float16) for size in sizes]
    assert sizes[0] == GPU_SIZES[dimensions] and needs == sorted(needs, reverse=True) and needs[-1] < 0.3 * 2**30
    assert fitted(GPU_SIZES[dimensions], dimensions, 120, torch.float16, 7 * 2**30) != sizes[1]


@pytest.mark.parametrize("name", ["EMASM2C", "MPLSM2C", "UniMatch", "AAAFPF"])
def test_the_estimate_covers_what_a_step_keeps(stacks, name):
    trainer, labeled, unlabeled = make_trainer(stacks, name, width=16, max_width=256, unlabeled_batch=8)
    kept = {}

    def keep(tensor):
        if not isinstance(tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        trainer.losses(labeled, unlabeled)
    used = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    assert 0.1 < used / step_bytes(RunSize(32, 4, 8, 256, 1), 2, 3, trainer.dtype) < 1


@pytest.mark.parametrize("dataset", ["stacks", "volumes"])
def test_the_paper_recipe_is_the_same_on_every_device(request, monkeypatch, dataset):
    cases = Setup.small(request.getfixturevalue(dataset), "Supervised").cases
    found = []
    for size in (RunSize(32, 2, 2, 8, 10, 0.5, 2), GPU_SIZES[2]):
        monkeypatch.setattr("semiseg.jobs.request.plan_size", lambda *_, size=size: size)
        found.append([Request(find_trainer(name), "paper").settings(cases, torch.device("cpu")) for name in MODULES])
    assert found[0] == found[1] and found[0][0]["sigma"] == 4


@pytest.mark.parametrize("mirror, axes", [("auto", [0, 1]), ("on", [0, 1]), ("off", [])])
def test_mirror_decides_the_views_of_training_and_prediction(stacks, mirror, axes):
    setup = Setup.small(stacks, "Supervised", mirror=mirror)
    batches = setup.trainer().batches
    matrices = batches._matrices(torch.zeros(200, 1))
    assert setup.plans.info.mirror_axes == axes
    assert (matrices.det() < 0).any() == (matrices[:, 0, 0] < 0).any() == bool(axes)
