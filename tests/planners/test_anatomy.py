"""Anatomy that is not a heart: sided organs, small lesions, second lesions."""

import numpy as np
import pytest
from helpers.anatomy import ball, write
from helpers.runs import SHARED, TINY, Setup, needs_data, train

import semiseg
from semiseg.images.io import read_mask
from semiseg.images.types import Source
from semiseg.planners.anatomy import study


def kidneys(seed, shape=(3, 32, 48)):
    """Two identical organs. Only the side tells them apart."""
    random = np.random.default_rng(seed)
    left, right = (ball(shape, (1, *random.normal((16, x), 1)), (3, 7, 4)) for x in (12, 36))
    body = ball(shape, (1, 16, 24), (9, 15, 23))
    return (body + 2.0 * (left | right) + random.normal(0, 0.1, shape)).astype(np.float32), (left + 2 * right).astype(
        np.uint8
    )


def test_organs_that_differ_only_by_side_stay_apart():
    run = train(write(kidneys, 3, 8), steps=300, settings={"learning_rate": 0.01, "patch": 40})
    model = semiseg.Model(run)
    assert model.info.sided_axes == [2] and model.info.mirror_axes == [0]
    image, truth = kidneys(99)
    predicted = model.predict(image[:, ::-1, ::-1], (8, 1.5, 1.5))[:, ::-1, ::-1]  # the files are RAS, arrays LPS
    assert (predicted[truth > 0] == truth[truth > 0]).mean() > 0.9


def test_twins_across_the_slices_are_trained_in_3d():
    def stacked(seed):
        low, high = (ball((12, 32, 32), (z, 16, 16), (2, 8, 8)) for z in (2, 9))
        return (low | high) + np.random.default_rng(seed).normal(0, 0.1, low.shape), (low + 2 * high).astype(np.uint8)

    prepared = write(stacked, 10, 11)
    assert prepared.plans["default_configuration"][0] == "2d"
    assert train(prepared, steps=2, settings={"patch": 16}).record.configuration == "3d_fullres"
    with pytest.raises(semiseg.SemisegError, match="3d_fullres"):
        train(prepared, "2d", steps=2)
    result = semiseg.benchmark("P", trainers=["Supervised"], labeled=[2], steps=2, settings=TINY | {"patch": 16})
    assert not result.problems and result.runs[0].record.configuration == "3d_fullres"


@needs_data
@pytest.mark.parametrize("pattern", ["ACDC/training/patient0[0-2]*/*_gt.nii.gz", "Hippocampus/labels/*_0[0-3]*"])
def test_real_anatomy_without_sides_is_mirrored(pattern):
    masks = [read_mask(Source("", (path,))) for path in sorted(SHARED.glob(pattern))]
    for start in range(0, len(masks) - 1, 2):
        group = masks[start : start + 2]
        assert study([(mask.indices, mask.grid.spacing) for mask in group], len(group[0].labels)).sided_axes == []


def test_large_objects_get_a_coarser_spacing_and_thin_ones_do_not():
    for radii, coarser in (((2, 60, 60), True), ((2, 70, 2), False)):
        mask = ball((3, 160, 160), (1, 80, 80), radii).astype(np.uint8)
        setup = Setup.small(
            write(lambda _, mask=mask: (mask + np.random.default_rng(0).normal(1, 0.1, mask.shape), mask), 1, 1),
            "Supervised",
        )
        assert (setup.plans.spacing[0] > 3) == coarser
