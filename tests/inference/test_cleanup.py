import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.files import nifti
from scipy.ndimage import label

import semiseg
from semiseg.datasets.phantom import phantom
from semiseg.images.objects import numbered_objects
from semiseg.inference.cleanup import find_specks, remove_specks, supported_limit
from semiseg.records.training import Speck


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


def specks(*volumes, is_real=False):
    return [Speck("lesion", f"patient {number}", volume, is_real) for number, volume in enumerate(volumes)]


def test_a_clean_up_needs_false_specks_in_several_patients_and_goes_no_further_than_they_do():
    assert supported_limit(specks(12)) == supported_limit(specks(12, 3) * 5) == 0
    assert 12 < supported_limit(specks(12, 3, 5)) < 12.001
    assert supported_limit(specks(12, 3, 5, 4) + specks(9, is_real=True)) == pytest.approx(5)
    assert supported_limit(specks(12, 3, 5) + specks(2, 2, is_real=True)) == 0


def test_specks_are_told_from_small_real_objects_by_the_reference():
    indices = np.zeros((1, 20, 20), np.uint8)
    indices[0, :6, :6] = indices[0, 10:12, 10:12] = indices[0, 18, 18] = 1
    reference = indices * (np.arange(20) < 11)
    assert find_specks(indices, reference, [20.0], 2) == [(1, 8, True), (1, 2, False)]


def test_what_clean_up_removes_is_recorded_and_still_flagged(trained):
    model = semiseg.Model(trained)
    image = phantom(20, (4, 32, 32))[0]
    nifti("scans/two.nii", np.concatenate([image, phantom(21, (4, 32, 32))[0]], 2))
    plain = semiseg.predict("scans", "plain", [trained], postprocessing=False).rows[0]
    shutil.copytree(trained, "strict")
    model.plans.with_info(speck_limits=[1e9] * 3, single_objects=True).write(Path("strict/plans.json"))
    cleaned = semiseg.predict("scans", "cleaned", ["strict"]).rows[0]
    assert plain["removed_voxels"] == 0 and cleaned["removed_voxels"] > 200
    assert "separate parts" in cleaned["needs_a_look"] and cleaned["quality"] < 0.85
