"""Anatomy that is not a heart: sided organs, small lesions, second lesions."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.files import nifti
from helpers.runs import SHARED, TINY, make_setup, needs_data, train
from scipy.ndimage import label

import semiseg
from semiseg.engine.survey import find_bodies
from semiseg.images.io import read_mask
from semiseg.images.objects import numbered_objects
from semiseg.images.types import Source
from semiseg.inference.cleanup import remove_specks
from semiseg.jobs.benchmark import benchmark
from semiseg.planners.anatomy import study


def ball(shape, centre, radii):
    return (((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii) ** 2).sum(-1) < 1


def kidneys(seed, shape=(3, 32, 48)):
    """Two identical organs. Only the side tells them apart."""
    random = np.random.default_rng(seed)
    left, right = (ball(shape, (1, *random.normal((16, x), 1)), (3, 7, 4)) for x in (12, 36))
    body = ball(shape, (1, 16, 24), (9, 15, 23))
    return (body + 2.0 * (left | right) + random.normal(0, 0.1, shape)).astype(np.float32), (left + 2 * right).astype(
        np.uint8
    )


def write(generate, labeled, total):
    for index in range(total):
        image, mask = generate(index)
        nifti(f"i/s{index}.nii", image)
        if index < labeled:
            nifti(f"l/s{index}.nii", mask)
    return semiseg.prepare("P", images="i", labels="l")


def test_organs_that_differ_only_by_side_stay_apart():
    run = train(write(kidneys, 3, 8), steps=300, settings={"learning_rate": 0.01, "patch": 40})
    model = semiseg.Model(run)
    assert model.training["sided_axes"] == [2] and model.training["mirror_axes"] == [0]
    image, truth = kidneys(99)
    predicted = model.predict(image[:, ::-1, ::-1], (8, 1.5, 1.5))[:, ::-1, ::-1]  # the files are RAS, arrays LPS
    assert (predicted[truth > 0] == truth[truth > 0]).mean() > 0.9


def test_twins_across_the_slices_are_trained_in_3d():
    def stacked(seed):
        low, high = (ball((12, 32, 32), (z, 16, 16), (2, 8, 8)) for z in (2, 9))
        return (low | high) + np.random.default_rng(seed).normal(0, 0.1, low.shape), (low + 2 * high).astype(np.uint8)

    prepared = write(stacked, 10, 11)
    assert prepared.plans["default_configuration"][0] == "2d"
    assert train(prepared, steps=2, settings={"patch": 16}).record["configuration"] == "3d_fullres"
    with pytest.raises(semiseg.SemisegError, match="3d_fullres"):
        train(prepared, "2d", steps=2)
    _, table, failures = benchmark("P", None, ["Supervised"], [2], 1, "fast", TINY | {"steps": 2, "patch": 16}, [{}])
    assert not failures and "Supervised" in table


@needs_data
@pytest.mark.parametrize("pattern", ["ACDC/training/patient0[0-2]*/*_gt.nii.gz", "Hippocampus/labels/*_0[0-3]*"])
def test_real_anatomy_without_sides_is_mirrored(pattern):
    masks = [read_mask(Source("", (path,))) for path in sorted(SHARED.glob(pattern))]
    for start in range(0, len(masks) - 1, 2):
        group = masks[start : start + 2]
        assert study([(mask.indices, mask.grid.spacing) for mask in group], len(group[0].labels)).sided_axes == []


def lesions(seed, shape=(6, 160, 160)):
    random = np.random.default_rng(seed)
    mask = sum(ball(shape, random.uniform((1, 10, 10), (5, 150, 150)).round(), (1.2, 3, 3)) for _ in range(2)) > 0
    return (3.0 * mask + random.normal(0, 0.5, shape)).astype(np.float32), mask.astype(np.uint8)


def test_small_lesions_in_large_volumes_are_sampled_pasted_and_kept(tmp_path):
    prepared = write(lesions, 2, 6)
    trainer = make_setup(prepared, "EMASM2C", steps=240, learning_rate=0.01, average=0.9).trainer(torch.device("cpu"))
    history = trainer.fit(tmp_path / "run").history
    assert history[-1]["share"][0] > 10 * lesions(0)[1].mean()
    image = torch.cat([trainer.batches.cut_unlabeled()])
    pseudo = trainer.pseudo_label(image, trainer.predict(trainer.network, image))
    assert trainer.mixed(pseudo).target[:, 1].sum() > pseudo.target[:, 1].sum()
    assert not trainer.survey.confines


def test_cleanup_removes_specks_but_no_ordinary_object():
    indices = np.zeros((1, 20, 20), np.uint8)
    indices[0, :6, :6] = indices[0, 10:14, 10:14] = indices[0, 18, 18] = 1
    indices[0, 18, 0] = 2
    cleaned = remove_specks(indices, [10.0, 10.0], voxel_volume=1)
    assert np.argwhere(cleaned != indices).tolist() == [[0, 18, 18]]


def test_objects_agree_with_scipy_on_lines_and_slivers():
    random = np.random.default_rng(0)
    for _ in range(3000):
        mask = random.random(random.integers(1, 5, 3)) < random.random()
        (numbers, sizes), (expected, count) = numbered_objects(mask), label(mask, np.ones((3, 3, 3)))
        assert sorted(sizes) == sorted(np.bincount(expected.ravel())[1:])
        assert len({*zip(numbers[mask], expected[mask])}) == count and not numbers[~mask].any()


def test_survey_keeps_every_ordinary_body_and_no_look_alike():
    indices = np.zeros((1, 30, 30), np.uint8)
    for corner in (0, 10):
        indices[0, corner : corner + 4, :3], indices[0, corner : corner + 4, 3:6] = 1, 2
    expected = indices > 0
    indices[0, 20:, 20:] = 1
    assert (find_bodies(indices, np.array([12.0, 12.0]), 1) == expected).all()


def test_look_alikes_are_cut_on_purpose_and_taught_as_background():
    shape = (3, 128, 128)
    organ, look_alike = ball(shape, (1, 30, 30), (2, 12, 12)), ball(shape, (1, 100, 100), (2, 4, 4))
    prepared = write(lambda seed: (1 + seed / 100 + organ + 1.0 * look_alike, organ.astype(np.uint8)), 1, 3)
    setup = make_setup(prepared, "EMASM2C", unlabeled_batch=200, look_alikes=0.5, foreground=1, coarsen=1)
    trainer, resumed = (setup.trainer(torch.device("cpu")) for _ in range(2))
    bright = SimpleNamespace(indices=lambda image: (image[0] > 0).numpy().astype(np.uint8))
    trainer.survey.advance(0, 10**9, lambda: bright)
    resumed.survey.restore(trainer.survey.state())
    batches = trainer.batches
    batches.anchors.copy_(batches.draw(0))
    assert batches.anchors.equal(resumed.batches.draw(0))
    seen = (batches.cut_unlabeled() > 0).float()
    taught = trainer.pseudo_label(seen, torch.cat([1 - seen, seen], 1)).target[:, 1:]
    is_negative = seen.flatten(1).any(1) & ~taught.flatten(1).any(1)
    assert 0.35 < is_negative.float().mean() < 0.6 and taught.flatten(1).any(1).float().mean() > 0.35


def test_large_objects_get_a_coarser_spacing_and_thin_ones_do_not():
    for radii, coarser in (((2, 60, 60), True), ((2, 70, 2), False)):
        mask = ball((3, 160, 160), (1, 80, 80), radii).astype(np.uint8)
        setup = make_setup(write(lambda _, mask=mask: (mask + 1.0, mask), 1, 1), "Supervised")
        assert (setup.plans["configurations"]["2d"]["spacing"][0] > 3) == coarser
