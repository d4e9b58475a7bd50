"""Seeded property tests."""

import cc3d
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from semiseg.perturbations import intensity, mixes, sm2c
from semiseg.perturbations.components import largest_component
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import FAST_VIEW, Jitter, Symmetries, draw_grid, draw_matrices, warp

CPU = torch.device("cpu")
both_dimensions = pytest.mark.parametrize("shape", [(24, 32), (8, 12, 16)])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def free(shape):
    return Symmetries((1.0,) * len(shape), tuple(range(len(shape))), True)


def self_labelled(shape, count=8):
    """Patches whose intensity is their class."""
    classes = torch.nn.functional.interpolate(torch.randint(4, (count, 1, *[4] * len(shape))).float(), shape)
    target = torch.nn.functional.one_hot(classes[:, 0].long(), 4).movedim(-1, 1).float()
    return Patches(classes, target, classes / 4)


def assert_self_labelled(patches):
    assert patches.image[:, 0].equal(patches.target.argmax(1).float())
    assert (patches.target.sum(1) == 1).all() and patches.weight.equal(patches.image / 4)


@both_dimensions
@pytest.mark.parametrize("sigma", [1, 2, 3, 4])
@pytest.mark.parametrize("jitter, probability", [(None, None), (sm2c.PAPER_JITTER, None), (sm2c.FAST_JITTER, 0.6)])
def test_sm2c_keeps_image_and_labels_together(shape, sigma, jitter, probability):
    patches = self_labelled(shape)
    mixed = sm2c.paste_objects(patches, sigma, slice(1, None), probability, jitter, free(shape), "nearest")
    assert_self_labelled(mixed.map(sm2c.mosaic))
    assert mixed.image.equal(patches.image) == (sigma == 1)
    assert (mixed.image[patches.image > 0] > 0).all()  # background is never pasted


def test_mosaic_quadrants_are_the_inputs():
    images = torch.randn(4, 1, 5, 7)
    (tiled,) = sm2c.mosaic(images)
    assert torch.stack([tiled[:, :5, :7], tiled[:, :5, 7:], tiled[:, 5:, :7], tiled[:, 5:, 7:]]).equal(images)


def test_paper_subset_is_never_empty():
    target = torch.zeros(200, 3, 2, 2)
    target[:, 1] = 1
    assert sm2c.choose_classes(target, None).flatten(1).equal(torch.tensor([False, True, False]).expand(200, 3))


@both_dimensions
def test_other_mixes_keep_image_and_labels_together(shape):
    patches = self_labelled(shape)
    donor = patches.rolled(1)
    for mask in (mixes.cutmix_mask(donor.image), mixes.cowmix_mask(donor.image), mixes.classmix_mask(donor.target)):
        assert 0 < mask.mean() < 1
        assert_self_labelled(patches.paste(donor, mask))


@both_dimensions
@pytest.mark.parametrize("share", [0.1, 0.5])
def test_cutmix_is_one_box_of_the_drawn_area(shape, share):
    for mask in mixes.cutmix_mask(torch.empty(20, 1, *(4 * size for size in shape)), share, share):
        corners = mask[0].nonzero()
        assert (corners.amax(0) - corners.amin(0) + 1).prod() == mask.sum()
        assert mask.mean().item() == pytest.approx(share, rel=0.1)


def test_cowmix_coverage_and_blob_size():
    fine, coarse = (mixes.cowmix_mask(torch.empty(16, 1, 96, 96), 0.3, (width, width)) for width in (2, 8))
    assert fine.mean().item() == pytest.approx(0.3, abs=0.02)
    blobs = [sum(cc3d.connected_components(mask[0].numpy() > 0).max() for mask in masks) for masks in (fine, coarse)]
    assert blobs[0] > 3 * blobs[1]


def test_classmix_takes_half_of_the_classes_whole():
    donor = self_labelled((24, 32), 30)
    for classes, mask in zip(donor.image, mixes.classmix_mask(donor.target)):
        chosen = classes[mask > 0].unique()
        assert len(chosen) == len(classes.unique()) // 2 and torch.isin(classes, chosen).equal(mask > 0)
    assert not mixes.classmix_mask(torch.eye(4)[0].view(1, 4, 1, 1).expand(3, 4, 5, 5)).any()


def test_cutout_is_left_out_of_the_loss():
    patches = self_labelled((24, 32))._replace(image=torch.randn(8, 1, 24, 32), weight=torch.ones(8, 1, 24, 32))
    cut = sm2c.cutout(patches)
    assert (cut.weight == 0).equal(cut.image != patches.image) and 0.01 < (cut.weight == 0).float().mean() < 0.26


@both_dimensions
def test_neutral_settings_change_nothing(shape):
    patches = self_labelled(shape)
    grid = draw_grid(patches.image, Jitter(), Symmetries((1.0,) * len(shape), (), False))
    for moved, original in zip(warp(patches, grid), patches):
        torch.testing.assert_close(moved, original, atol=1e-4, rtol=0)
    image = torch.randn(4, 2, *shape)
    torch.testing.assert_close(intensity.fast_intensity(image, strength=0), image, atol=1e-4, rtol=0)
    assert (intensity.fast_intensity(image) - image).abs().mean() > 0.05


def test_blur_is_a_gaussian():
    image = torch.randn(2, 1, 30, 40)
    blurred = intensity.blur(image, torch.tensor([0.7, 1.3]))
    for result, original, sigma in zip(blurred, image, (0.7, 1.3)):
        np.testing.assert_allclose(result[0, 6:-6, 6:-6], gaussian_filter(original[0], sigma)[6:-6, 6:-6], atol=1e-3)


@pytest.mark.parametrize("spacing", [(1.0, 2.5), (1.5, 1.0, 0.8), (6.0, 1.0, 1.0)])
def test_turns_are_rigid_in_millimetres(spacing):
    matrices = draw_matrices(20, Jitter(0.5, 0.5, True), Symmetries(spacing, (0, 1), True), CPU)
    in_mm = torch.diag(torch.tensor(spacing)) @ matrices @ torch.diag(1 / torch.tensor(spacing))
    torch.testing.assert_close(in_mm @ in_mm.mT, torch.eye(len(spacing)).expand_as(in_mm), atol=1e-5, rtol=0)
    assert spacing[0] < 6 or not matrices[:, 0, 1:].any()  # thick slices are never tilted


def test_a_sided_axis_is_never_reversed():
    matrices = draw_matrices(500, FAST_VIEW, Symmetries((1.0, 1.0), (0,), False, (1,)), CPU)
    assert (matrices[:, 1, 1] > 0.5).all() and (matrices[:, 0, 0] < 0).any()


@pytest.mark.parametrize("shape", [(112, 112), (16, 24, 16)])
def test_largest_component_agrees_with_cc3d(shape):
    masks = gaussian_filter(np.random.default_rng(0).normal(size=(12, *shape)), (0, *[1.5] * len(shape))) > 0.02
    for mask, kept in zip(masks, largest_component(torch.from_numpy(masks)[:, None].float())[:, 0]):
        assert kept.numpy().astype(bool).tolist() == (cc3d.largest_k(mask, 1) > 0).tolist()


@pytest.mark.parametrize("count, sigma", [(2, 3), (2, 4), (4, 16)])
def test_no_patch_is_its_own_donor(count, sigma):
    """Only the first patch has an object, so it can gain voxels only from itself."""
    target = torch.zeros(count, 2, 32, 32)
    target[0, 1, 12:20, 12:20] = 1
    target[:, 0] = 1 - target[:, 1]
    patches = Patches(target[:, 1:], target, torch.ones(count, 1, 32, 32))
    mixed = sm2c.paste_objects(patches, sigma, slice(1, None), 1.0, sm2c.FAST_JITTER, free((32, 32)))
    assert mixed.target[0].equal(target[0]) and mixed.target[1:, 1].any()
