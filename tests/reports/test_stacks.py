"""A case as the report shows it."""

import io
import itertools
import re

import nibabel
import numpy as np
import pytest
from helpers.files import source
from PIL import Image

from semiseg.images.geometry import Grid
from semiseg.images.io import read_scan
from semiseg.images.types import Scan
from semiseg.reports.stacks import MOST_SLICES, stack


def pixels(shown):
    return np.array(Image.open(io.BytesIO(shown.slices[shown.first].jpeg))).astype(int)


def volume(voxels):
    return Scan(voxels[None], Grid.from_xyz(voxels.shape, np.diag([1, 1, 3]), np.zeros(3)))


@pytest.mark.parametrize("seed, order", enumerate(itertools.permutations(range(3))))
def test_the_patients_left_is_marked_and_outlined_however_the_file_is_stored(seed, order):
    steps = (np.diag([1.0, 1.0, 3.0]) * np.random.default_rng(seed).choice([-1, 1], 3))[:, order]
    shape = tuple(np.array([24, 32, 5])[list(order)][::-1])
    grid = Grid.from_xyz(shape, steps, -steps @ (np.array(shape[::-1]) - 1) / 2)
    x, y, z = np.tensordot(grid.affine[:3, :3], np.indices(shape), 1) + grid.affine[:3, 3, None, None, None]
    inside = (x > 4) & (y < -8) & (z == 3)  # left and anterior
    shown = stack(Scan(100.0 * inside[None], grid), inside.view(np.uint8), None, ["MR"])
    assert shown.sides == {"top": "A", "bottom": "P", "left": "R", "right": "L"}
    assert np.array_equal(pixels(shown) > 128, np.pad(np.ones((8, 8)), ((0, 24), (16, 0))))
    first, (outline,) = shown.slices[shown.first], shown.slices[shown.first].outlines
    corners = np.reshape(re.findall(r"-?\d+", outline.path), (-1, 2)).astype(int).cumsum(0) / 2
    assert [*corners.min(0), *corners.max(0)] == [16, 0, 24, 8]
    stored = np.argwhere(inside)[0, shape.index(5)]
    assert first.place == f"Slice {stored + 1} of 5\nz = 3.0 mm"


def test_a_file_that_gives_no_orientation_gets_no_side_marks():
    image = nibabel.Nifti1Image(np.zeros((8, 8, 3), np.uint8), None)
    image.header.set_zooms((1, 1, 4))
    nibabel.save(image, "a.nii")
    shown = stack(read_scan(source("a.nii")), np.zeros((3, 8, 8), np.uint8), None, ["MR"])
    assert not shown.sides and shown.slices[0].place == "Slice 1 of 3"


@pytest.mark.parametrize("offset", [0, 1024])
@pytest.mark.parametrize("structure, around, least", [(90, 50, 20), (38, 28, 25), (-650, -850, 25), (900, 350, 60)])
def test_a_ct_has_a_window_that_shows_the_structure(offset, structure, around, least):
    voxels, mask = np.full((3, 96, 96), -1000), np.zeros((3, 96, 96), np.uint8)
    voxels[:, 8:88, 8:88], voxels[:, 8:16, 8:88], voxels[:, 32:64, 32:64] = 30, 1400, around
    voxels[:, 40:56, 40:56], mask[:, 40:56, 40:56] = structure, 1
    shown = stack(volume(voxels + offset), mask, None, ["unnamed" if offset else "CT"])
    assert pixels(shown)[44, 44] - pixels(shown)[36, 36] > least and "width" in shown.note


def test_an_organ_among_bones_is_shown_as_soft_tissue():
    voxels, mask = np.full((3, 32, 32), 900), np.zeros((3, 32, 32), np.uint8)
    voxels[:, 4:7, 4:7], mask[:, 4:7, 4:7], mask[:, 12:18], mask[:, 22:28] = 35, 1, 2, 3
    assert stack(volume(voxels), mask, None, ["CT"]).note == "level 40, width 400"


def test_a_picture_keeps_its_colour():
    voxels = np.broadcast_to(np.array([200, 90, 30], np.uint8)[:, None, None, None], (3, 1, 16, 24))
    shown = stack(Scan(voxels, Grid.unplaced((1, 16, 24))), np.zeros((1, 16, 24), np.uint8), None, list("RGB"))
    assert abs(pixels(shown) - [200, 90, 30]).max() < 4 and not shown.sides and shown.extent == (2 / 3, 1)


def test_a_long_scan_keeps_the_slices_of_its_mask():
    mask = np.zeros((400, 8, 8), np.uint8)
    mask[300:370, 2:4, 2:4] = 1
    shown = stack(volume(mask), mask, None, ["MR"])
    assert len(shown.slices) == MOST_SLICES and sum(bool(each.outlines) for each in shown.slices) == 70
    assert shown.slices[0].place.startswith("Slice 1 of 400") and shown.note == "100 of its slices"
